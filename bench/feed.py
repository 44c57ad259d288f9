"""A language model's feed: bytes fetched, states, restores, shares, padding, lanes and mixing.

python bench/feed.py [NAME ...]
"""

import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from parquet import sent
from stores import KEYS, store

import asyncdata as ad

FILES = 12
SHARES = {"a": 0.5, "b": 0.3, "c": 0.2}


def write_tokens(folder, name, documents, mean):
    """Twelve files, the last twelve times the first, in row groups of about 1 MB."""
    rng = np.random.default_rng(len(name) + documents)
    ends = (1 + rng.lognormal(mean, 0.9, documents).astype(int)).cumsum()
    ids = rng.integers(50_256, size=ends[-1], dtype=np.int32)
    table = pa.table({"tokens": pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), ids)})
    edges = np.arange(FILES + 1).cumsum() * documents // (FILES * (FILES + 1) // 2)
    for at in range(FILES):
        part = table.slice(edges[at], edges[at + 1] - edges[at])
        pq.write_table(
            part, folder / f"{name}{at:02}", row_group_size=documents * 2**20 // table.nbytes
        )


def paths(root, name):
    return f"{root}/{name}{{00..{FILES - 1}}}"


def tokens_of(row):
    return row["tokens"]


def feed(root, lanes, size, length, world=1, rank=0, options=None):
    def lane(count, index):
        def source(name):
            rows = ad.read_parquet(paths(root, name), numpy=True, storage_options=options)
            documents = rows.shuffle_blocks(seed=0).partition(count, index).repeat()
            return documents.filter(lambda row: len(row["tokens"]) > 9).map(tokens_of)

        return ad.mix({name: source(name) for name in SHARES}, SHARES, by=len).pack(length)

    rows = ad.lanes(lane, lanes, global_batch_size=size, num_shards=world, index=rank)
    return rows.batch(size // world)


def fetched(folder):
    rows = ad.read_parquet(paths(folder, "c")).take(8000)
    (folder / "lines").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with store(folder, 0) as endpoint:
        options = {"endpoint": endpoint, **KEYS}
        for name, files, ds in (
            (
                "Parquet",
                "a??",
                ad.read_parquet(paths("s3://b", "a"), numpy=True, storage_options=options),
            ),
            ("JSONL", "lines", ad.read_jsonl("s3://b/lines", storage_options=options)),
        ):
            for rank in range(8):
                sum(1 for _ in ds.shuffle_blocks(seed=0).partition(8, rank))
            share = sent(endpoint) / sum(path.stat().st_size for path in folder.glob(files))
            print(f"8 ranks fetch {share:.3f} times the data from {name} (target 1.15)")


def states(folder):
    with feed(folder, 16, 192, 4096, 4).prefetch(4).open_sync() as it:
        sizes = []
        for _ in range(20):
            list(islice(it, 7))
            time.sleep(0.05)
            sizes.append(len(pickle.dumps(it.state_dict())) / 4)
        (mix,) = [stage for stage in it.stats().stages if stage.shares]
    print(f"A state, open rows included: at most {max(sizes) / 1000:.1f} kB a lane (target 100)")
    print(f"Token shares: { ({name: round(share, 4) for name, share in mix.shares.items()}) }")


def restores(folder):
    saved = {}
    with feed(folder, 4, 4, 256).open_sync() as it:
        for step in range(1, 100_001):
            next(it)
            if step in (10, 100_000):
                saved[step] = it.state_dict()
    with store(folder, 0.05) as endpoint:
        for step, state in saved.items():
            times = []
            for _ in range(3):
                start = time.perf_counter()
                with feed(folder, 4, 4, 256).open_sync(state) as it:
                    next(it)
                    times.append(time.perf_counter() - start)
            print(
                f"First batch after a restore at step {step:,}: {statistics.median(times):.2f} s (target 2)"
            )
        remote = feed("s3://b", 4, 4, 256, options={"endpoint": endpoint, **KEYS})
        with remote.open_sync() as it:
            list(islice(it, 10))
            state = it.state_dict()
        start = time.perf_counter()
        with remote.open_sync(state) as it:
            next(it)
            print(
                f"  at step 10 from a store, 50 ms a request: {time.perf_counter() - start:.2f} s"
            )


def padding(folder):
    for length in (2048, 4096):
        documents = ad.read_parquet(paths(folder, "a"), numpy=True).map(tokens_of)
        with documents.pack(length, split=False, bins=64, truncate=True).open_sync() as it:
            sum(1 for _ in it)
            print(
                f"Padding with bins=64 in rows of {length}: {it.stats().stages[-1].padding_share:.2%} (target 1%)"
            )


def print_rate(folder, lanes):
    budget = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=2**30))
    with feed(folder, int(lanes), 192, 4096).with_options(budget).open_sync() as it:
        next(it)
        start = time.perf_counter()
        count = buffered = 0
        for batch in islice(it, 200):
            count += batch["tokens"].size
            buffered = max(buffered, sum(stage.buffered_bytes for stage in it.stats().stages))
        rate = count / (time.perf_counter() - start)
    status = Path("/proc/self/status").read_text().split()
    print(rate, int(status[status.index("VmHWM:") + 1]) / 1024, buffered / 2**20)


