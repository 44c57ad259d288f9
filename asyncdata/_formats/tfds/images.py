"""Decoding TFDS's images, through Pillow."""

from __future__ import annotations

import io
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._base.extras import require

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")  # Not those for which Pillow runs other programs.


def decode_image(data: bytes, dtype: str, channels: int) -> Any:
    import numpy as np

    pillow = require("PIL.Image", "image")
    try:
        image = pillow.open(io.BytesIO(data), formats=_FORMATS)
        if dtype == "float32":  # Its four bytes are stored as one RGBA pixel.
            return np.array(image.convert("RGBA")).view("<f4")
        mode = _MODES.get(channels, image.mode if image.mode in _MODES.values() else "RGB")
        if dtype == "uint8" and image.mode != mode:
            image = image.convert(mode)
        pixels = np.array(image).astype(dtype, copy=False)
    except Exception as error:
        raise DataLossError(f"the image cannot be decoded: {error}") from None
    return pixels if pixels.ndim == 3 else pixels[..., None]
