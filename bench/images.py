"""`decode_image` beside its libraries alone, and its distance from Pillow's result.

python bench/images.py [--rounds N] [WORKLOAD ...]

compare.py runs the same workloads beside other loaders.
"""

import argparse
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import ours
import photos
import simplejpeg
import workloads as w
from loaders import DATA, build_data
from PIL import Image

import asyncdata as ad
from asyncdata._formats.images import boxes, resize

SIZE = boxes.Size(w.JPEG_SIDE, w.JPEG_SIDE)
TARGET_DECIBELS = 45


def decoded(path):
    return simplejpeg.decode_jpeg(Path(path).read_bytes(), "rgba")


def decoded_and_resized(train, path):
    height, width, _ = (pixels := decoded(path)).shape
    box = (photos.random_box if train else photos.center_box)(width, height)
    return resize.Resizer(SIZE).plan(pixels, boxes.Box(*box))()


def on_two_threads(fn, paths):
    """Photos a second, with no order, no flip, no conversion to three channels, and no batches."""
    start = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda first: deque(map(fn, paths[first::2]), maxlen=0), range(2)))
    return len(paths) / (time.perf_counter() - start)


def in_a_pipeline(spec):
    elements, seconds, _, _ = w.measure(ours.cropped(spec, DATA))
    return elements / seconds


def squared_error(path, seed, train):
    decode = ad.decode_image(w.JPEG_SIDE, crop="random" if train else "center")
    draws = np.random.default_rng(seed).random(boxes.DRAWS).tolist()
    with Image.open(path) as image:
        size = boxes.Size(image.height, image.width)
        box = boxes.random_box(size, draws) if train else boxes.center_box(size, 1)
        exact = np.asarray(image.resize(SIZE, Image.Resampling.BILINEAR, box), float)
    return np.mean((decode(path, np.random.default_rng(seed)) - exact) ** 2)


def measure(name, rounds):
    spec = photos.WORKLOADS[name]
    build_data(spec.folder)
    paths = spec.paths(DATA)
    sides = {
        "decode_image, in batches": partial(in_a_pipeline, spec),
        "decoding and resizing alone": partial(
            on_two_threads, partial(decoded_and_resized, spec.train), paths
        ),
        "decoding alone": partial(on_two_threads, decoded, paths),
    }
    in_a_pipeline(spec)  # To warm up.
    runs = [[side() for side in sides.values()] for _ in range(rounds)]
    print(f"{name}: photos a second, and our ratio")
    for at, label in enumerate(sides):
        ratio = median(run[0] / run[at] for run in runs)  # The machine's speed drifts.
        print(f"  {label:30}{median(run[at] for run in runs):7,.0f}{ratio:6.2f}")
    errors = (squared_error(path, at, spec.train) for at, path in enumerate(sorted(set(paths))))
    worst = 10 * np.log10(255**2 / max(errors))
    print(f"  The furthest photo: {worst:.1f} dB (target {TARGET_DECIBELS})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=photos.WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for each in arguments.workloads:
        measure(each, arguments.rounds)