def many_lanes(folder):
    def run(lanes):
        output = subprocess.check_output([sys.executable, __file__, "--rate", folder, str(lanes)])
        return list(map(float, output.split()))

    rounds = np.array([[run(1), run(64)] for _ in range(7)])
    (one, small, _), (_, large, buffered) = np.median(rounds, axis=0)
    low, ratio, high = np.percentile(rounds[:, 1, 0] / rounds[:, 0, 0], [0, 50, 100])
    print(f"One lane: {one / 1e6:.1f} million tokens a second, peak {small:.0f} MB")
    print(f"  64 lanes: {ratio:.2f} of that, from {low:.2f} to {high:.2f} (target 0.8)")
    print(
        f"  {buffered:.0f} MB in buffers, with a budget of 1,024; the process's peak {large:.0f} MB"
    )


def mixing(folder):
    """How many of 100 classes, stored one after another, a batch of 256 has."""
    count, block = 400_000, 4_000  # So there are 1,000 blocks of 400 records.
    (folder / "sorted").write_text("".join(f"{at * 100 // count:9}\n" for at in range(count)))
    lines = ad.read_text(folder / "sorted")

    def blocks(window):
        return lines.shuffle_blocks(seed=0, window=window, block_bytes=block)

    def in_lanes(lanes):
        return ad.lanes(blocks(4).partition, lanes, global_batch_size=256)

    orders = {
        "no shuffle": lines,
        "shuffle(1600), which holds as much as window=4": lines.shuffle(1600, seed=0),
        **{f"window={window}": blocks(window) for window in (4, 16, 64)},
        **{f"window=4 in {lanes} lanes": in_lanes(lanes) for lanes in (16, 64)},
        "a full shuffle": lines.shuffle(count, seed=0),
    }
    for name, ds in orders.items():
        classes = [len(set(batch)) for batch in ds.batch(256, drop_remainder=True)]
        print(f"Classes in a batch, {name}: {statistics.mean(classes):.1f}")


PARTS = {each.__name__: each for each in (fetched, states, restores, padding, many_lanes, mixing)}


def main(*names):
    with tempfile.TemporaryDirectory() as name:
        for source, documents, mean in (("a", 60_000, 6.5), ("b", 200_000, 5), ("c", 30_000, 7)):
            write_tokens(Path(name), source, documents, mean)
        for part in names or PARTS:
            PARTS[part](Path(name))


if __name__ == "__main__":
    print_rate(*sys.argv[2:]) if sys.argv[1:2] == ["--rate"] else main(*sys.argv[1:])
