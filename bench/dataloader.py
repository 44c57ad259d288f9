"""`asyncdata.torch.DataLoader` beside torch's: three epochs, and the pause between two.

python bench/dataloader.py [jpeg] [python_cpu] [arrow]

It needs torch and datasets, as in `make test-neighbours`. Rounds alternate between the loaders.
"""

import statistics
import sys
import time
import warnings

import numpy as np
import torch
import workloads as w
from loaders import DATA, build_data
from torch_loader import Mapped

import asyncdata as ad
from asyncdata.torch import DataLoader

EPOCHS, ROUNDS = 3, 3
TARGETS = {"jpeg": 1.0, "python_cpu": 1.0, "arrow": 0.9}


def jpeg():
    build_data("jpeg")
    return Mapped(w.load_jpeg, w.files(DATA, "jpeg")), w.JPEG_BATCH


def python_cpu():
    return Mapped(w.python_cpu, range(w.CPU_N)), w.CPU_BATCH


def arrow():
    import datasets

    ids = np.random.default_rng(0).integers(50_000, size=(100_000, 128), dtype=np.int32)
    rows = datasets.Dataset.from_dict({"input_ids": ids, "label": ids[:, 0] % 2})
    return rows.with_format("torch"), 64


def measure(kind, dataset, batch_size, workers):
    """The seconds of each epoch, and until each epoch's first batch."""
    epochs, pauses, start = [], [], time.perf_counter()
    loader = kind(dataset, batch_size, True, num_workers=workers, persistent_workers=bool(workers))
    for _ in range(EPOCHS):
        for step, _ in enumerate(loader):
            if not step:
                pauses.append(time.perf_counter() - start)
        epochs.append(-start + (start := time.perf_counter()))
    return {
        "all": sum(epochs),
        "later": sum(epochs[1:]),
        "start": pauses[0],
        "pause": statistics.mean(pauses[1:]),
    }


def compare(name):
    dataset, batch_size = globals()[name]()
    settings = {n: measure(torch.utils.data.DataLoader, dataset, batch_size, n) for n in (0, 2, 3)}
    best = min(settings, key=lambda n: settings[n]["all"])
    rounds = [
        (
            measure(DataLoader, dataset, batch_size, ad.AUTOTUNE),
            measure(torch.utils.data.DataLoader, dataset, batch_size, best),
        )
        for _ in range(ROUNDS)
    ]
    ratio = {
        k: statistics.median(theirs[k] / ours[k] for ours, theirs in rounds)
        for k in ("all", "later")
    }
    ours, theirs = (
        {k: statistics.median(each[at][k] for each in rounds) for k in rounds[0][0]}
        for at in (0, 1)
    )
    print(
        f"{name}: {EPOCHS * len(dataset) / ours['all']:,.0f} samples/s in {ours['all']:.1f} s, {ratio['all']:.2f} of torch with "
        f"{best} workers (target {TARGETS[name]}); {ratio['later']:.2f} after the first epoch; "
        f"first batch {ours['start']:.2f} s against {theirs['start']:.2f}; "
        f"pause {ours['pause'] * 1e3:.0f} ms against {theirs['pause'] * 1e3:.0f}",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for each in sys.argv[1:] or TARGETS:
        compare(each)
