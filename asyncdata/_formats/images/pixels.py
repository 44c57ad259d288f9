"""From encoded pictures to finished arrays. Importing this loads the image libraries."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from asyncdata._formats.images import jpeg, pillow
from asyncdata._formats.images.boxes import Box, Size
from asyncdata._formats.images.resize import Resizer, as_image, rows_needed


class Picture(NamedTuple):
    data: bytes
    choose_box: Callable[[Size], Box]
    mirror: bool


class _Jpeg(NamedTuple):
    decoding: jpeg.Decoding
    box: Box


def to_arrays(
    pictures: list[Picture], mode: str, size: Size | None, row: Callable[..., Any]
) -> list[Any]:
    """Contiguous arrays that can be written to: `row(index, shape, dtype)`, or else new ones.

    Decoding a photo empties the CPU's cache, after which Python runs several times slower. So all
    the pictures are prepared first, and little Python is left between two decodings.
    """
    jpegs = [_usual_jpeg(each, mode, size) for each in pictures]
    largest = max((math.prod(each.decoding.shape) for each in jpegs if each), default=0)
    memory = np.empty(largest, np.uint8)  # Each is decoded into it in turn.
    resizer = size and Resizer(size)
    plans = [each and _plan_jpeg(each, memory, mode, resizer) for each in jpegs]
    arrays: list[Any] = []
    for picture, plan in zip(pictures, plans, strict=True):
        if plan is None or (pixels := plan()) is None:
            pixels = _from_pillow(picture, mode, size)
        shape = (*pixels.shape[:2], len(mode))
        if (array := row(len(arrays), shape, pixels.dtype)) is None:
            array = np.empty(shape, np.uint8)
        _copy_channels(pixels[:, ::-1] if picture.mirror else pixels, array)
        arrays.append(array)
    return arrays


def _usual_jpeg(picture: Picture, mode: str, size: Size | None) -> _Jpeg | None:
    if (header := jpeg.read_header(picture.data)) is None:
        return None
    pillow.check_size(header.size)
    if header.components not in (1, 3):
        jpeg.check(picture.data)
        return None
    box = picture.choose_box(header.size)
    rows = header.size.height if size is None else rows_needed(box, size)
    grey = mode == "L" and header.components == 1
    return _Jpeg(jpeg.Decoding(picture.data, header, rows, grey), box)


def _plan_jpeg(found: _Jpeg, memory: Any, mode: str, resizer: Resizer | None) -> Callable[[], Any]:
    """A function that gives the pixels, or None to leave the file to Pillow.

    For "RGB" they have a fourth channel, since the resize is quicker with one.
    """
    decoding, box = found
    pixels = np.ndarray(decoding.shape, np.uint8, memory)

    def plan_rest(array: Any) -> Callable[[], Any]:
        return (lambda: array) if resizer is None else resizer.plan(array, box)

    def as_grey() -> Any:  # The file's own luma differs in saturated colours.
        return plan_rest(np.atleast_3d(as_image(pixels, "RGBA").convert("L")))()

    rest = as_grey if mode == "L" and decoding.shape[2] != 1 else plan_rest(pixels)
    return lambda: rest() if decoding.fill(pixels) else None


def _from_pillow(picture: Picture, mode: str, size: Size | None) -> Any:
    image = pillow.decode(picture.data, mode)
    if size is not None:
        box = picture.choose_box(Size(image.height, image.width))
        image = image.resize((size.width, size.height), pillow.Image.Resampling.BILINEAR, box)
    return np.atleast_3d(image)


def _copy_channels(pixels: Any, array: Any) -> None:
    for channel in range(array.shape[2]):  # NumPy is several times slower pixel by pixel.
        array[..., channel] = pixels[..., channel]
