"""Input pipelines as training has them: records, images and packed text."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from asyncdata._base.checks import AUTOTUNE
from asyncdata._base.errors import DataLossError
from asyncdata._base.extras import require
from asyncdata._cli import digits
from asyncdata._cli.arguments import UsageError
from asyncdata._cli.scenarios.scenario import Scenario, Settings
from asyncdata._dataset import sources
from asyncdata._dataset.dataset import Dataset
from asyncdata._elements import nest
from asyncdata._formats.example.encode import encode_example
from asyncdata._formats.example.parse import parse_example
from asyncdata._formats.files import list_files
from asyncdata._formats.images.decoder import decode_image
from asyncdata._formats.tfrecord import read_tfrecord

_SIDE = 224
_USUAL, _LARGE = (500, 375), (1600, 1200)


def _records(settings: Settings) -> Dataset[bytes]:
    import numpy as np

    if settings.files is not None:
        if settings.files[0] != "tfrecord":
            raise UsageError(
                f"this scenario reads TFRecord, not {settings.files[0]}: use the scenario files"
            )
        return settings.files[1]
    if settings.synthetic:
        pixels = np.random.default_rng(0).integers(0, 17, (1000, 64), np.uint8)
        return sources.from_items(
            [encode_example({"image": row.tobytes(), "label": 0}) for row in pixels]
        )
    shards = list_files(digits.FOLDER / "*train*")
    return shards.interleave(read_tfrecord, 4, concurrency=AUTOTUNE)


def records_raw(settings: Settings) -> Dataset[Any]:
    return _records(settings).repeat().batch(settings.batch_size)


def records_parsed(settings: Settings) -> Dataset[Any]:
    return records_raw(settings).map(parse_example())


def shuffled_digits(settings: Settings) -> Dataset[Any]:
    shuffled = _records(settings).shuffle(1024, seed=0).repeat()
    return shuffled.batch(settings.batch_size).map(parse_example()).prefetch()


def _pixels(settings: Settings) -> Dataset[Any]:
    import numpy as np

    def pixels(record: bytes) -> Any:
        image = parse(record)["image"]
        return (
            np.frombuffer(image[0], np.uint8) if isinstance(image, list) else image.astype(np.uint8)
        )

    parse = parse_example()
    return _records(Settings(1, synthetic=settings.synthetic)).map(pixels).cache().repeat()


def _enlarged(pixels: Any) -> Any:
    return (pixels.reshape(8, 8, 1) * 15).repeat(3, 2).repeat(32, 1).repeat(32, 0)


def _augmented(pixels: Any, rng: Any) -> Any:
    image = _enlarged(pixels)
    top, left = (rng.integers(size - _SIDE + 1) for size in image.shape[:2])
    crop = image[top : top + _SIDE, left : left + _SIDE]
    return (crop[::-1] if rng.random() < 0.5 else crop).astype("float32") / 255


def images(settings: Settings) -> Dataset[Any]:
    crops = _pixels(settings).random_map(_augmented, seed=0, concurrency=AUTOTUNE)
    return crops.batch(settings.batch_size).prefetch()


def _pictures(settings: Settings, size: tuple[int, int]) -> Dataset[Any]:
    """The user's files, or else digits as JPEGs of that width and height, without end."""
    pillow = require("PIL.Image", "image")

    def encoded(pixels: Any) -> bytes:
        pillow.fromarray(_enlarged(pixels)).resize(size).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    if settings.files is None:
        return _pixels(settings).take(32).map(encoded).cache().repeat()
    if settings.files[0] not in ("files", "webdataset", "parquet"):
        raise UsageError(
            f"this scenario reads image files, tar or Parquet, not {settings.files[0]}"
        )
    return settings.files[1].repeat()


def _decoded(decode: Callable[..., Any], element: Any, *generator: Any) -> Any:
    """Takes the element's longest field of bytes for its picture."""
    fields = (leaf for _, leaf in nest.leaves(element) if isinstance(leaf, bytes))
    try:
        return decode(max(fields, key=len, default=b""), *generator)
    except (require("PIL.Image", "image").UnidentifiedImageError, DataLossError):
        name = element.get("path") or element.get("__key__") or "a row"
        raise UsageError(f"{name} holds no JPEG or PNG image that can be read") from None


def jpeg(settings: Settings) -> Dataset[Any]:
    import numpy as np

    pillow = require("PIL.Image", "image")

    def with_pillow(data: bytes) -> Any:
        image = pillow.open(io.BytesIO(data), formats=("JPEG", "PNG")).convert("RGB")
        return np.asarray(image.resize((_SIDE, _SIDE), pillow.Resampling.BILINEAR))

    arrays = _pictures(settings, _USUAL).map(partial(_decoded, with_pillow), concurrency=AUTOTUNE)
    return arrays.batch(settings.batch_size).prefetch()


def jpeg_train(settings: Settings) -> Dataset[Any]:
    decode = partial(_decoded, decode_image(_SIDE, crop="random", flip=True))
    arrays = _pictures(settings, _USUAL).random_map(decode, seed=0, concurrency=AUTOTUNE)
    return arrays.batch(settings.batch_size).prefetch()


def jpeg_eval(settings: Settings, size: tuple[int, int] = _USUAL) -> Dataset[Any]:
    decode = partial(_decoded, decode_image(_SIDE, crop="center"))
    arrays = _pictures(settings, size).map(decode, concurrency=AUTOTUNE)
    return arrays.batch(settings.batch_size).prefetch()


def _tokens(element: Any) -> Any:
    import numpy as np

    texts = [leaf.encode() if isinstance(leaf, str) else leaf for _, leaf in nest.leaves(element)]
    if (text := max((x for x in texts if isinstance(x, bytes)), key=len, default=None)) is None:
        raise UsageError("packed_text needs elements with a field of text")
    return np.frombuffer(text + b"\0", np.uint8).astype(np.int32)


def packed_text(settings: Settings) -> Dataset[Any]:
    """Bytes stand for tokens. Without the user's files, the digits' pixels stand for text."""
    texts = (
        settings.files[1].repeat()
        if settings.files
        else _pixels(settings).map(lambda p: p[p > 0].tobytes() * 8)
    )
    return texts.map(_tokens, pure=True).pack(settings.length).batch(settings.batch_size).prefetch()


def files(settings: Settings) -> Dataset[Any]:
    assert settings.files is not None  # `bench` has checked it.
    return settings.files[1].repeat().batch(settings.batch_size, collate=list)


def scenarios() -> Iterator[Scenario]:
    yield Scenario("digits", shuffled_digits, 128, reads_files=True)
    yield Scenario("images", images, 32, 50, 5)
    yield Scenario("jpeg", jpeg, 32, 30, 3, reads_files=True)
    yield Scenario("jpeg_train", jpeg_train, 32, 60, 5, reads_files=True)
    yield Scenario("jpeg_eval", jpeg_eval, 32, 60, 5, reads_files=True)
    yield Scenario("jpeg_large", partial(jpeg_eval, size=_LARGE), 32, 15, 2, reads_files=True)
    yield Scenario("packed_text", packed_text, 16, reads_files=True, length=512)
    yield Scenario("records_raw", records_raw, 256, reads_files=True)
    yield Scenario("records_parsed", records_parsed, 256, reads_files=True)
    yield Scenario("files", files, 256, 100, 10, reads_files=True)
