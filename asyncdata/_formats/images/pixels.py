"""From an encoded picture to the finished array. Importing this loads the image libraries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from asyncdata._formats.images import jpeg, pillow
from asyncdata._formats.images.boxes import Box, Size
from asyncdata._formats.images.resize import as_image, resize, rows_needed

ChooseBox = Callable[[Size], Box]


def to_array(data: bytes, mode: str, choose: ChooseBox, size: Size | None, mirror: bool) -> Any:
    """A new, contiguous array that can be written to."""
    pixels = None
    if (header := jpeg.read_header(data)) is not None:
        pillow.check_size(header.size)
        if header.components in (1, 3):
            pixels = _from_jpeg(data, header, mode, choose, size)
        else:
            jpeg.check(data)
    if pixels is None:
        pixels = _from_pillow(data, mode, choose, size)
    result = np.empty((*pixels.shape[:2], len(mode)), np.uint8)
    source = pixels[:, ::-1] if mirror else pixels
    for channel in range(len(mode)):  # NumPy is several times slower at copying pixel by pixel.
        result[..., channel] = source[..., channel]
    return result


def _from_jpeg(
    data: bytes, header: jpeg.Header, mode: str, choose: ChooseBox, size: Size | None
) -> Any | None:
    """For "RGB" it gives a fourth channel, since the resize is quicker with one."""
    box = choose(header.size)
    rows = header.size.height if size is None else rows_needed(box, size)
    pixels = jpeg.decode(data, header, rows, grey=mode == "L" and header.components == 1)
    if pixels is None:
        return None
    if mode == "L" and header.components != 1:  # The file's own luma differs in saturated colours.
        pixels = np.atleast_3d(as_image(pixels, "RGBA").convert("L"))
    return pixels if size is None else resize(pixels, box, size)


def _from_pillow(data: bytes, mode: str, choose: ChooseBox, size: Size | None) -> Any:
    image = pillow.decode(data, mode)
    if size is not None:
        box = choose(Size(image.height, image.width))
        image = image.resize((size.width, size.height), pillow.Image.Resampling.BILINEAR, box)
    return np.atleast_3d(image)
