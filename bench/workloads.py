"""Framework-free workloads: sizes, user functions, data builders and the timer.

`python workloads.py records DIR` builds one kind of data; `jpeg` needs pillow, scikit-image and
scikit-learn.
"""

import asyncio
import gc
import io
import json
import os
import random
import struct
import sys
import tarfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

SHARDS = 8
CHAIN_N, CHAIN_BUFFER, CHAIN_BATCH = 1_000_000, 10_000, 256
JPEG_N, JPEG_SIDE, JPEG_BATCH = 2_000, 224, 32
CPU_N, CPU_BATCH, CPU_LOOPS = 4_096, 32, 7_000
RECORDS_N, RECORDS_BATCH = 200_000, 256
IO_N, IO_DELAY, IO_CONCURRENCY = 20_000, 0.02, 256
FILE_LENGTH = 100


class Interleave(NamedTuple):
    elements: int
    cycle_length: int = 10
    open_delay: float = 0.0
    read_delay: float = 0.0


INTERLEAVE = {
    "remote_file_simulation": Interleave(5_000, 10, 0.1, 0.001),
    "remote_50k": Interleave(50_000, 10, 0.1, 0.001),
    "fast_input": Interleave(200_000),
    "single_cycle": Interleave(200_000, 1),
    "single_parallel_call": Interleave(200_000),
    "long_cycle": Interleave(100_000, 1_000),
}


# User functions


def add_one(x):
    return x + 1


def is_even(x):
    return x % 2 == 0


def shuffled(items, buffer_size=CHAIN_BUFFER, seed=0):
    """A streaming buffer shuffle, for the peers that have none."""
    rand, buffer = random.Random(seed).random, []
    for item in items:
        if len(buffer) < buffer_size:
            buffer.append(item)
        else:
            slot = int(rand() * buffer_size)
            yield buffer[slot]
            buffer[slot] = item
    random.Random(seed).shuffle(buffer)
    yield from buffer


def decode_resize(jpeg):
    """JPEG bytes to a (224, 224, 3) uint8 array."""
    from PIL import Image

    image = Image.open(io.BytesIO(jpeg))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((JPEG_SIDE, JPEG_SIDE), Image.Resampling.BILINEAR))


def load_jpeg(path):
    with open(path, "rb") as file:
        return decode_resize(file.read())


def python_cpu(x):
    """About 1 ms under the GIL; returns 64 KiB."""
    total = int(x)
    for i in range(CPU_LOOPS):
        total = (total * 31 + i) % 65521
    return np.full(16_384, total, np.float32)


async def io_call(x):
    await asyncio.sleep(IO_DELAY)
    return x


def fake_file(spec):
    """One interleave input. Like TF's, it also waits before reporting its end."""
    if spec.open_delay:
        time.sleep(spec.open_delay + spec.read_delay)
    for i in range(FILE_LENGTH):
        yield i
        if spec.read_delay:
            time.sleep(spec.read_delay)


async def fake_file_async(spec):
    if spec.open_delay:
        await asyncio.sleep(spec.open_delay + spec.read_delay)
    for i in range(FILE_LENGTH):
        yield i
        if spec.read_delay:
            await asyncio.sleep(spec.read_delay)


# Data


def files(data, kind):
    """Sorted paths; kind is jpeg, jpeg_tfrecord, jpeg_tar or records."""
    return sorted(str(path) for path in Path(data, kind).iterdir())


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


