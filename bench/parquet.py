"""Parquet: token lists as arrays, filters, a large remote row group, and the file cache.

python bench/parquet.py [RELEASE_FOLDER]

With the folder of an earlier checkout, it reads the large row group with that too.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from stores import KEYS, store

import asyncdata as ad

ROUNDS = 7


def seconds(job):
    start = time.perf_counter()
    for _ in job():
        pass
    return time.perf_counter() - start


def medians(jobs):
    """In alternating rounds."""
    rounds = [[seconds(job) for job in jobs] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def sent(endpoint):
    """The bytes of files that the store has sent since the last call."""
    with urlopen(f"{endpoint}/_sent") as response:
        return int(response.read())


def tokens(folder):
    rng = np.random.default_rng(0)
    ends = (1 + rng.lognormal(6.5, 0.9, 40_000).astype(int)).cumsum()
    ids = rng.integers(50_256, size=ends[-1], dtype=np.int32)
    column = pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), ids)
    pq.write_table(pa.table({"tokens": column}), path := folder / "tokens", row_group_size=256)

    def alone():
        file = pq.ParquetFile(path)
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, use_threads=False)[0].chunk(0).values.to_numpy()

    theirs, ours = medians([alone, lambda: ad.read_parquet(path, numpy=True)])
    lists = seconds(lambda: ad.read_parquet(path))
    print(f"Token lists: pyarrow alone gives {ends[-1] / theirs / 1e6:.0f} million tokens a second")
    print(f"  numpy=True: {theirs / ours:.2f} of that (target 0.7); as lists: {theirs / lists:.2f}")


def blobs(path, rows, **options):
    table = pa.table({"id": range(rows), "blob": [os.urandom(10_000) for _ in range(rows)]})
    pq.write_table(table, path, **options)
    return path.stat().st_size


def filters(folder):
    size = blobs(folder / "groups", 2000, row_group_size=200)
    with store(folder, 0) as endpoint:
        wanted = [("id", ">=", 600), ("id", "<", 800)]
        options = {"endpoint": endpoint, **KEYS}
        rows = list(ad.read_parquet("s3://bucket/groups", filters=wanted, storage_options=options))
        assert len(rows) == 200
        print(f"One row group in ten: {sent(endpoint) / size:.1%} of the bytes (target 15%)")


def read_large(endpoint):
    ds = ad.read_parquet("s3://bucket/large", storage_options={"endpoint": endpoint, **KEYS})
    print(medians([lambda: ds])[0])


def large_row_group(folder, release):
    size = blobs(folder / "large", 4000, write_batch_size=64)
    with store(folder, 0.05) as endpoint:
        for name, path in {"now": Path(ad.__file__).parents[1], "release": release}.items():
            if path is not None:
                command = [sys.executable, __file__, endpoint]
                took = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(path)})
                print(
                    f"A row group of 40 MB, 50 ms a request, {name}: {size / float(took) / 1e6:.0f} MB/s"
                )


def file_cache(folder):
    sizes = [blobs(folder / f"shard{i}", 400, row_group_size=100) for i in range(32)]
    with store(folder, 0) as endpoint:
        options = {"endpoint": endpoint, **KEYS}
        urls = ad.from_items([f"s3://bucket/shard{i}" for i in range(32)]).shuffle(32, seed=0)
        rows = urls.interleave(lambda url: ad.read_parquet(url, storage_options=options))
        for name, share, target in (("all", 1.1, "100%"), ("half", 0.5, "35%")):
            cache = ad.FileCache(folder / name, int(share * sum(sizes)))
            ds, fetched = rows.with_options(ad.Options(file_cache=cache)), []
            for epoch in range(3):
                with ds.open_sync(epoch=epoch) as it:
                    assert sum(1 for _ in it) == 32 * 400
                fetched.append(sent(endpoint))
            hits = " and ".join(f"{1 - each / fetched[0]:.0%}" for each in fetched[1:])
            print(
                f"A cache that holds {name}, shuffled: {hits} hits in epochs 2 and 3 (target {target})"
            )


def main(release=None):
    with tempfile.TemporaryDirectory() as name:
        tokens(folder := Path(name))
        filters(folder)
        large_row_group(folder, release)
        file_cache(folder)


if __name__ == "__main__":
    (read_large if sys.argv[1:] and "://" in sys.argv[1] else main)(*sys.argv[1:])
