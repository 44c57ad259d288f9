"""Pipelines that the first release can run too. `write` is called with that release imported."""

import pickle
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import stored_pipelines as recorded
from operators import OPERATORS
from stored_pipelines import checked, rest_of, typed

import asyncdata as ad

# The cases that the release recorded. It cannot run those that were added later.
RECORDED = recorded.entries(Path(__file__).with_name("data") / "format_1" / "states.jsonl")
RELEASED = {name: op for name, op in OPERATORS.items() if f"{name} addressed" in RECORDED}
READERS = {name: make for name, make in recorded.READERS.items() if name in RECORDED}
FEATURES = {"label": ad.VarLenFeature("int64")}
# Between them, these hold every kind of node and format.
INNER = {
    **{
        name: lambda op=op: op(ad.range(12))
        for name, op in RELEASED.items()
        if "sloppy" not in name and "unordered" not in name
    },
    **READERS,
    "looked up": lambda: (
        (
            ad.range(4)
            .concatenate(ad.from_source([7, 8, 9]))
            .split([0.9, 0.1])[0]
            .skip(1)
            .repeat(2)
            .shard(2, 1)
        )
        .enumerate()
        .take(4)
        .batch(2)
        .global_shuffle(seed=0)
    ),
    "parsed": lambda: ad.read_tfrecord("a.tfrecord").take(2).map(ad.parse_example(FEATURES)),
    "on disk": lambda: ad.from_iterable(range(3)).take(-1).cache("inner"),
    "options": lambda: ad.range(3).with_options(ad.Options(deterministic=True)),
}


def holding(make):
    return ad.range(3).map(lambda _: make()).shuffle(3, seed=0).flat_map(lambda inner: inner)


def damaged():
    Path("bad.jsonl").write_text("1\n2\n{\n4\n{\n6\n")
    lines = ad.read_jsonl("bad.jsonl").map(abs, concurrency=4)
    return lines.ignore_errors(ad.DataLossError)


SAVED = {
    **{name: make for name, make in recorded.SAVED.items() if name in RECORDED},
    **{f"holding {name}": partial(holding, make) for name, make in INNER.items()},
    "holding an error of ours": damaged,
    "holding arrays": lambda: ad.range(30).map(lambda x: np.full(3, x)).map(checked).prefetch(9),
}
del SAVED["no seed"], SAVED["own state"]  # The recorded states cover these.
CACHED = {
    **{n: make for n, make in recorded.CACHED.items() if n in READERS or n not in recorded.READERS},
    **{f"after {name}": make for name, make in INNER.items() if name not in (*READERS, "on disk")},
    "datasets": lambda: ad.range(3).map(ad.range),
}


def rank_of(ranks, rank, batch_size, steps):
    return ad.range(60).global_shuffle(seed=0).shard(ranks, rank).batch(batch_size).take(steps)


def partitioned():
    return ad.read_parquet("pets/*/*.parquet")


# The release gave no column for the folders' names.
PARTITIONED = {
    "batches": lambda: partitioned().repeat(2).shuffle(10, seed=0).batch(4),
    "cached": lambda: partitioned().cache("pets cache").repeat(3).shuffle(10, seed=0).batch(4),
}


def write_partitioned():
    for at, label in enumerate(("cat", "dog")):
        Path(f"pets/label={label}").mkdir(parents=True)
        table = pa.table({"x": range(5000 * at, 5000 * at + 3000)})
        pq.write_table(table, f"pets/label={label}/0.parquet", row_group_size=500)
    found = {}
    for name, make in PARTITIONED.items():
        with make().open_sync() as it:
            rest_of(it, 1)
            found[name] = (it.state_dict(), rest_of(it))
    shutil.rmtree("pets cache")
    return found


def write():
    found = {"package": ad.__file__, "states": [], "caches": {}, "ranks": ([], [])}
    found["partitioned"] = write_partitioned()
    for name, make in SAVED.items():
        for stop in (1, 5):
            with make().open_sync() as it:
                rest_of(it, stop)
                time.sleep(0.002)  # So that the buffers fill.
                found["states"].append((name, it.state_dict(), rest_of(it)))
    for name, make in CACHED.items():
        before = len(list(Path().glob("caches/*")))
        elements = [list(e) if isinstance(e, ad.Dataset) else e for e in make().cache("caches")]
        if len(list(Path().glob("caches/*"))) > before:  # Some differ only in their settings.
            found["caches"][name] = list(map(typed, elements))
    for rank in range(2):
        with rank_of(2, rank, 3, 2).open_sync() as it:
            found["ranks"][0].extend(x for batch in it for x in batch)
            found["ranks"][1].append(it.state_dict())
    Path("written.pickle").write_bytes(pickle.dumps(found))