def masked_crc(payload, crc32c):
    crc = crc32c(payload)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _write_shards(folder, records):
    from google_crc32c import value as crc32c

    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(SHARDS):
        with open(folder / f"{shard}.tfrecord", "wb") as file:
            for record in records[shard::SHARDS]:
                for part in (struct.pack("<Q", len(record)), record):
                    file.write(part + masked_crc(part, crc32c))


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
    for i in range(JPEG_N):
        label = rng.randrange(len(photos))
        photo = photos[label]
        size = rng.randint(480, 520), rng.randint(360, 390)
        scale = min(photo.width / size[0], photo.height / size[1]) * rng.uniform(0.7, 0.99)
        w, h = size[0] * scale, size[1] * scale
        x, y = rng.uniform(0, photo.width - w), rng.uniform(0, photo.height - h)
        path = Path(data, "jpeg", f"{i:05d}_{label}.jpg")
        photo.resize(size, box=(x, y, x + w, y + h)).save(path, quality=90)
        samples.append((i, path.read_bytes(), label))
    examples = [_example(image=jpeg, label=label) for _, jpeg, label in samples]
    _write_shards(Path(data, "jpeg_tfrecord"), examples)
    for shard in range(SHARDS):
        with tarfile.open(Path(data, "jpeg_tar", f"{shard}.tar"), "w") as tar:
            for i, jpeg, label in samples[shard::SHARDS]:
                for suffix, payload in (("jpg", jpeg), ("cls", b"%d" % label)):
                    info = tarfile.TarInfo(f"{i:05d}.{suffix}")
                    info.size = len(payload)
                    tar.addfile(info, io.BytesIO(payload))


def build_records(data):
    values = np.random.default_rng(0).random((RECORDS_N, 16))
    examples = [
        _example(label=i % 1000, values=row, text=b"%040d" % i) for i, row in enumerate(values)
    ]
    _write_shards(Path(data, "records"), examples)


# Timing


class Job(NamedTuple):
    """`source` is iterated (sync or async) until `count` adds up to `elements`.

    For an async source, a `count` of None is 1 for each output.
    """

    source: object
    elements: int
    count: Callable = len
    runner: Callable = asyncio.run


def one(_):
    return 1


def measure(job):
    """Returns (elements, total_s, elements in the first output, first_s)."""
    if not hasattr(job.source, "__iter__"):
        return job.runner(measure_async(job))
    count, elements, start = job.count, job.elements, time.perf_counter()
    iterator = iter(job.source)
    seen = head = count(next(iterator))
    first_s = time.perf_counter() - start
    while seen < elements:
        seen += count(next(iterator))
    total_s = time.perf_counter() - start
    getattr(iterator, "close", lambda: None)()
    return seen, total_s, head, first_s


async def measure_async(job):
    count, elements, start = job.count, job.elements, time.perf_counter()
    iterator = aiter(job.source)
    first = await anext(iterator)
    seen = head = count(first) if count else 1
    first_s = time.perf_counter() - start
    async for output in iterator:
        seen += count(output) if count else 1
        if seen >= elements:
            break
    total_s = time.perf_counter() - start
    await iterator.aclose()
    return seen, total_s, head, first_s


def main(table):
    """Serves compare.py: each input line names a workload and a variant, and gets one run back.

    `table[workload][variant](data)` is a Job. per_second counts output elements over the whole
    run, except for jpeg* and python_cpu, where it starts at the first batch so as to leave out
    worker start-up.
    """
    data = Path(sys.argv[1])
    for line in sys.stdin:
        workload, variant = line.split()
        job = table[workload][variant](data)
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
        cpu = sum(os.times()[:4])
        seen, total_s, head, first_s = measure(job)
        del job
        gc.collect()
        status = Path("/proc/self/status").read_text().split()
        costs = {
            "cpu": (sum(os.times()[:4]) - cpu) / seen,
            "memory": int(status[status.index("VmHWM:") + 1]),
        }
        if workload.startswith(("jpeg", "python_cpu")):
            seen, total_s = seen - head, total_s - first_s
        print(
            "result",
            json.dumps({"per_second": seen / total_s, "first_s": first_s, **costs}),
            flush=True,
        )


if __name__ == "__main__":
    {"jpeg": build_jpeg, "records": build_records}[sys.argv[1]](Path(sys.argv[2]))
