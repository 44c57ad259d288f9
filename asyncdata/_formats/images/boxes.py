"""Choosing the part of a picture that is kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

_LEAST_AREA = 0.08
_WIDEST = 4 / 3
_TRIES = 10
DRAWS = 2 + 2 * _TRIES  # For `random_box`. How it uses them is stored format, as all draws are.


class Size(NamedTuple):
    height: int
    width: int


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def whole_box(picture: Size) -> Box:
    return Box(0, 0, picture.width, picture.height)


def center_box(picture: Size, ratio: float) -> Box:
    """The largest one whose width is `ratio` times its height, to the nearest pixel."""
    width = max(1, min(picture.width, round(picture.height * ratio)))
    height = max(1, min(picture.height, round(picture.width / ratio)))
    left, top = (picture.width - width) // 2, (picture.height - height) // 2
    return Box(left, top, left + width, top + height)


def random_box(picture: Size, draws: Sequence[float]) -> Box:
    """Distributed as in torchvision's `RandomResizedCrop`. The draws are from [0, 1)."""
    for at in range(2, DRAWS, 2):
        area = picture.width * picture.height * (_LEAST_AREA + (1 - _LEAST_AREA) * draws[at])
        ratio = _WIDEST ** (2 * draws[at + 1] - 1)
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < width <= picture.width and 0 < height <= picture.height:
            left = int(draws[0] * (picture.width - width + 1))
            top = int(draws[1] * (picture.height - height + 1))
            return Box(left, top, left + width, top + height)
    return center_box(picture, min(max(picture.width / picture.height, 1 / _WIDEST), _WIDEST))
