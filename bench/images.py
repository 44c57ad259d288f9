"""Photos from files to batches of 224 by 224, and their distance from Pillow's result.

python bench/images.py [--rounds N] [WORKLOAD ...]

Where torch is installed, it also runs Pillow in a DataLoader with two workers.
"""

import argparse
import os
import time
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import NamedTuple

import numpy as np
import workloads as w
from loaders import DATA, build_data
from PIL import Image

import asyncdata as ad
from asyncdata._formats.images import boxes

SIDE = w.JPEG_SIDE
TARGET_DECIBELS = 45


class Workload(NamedTuple):
    folder: str
    train: bool
    target: float  # Over the best of DALI on the CPU, tf.data and DataLoader.


WORKLOADS = {
    "jpeg_train": Workload("jpeg", True, 1.8),
    "jpeg_eval": Workload("jpeg", False, 1.5),
    "jpeg_large": Workload("jpeg_large", False, 1.2),
}


def pillow(path, generator=np.random, *, train, draft=False):
    """With `draft`, the decoder shrinks the photo while the box stays twice the target."""
    draws = generator.random(boxes.DRAWS + 1).tolist() if train else None
    with Image.open(path) as image:
        size = boxes.Size(image.height, image.width)
        box = boxes.random_box(size, draws) if train else boxes.center_box(size, 1)
        if draft:
            shrink = max(1, min(box.right - box.left, box.bottom - box.top) // (2 * SIDE))
            _, extent = image.draft("RGB", (size.width // shrink, size.height // shrink))
            box = tuple(edge * extent[2] / size.width for edge in box)
        crop = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
    if train and draws[-1] < 0.5:
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(crop)


def pipeline(fn, paths, train):
    ds = ad.from_items(paths)
    mapped = partial(ds.random_map, seed=0) if train else ds.map
    deque(mapped(fn, concurrency=ad.AUTOTUNE, pure=True).batch(w.JPEG_BATCH), maxlen=0)


def bare_threads(fn, paths):
    """No order and no batches."""

    def work(seed):
        generator = np.random.default_rng(seed)
        deque((fn(path, generator) for path in paths[seed::2]), maxlen=0)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


class Mapped:
    def __init__(self, fn, paths):
        self.fn, self.paths = fn, paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.fn(self.paths[index])


def data_loader(fn, paths):
    from torch.utils.data import DataLoader

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    deque(DataLoader(Mapped(fn, paths), w.JPEG_BATCH, num_workers=2), maxlen=0)


def timed(job, paths):
    """Photos a second, and milliseconds of CPU for each, workers included."""
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    job(paths)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[:4]) - cpu
    return len(paths) / seconds, 1000 * cpu / len(paths)


def worst_decibels(fn, reference, paths):
    def error(seed, path):
        ours, theirs = (each(path, np.random.default_rng(seed)) for each in (fn, reference))
        return np.mean((ours.astype(float) - theirs) ** 2)

    return 10 * np.log10(255**2 / max(error(*pair) for pair in enumerate(paths)))


def measure(name, rounds):
    folder, train, target = WORKLOADS[name]
    build_data(folder)
    paths = list(ad.list_files(DATA / folder))
    ours = ad.decode_image(SIDE, crop="random" if train else "center", flip=train)
    plain, draft = partial(pillow, train=train), partial(pillow, train=train, draft=True)
    jobs = {
        "decode_image in our map": partial(pipeline, ours, train=train),
        "decode_image on two bare threads": partial(bare_threads, ours),
        "Pillow in our map": partial(pipeline, plain, train=train),
        "Pillow with draft in our map": partial(pipeline, draft, train=train),
    }
    if find_spec("torch"):
        jobs["Pillow in a DataLoader"] = partial(data_loader, plain)
        jobs["Pillow with draft in a DataLoader"] = partial(data_loader, draft)
    for job in jobs.values():
        job(paths[: w.JPEG_BATCH])  # To warm up.
    runs = [[timed(job, paths) for job in jobs.values()] for _ in range(rounds)]
    print(f"{name} (target {target} of the best peer): photos a second, ms of CPU, our ratio")
    for at, label in enumerate(jobs):
        rate, cpu = (median(run[at][figure] for run in runs) for figure in (0, 1))
        ratio = median(run[0][0] / run[at][0] for run in runs)  # The machine's speed drifts.
        print(f"  {label:34}{rate:7,.0f}{cpu:7.2f}{ratio:6.2f}")
    worst = worst_decibels(ours, plain, paths)
    print(f"  The furthest photo: {worst:.1f} dB (target {TARGET_DECIBELS})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for each in arguments.workloads:
        measure(each, arguments.rounds)
