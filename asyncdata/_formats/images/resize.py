"""Pillow's antialiased bilinear resize, done with SIMD instructions and without the GIL."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from asyncdata._base.extras import require
from asyncdata._formats.images.boxes import Box, Size

Image = require("PIL.Image", "image")
simd = require("cykooz_resizer", "image")

_BILINEAR = simd.ResizeAlg.convolution(simd.FilterType.bilinear)
# The resizer takes pixels without a copy only from a Pillow image, whose C struct it reads. That is
# safe with the versions whose layout it is known to match.
_SHARES_MEMORY = 11 <= int(Image.__version__.partition(".")[0]) <= 13


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.resizer = simd.Resizer()  # It has a working buffer, and a lock around it.


_thread = _PerThread()


def rows_needed(box: Box, size: Size) -> int:
    """From the top of the picture. As in Pillow, the filter reaches a little past the box."""
    return box.bottom + math.ceil((box.bottom - box.top) / size.height / 2) + 1


def resize(pixels: Any, box: Box, size: Size) -> Any:
    """For a contiguous array with one channel or four."""
    crop = simd.CropBox(box.left, box.top, box.right - box.left, box.bottom - box.top)
    options = simd.ResizeOptions(_BILINEAR, use_alpha=False, crop_box=crop)
    height, width, channels = pixels.shape
    if _SHARES_MEMORY:
        resized = np.empty((*size, channels), np.uint8)
        mode = "L" if channels == 1 else "CMYK"  # Four channels, of which none is taken for alpha.
        _thread.resizer.resize_pil(as_image(pixels, mode), as_image(resized, mode), options)
        return resized
    kind = simd.PixelType.U8 if channels == 1 else simd.PixelType.U8x4
    target = simd.ImageData(size.width, size.height, kind)
    _thread.resizer.resize(simd.ImageData(width, height, kind, pixels.tobytes()), target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(*size, channels)


def as_image(pixels: Any, mode: str) -> Any:
    """It shares the array's memory."""
    return Image.frombuffer(mode, (pixels.shape[1], pixels.shape[0]), pixels, "raw", mode, 0, 1)
