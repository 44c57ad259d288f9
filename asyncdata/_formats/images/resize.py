"""Pillow's antialiased bilinear resize, done with SIMD instructions and without the GIL."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial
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


class Resizer:
    """Each result overwrites the one before, so that this memory stays in the CPU's cache."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._targets: dict[str, tuple[Any, Any]] = {}  # By mode: an array, and its image.

    def plan(self, pixels: Any, box: Box) -> Callable[[], Any]:
        """The function that resizes a contiguous array of one channel or four, once it is filled."""
        crop = simd.CropBox(box.left, box.top, box.right - box.left, box.bottom - box.top)
        options = simd.ResizeOptions(_BILINEAR, use_alpha=False, crop_box=crop)
        if not _SHARES_MEMORY:
            return partial(_resize_a_copy, pixels, self._size, options)
        mode = "L" if pixels.shape[2] == 1 else "CMYK"  # Four channels, none taken for alpha.
        if mode not in self._targets:
            resized = np.empty((*self._size, pixels.shape[2]), np.uint8)
            self._targets[mode] = resized, as_image(resized, mode)
        resized, target = self._targets[mode]
        run = partial(_thread.resizer.resize_pil, as_image(pixels, mode), target)

        def resize() -> Any:
            run(options)
            return resized

        return resize


def _resize_a_copy(pixels: Any, size: Size, options: Any) -> Any:
    height, width, channels = pixels.shape
    kind = simd.PixelType.U8 if channels == 1 else simd.PixelType.U8x4
    target = simd.ImageData(size.width, size.height, kind)
    _thread.resizer.resize(simd.ImageData(width, height, kind, pixels.tobytes()), target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(*size, channels)


def as_image(pixels: Any, mode: str) -> Any:
    """It shares the array's memory."""
    return Image.frombuffer(mode, (pixels.shape[1], pixels.shape[0]), pixels, "raw", mode, 0, 1)
