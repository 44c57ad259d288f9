"""Worker processes: their memory over a large dataset, the start of an epoch, and what crosses.

python bench/workers.py [memory] [start] [seeds] [results] [getitems]

Memory is the proportional set size (PSS) of this process and its workers, on Linux, once every
worker has read all of the data. Each case runs in a process of its own.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import asyncdata as ad
from asyncdata._calls.processes.generators import Reseeder

WORKERS, COUNT, TARGET = 4, 125_000_000, 1.3  # 1 GB of int64, and GB in all.


def has(*libraries):
    return all(map(importlib.util.find_spec, libraries))


def memmap(folder):
    np.arange(COUNT).tofile(folder / "data")
    return np.memmap(folder / "data", np.int64, "r"), np.sum


def array(_):
    return np.arange(COUNT), np.sum


def tensor(_):
    import torch

    return torch.arange(COUNT), lambda data: data.sum()


def sum_of_column(table):
    return sum(chunk.to_numpy().sum() for chunk in table["x"].chunks)


def arrow(_):
    import pyarrow as pa

    return pa.table({"x": np.arange(COUNT)}), sum_of_column


CASES = {"memmap": memmap, "array": array, "arrow": arrow, "tensor": tensor}


def gigabytes(pid):
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e9


def first_element_ms(ds):
    start = time.perf_counter()
    with iter(ds) as it:
        next(it)
        return 1e3 * (time.perf_counter() - start)


def memory_of(case):
    with tempfile.TemporaryDirectory() as name, ad.ProcessPool() as pool:
        data, total = CASES[case](Path(name))
        (arrived := Path(name, "arrived")).mkdir()

        def read_all(x):
            if x >= 0:
                assert int(total(data)) == COUNT * (COUNT - 1) // 2
                (arrived / str(os.getpid())).touch()
                while len(os.listdir(arrived)) < WORKERS:
                    time.sleep(0.01)
            return os.getpid()

        def over(indices):
            return indices.map(read_all, concurrency=WORKERS, executor=pool)

        pids = set(over(ad.range(WORKERS)))
        again = statistics.median(first_element_ms(over(ad.range(-1, 0))) for _ in range(5))
        here, there = gigabytes(os.getpid()), sum(map(gigabytes, pids))
    verdict = "meets" if here + there < TARGET else "misses"
    print(
        f"{case:7} {here + there:.2f} GB ({verdict} {TARGET}): this process {here:.2f}, "
        f"{len(pids)} workers {there:.2f}. A later epoch starts in {again:.0f} ms"
    )


def memory():
    for case in CASES:
        if case != "tensor" or has("torch"):
            subprocess.run([sys.executable, __file__, "--memory-of", case], check=True)


def start():
    with ad.ProcessPool() as pool:
        for name, executor in (("new workers", "process"), ("a warm pool", pool)):
            ds = ad.range(64).map(np.sqrt, concurrency=WORKERS, executor=executor)
            list(ds)
            ms = statistics.median(first_element_ms(ds) for _ in range(9))
            print(f"first element with {name}: {ms:.1f} ms")


def seeds():
    if has("torch"):
        importlib.import_module("torch")
    for name, held in (
        ("the global generators", None),
        ("and a held one", np.random.default_rng()),
    ):
        seconds = min(timeit.repeat(partial(Reseeder(held).seed, 2**63), number=2000, repeat=9))
        print(f"seeding {name}: {seconds / 2000 * 1e6:.1f} µs")


def best_rates(datasets):
    """Elements a second, the best of five passes. They take turns, so that noise hits all alike."""
    rates = dict.fromkeys(datasets, 0.0)
    for _ in range(5):
        for name, ds in datasets.items():
            began = time.perf_counter()
            rates[name] = max(rates[name], sum(1 for _ in ds) / (time.perf_counter() - began))
    return ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())


def results():
    if not has("torch"):
        return
    import torch

    def repeated(value, count, pool):
        return ad.range(count).map(lambda _: value, concurrency=1, executor=pool)

    with ad.ProcessPool() as one, ad.ProcessPool() as other:
        for shape, count in (((16,), 5000), ((3, 224, 224), 500), ((32, 3, 224, 224), 15)):
            arrays = repeated(np.ones(shape, np.float32), count, one)
            tensors = repeated(torch.ones(shape), count, other)
            print(f"results of {shape} a second:", best_rates({"NumPy": arrays, "torch": tensors}))


def getitems():
    if not has("datasets"):
        return
    import datasets

    class OneAtATime(datasets.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    source = datasets.Dataset.from_dict({"x": range(10_000), "ids": [[1] * 16] * 10_000})
    sources = {"__getitem__": OneAtATime(source.data), "__getitems__": source}
    with ad.ProcessPool() as pool:
        for name, arguments in (
            ("one thread", {}),
            ("2 threads", {"concurrency": 2}),
            ("2 workers", {"concurrency": 2, "executor": pool}),
        ):
            made = {
                k: ad.from_source(v, **arguments).batch(64, collate=list).unbatch()
                for k, v in sources.items()
            }
            rates = [best_rates({key: ds}) for key, ds in made.items()]
            print(f"Hugging Face rows a second on {name}:", ", ".join(rates))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--memory-of"]:
        memory_of(sys.argv[2])
    else:
        for part in (memory, start, seeds, results, getitems):
            if part.__name__ in sys.argv or not sys.argv[1:]:
                part()
