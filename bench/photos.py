"""The cropping workloads, without a framework: files to uint8 batches of 224 by 224."""

import math
import random
from typing import NamedTuple

import numpy as np
import workloads as w

AREA, RATIO, TRIES = (0.08, 1.0), (3 / 4, 4 / 3), 10  # Of a RandomResizedCrop.


class Photos(NamedTuple):
    folder: str
    train: bool = False  # A random box and flip, and not the central square.
    passes: int = 1

    def paths(self, data):
        return w.files(data, self.folder) * self.passes


WORKLOADS = {
    "jpeg_train": Photos("jpeg", train=True),
    "jpeg_eval": Photos("jpeg"),
    "jpeg_large": Photos("jpeg_large", passes=2),
}


def center_box(width, height):
    side = min(width, height)
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side


def random_box(width, height):
    for _ in range(TRIES):
        area = width * height * random.uniform(*AREA)
        ratio = math.exp(random.uniform(*map(math.log, RATIO)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return center_box(width, height)


def with_pillow(path, train, draft=False):
    """With `draft`, the decoder shrinks the photo while the box stays twice the target."""
    from PIL import Image

    with Image.open(path) as image:
        width, height = image.size
        box = (random_box if train else center_box)(width, height)
        if draft:
            shrink = max(1, min(box[2] - box[0], box[3] - box[1]) // (2 * w.JPEG_SIDE))
            _, extent = image.draft("RGB", (width // shrink, height // shrink))
            box = tuple(edge * extent[2] / width for edge in box)
        crop = image.resize((w.JPEG_SIDE, w.JPEG_SIDE), Image.Resampling.BILINEAR, box)
    if train and random.random() < 0.5:
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(crop)
