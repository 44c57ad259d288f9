"""Pictures that are hard to resize, and Pillow's result for them."""

import io
from functools import cache

import numpy as np
from PIL import Image, ImageDraw


def _stripes(width, height, frequency):
    wave = np.sin(np.arange(width) * 2 * np.pi * frequency) > 0
    return np.broadcast_to(255 * wave[:, None], (height, width, 3))


def _text(width, height):
    image = Image.new("RGB", (width, height), "white")
    for row in range(0, height, 11):
        line = f"{row} quick brown foxes jump over the lazy dog. " * 6
        ImageDraw.Draw(image).text((0, row), line, fill=("black", "red", "blue")[row % 3])
    return np.asarray(image)


def _squares(width, height):
    colours = np.array([[255, 0, 0], [0, 0, 255], [0, 255, 0], [255, 0, 255]])
    return colours[(np.arange(height)[:, None] // 3 + np.arange(width) // 3) % 4]


PATTERNS = {
    "noise": lambda w, h: np.random.default_rng(0).integers(256, size=(h, w, 3)),
    "saturated noise": lambda w, h: 255 * np.random.default_rng(0).integers(2, size=(h, w, 3)),
    "upright stripes": lambda w, h: _stripes(w, h, 0.47),
    "level stripes": lambda w, h: _stripes(h, w, 0.43).swapaxes(0, 1),
    "text": _text,
    "colour edges": _squares,
}


@cache
def picture(width=120, height=90, pattern="noise"):
    return Image.fromarray(PATTERNS[pattern](width, height).astype(np.uint8))


def encoded(image, kind="JPEG", **options):
    image.copy().save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def by_pillow(data, size=None, box=None, mode="RGB"):
    image = Image.open(io.BytesIO(data)).convert(mode)
    if size is not None:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR, box)
    return np.atleast_3d(image)


def decibels(ours, theirs):
    assert ours.shape == theirs.shape
    error = np.mean((ours.astype(float) - theirs) ** 2)
    return 10 * np.log10(255**2 / error) if error else np.inf
