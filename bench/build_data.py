"""Writes the benchmarks' files: `python build_data.py jpeg|jpeg_large|records DIR`."""

import io
import random
import struct
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import workloads as w

LARGE_N = 300


def _varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _example(**features):
    entries = b""
    for key, value in features.items():
        if isinstance(value, bytes):
            feature = _field(1, _field(1, value))
        elif isinstance(value, int):
            feature = _field(3, _field(1, _varint(value)))
        else:
            feature = _field(2, _field(1, value.astype("<f4").tobytes()))
        entries += _field(1, _field(1, key.encode()) + _field(2, feature))
    return _field(1, entries)


def _write_shards(folder, records):
    from google_crc32c import value as crc32c

    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(w.SHARDS):
        with open(folder / f"{shard}.tfrecord", "wb") as file:
            for record in records[shard :: w.SHARDS]:
                for part in (struct.pack("<Q", len(record)), record):
                    file.write(part + w.masked_crc(part, crc32c))


def _photos():
    from PIL import Image

    bundled = {
        ("skimage", "data"): "astronaut.png chelsea.png coffee.png ihc.png "
        "motorcycle_left.png rocket.jpg hubble_deep_field.jpg retina.jpg",
        ("sklearn", "datasets/images"): "china.jpg flower.jpg",
    }
    return [
        Image.open(Path(find_spec(package).origin).parent / folder / name).convert("RGB")
        for (package, folder), names in bundled.items()
        for name in names.split()
    ]


def build_jpeg(data):
    rng, photos, samples = random.Random(0), _photos(), []
    for kind in ("jpeg", "jpeg_tar"):
        Path(data, kind).mkdir(parents=True, exist_ok=True)
    for i in range(w.JPEG_N):
        label = rng.randrange(len(photos))
        photo = photos[label]
        size = rng.randint(480, 520), rng.randint(360, 390)
        scale = min(photo.width / size[0], photo.height / size[1]) * rng.uniform(0.7, 0.99)
        width, height = size[0] * scale, size[1] * scale
        x, y = rng.uniform(0, photo.width - width), rng.uniform(0, photo.height - height)
        path = Path(data, "jpeg", f"{i:05d}_{label}.jpg")
        photo.resize(size, box=(x, y, x + width, y + height)).save(path, quality=90)
        samples.append((i, path.read_bytes(), label))
    examples = [_example(image=jpeg, label=label) for _, jpeg, label in samples]
    _write_shards(Path(data, "jpeg_tfrecord"), examples)
    for shard in range(w.SHARDS):
        with tarfile.open(Path(data, "jpeg_tar", f"{shard}.tar"), "w") as tar:
            for i, jpeg, label in samples[shard :: w.SHARDS]:
                for suffix, payload in (("jpg", jpeg), ("cls", b"%d" % label)):
                    info = tarfile.TarInfo(f"{i:05d}.{suffix}")
                    info.size = len(payload)
                    tar.addfile(info, io.BytesIO(payload))


def build_jpeg_large(data):
    """Mosaics of 4 by 4 photos. One photo enlarged would be smooth, and too cheap to decode."""
    from PIL import Image

    rng, photos = random.Random(0), _photos()
    Path(data, "jpeg_large").mkdir(parents=True, exist_ok=True)
    for i in range(LARGE_N):
        tile = rng.randint(390, 410), rng.randint(292, 308)
        mosaic = Image.new("RGB", (4 * tile[0], 4 * tile[1]))
        for cell in range(16):
            photo = rng.choice(photos)
            scale = min(photo.width / tile[0], photo.height / tile[1], 1.3) * rng.uniform(0.8, 0.99)
            width, height = tile[0] * scale, tile[1] * scale
            x, y = rng.uniform(0, photo.width - width), rng.uniform(0, photo.height - height)
            corner = cell % 4 * tile[0], cell // 4 * tile[1]
            mosaic.paste(photo.resize(tile, box=(x, y, x + width, y + height)), corner)
        mosaic.save(Path(data, "jpeg_large", f"{i:05d}.jpg"), quality=90)


def build_records(data):
    values = np.random.default_rng(0).random((w.RECORDS_N, 16))
    examples = [
        _example(label=i % 1000, values=row, text=b"%040d" % i) for i, row in enumerate(values)
    ]
    _write_shards(Path(data, "records"), examples)


if __name__ == "__main__":
    builders = {"jpeg": build_jpeg, "jpeg_large": build_jpeg_large, "records": build_records}
    builders[sys.argv[1]](Path(sys.argv[2]))
