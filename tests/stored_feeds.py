"""The feeds whose orders, states and caches are in data/feeds_N. Add to them, but change none.

`python tests/stored_feeds.py FOLDER` adds what the folder lacks. The feeds read FOLDER/files.
"""

import base64
import gzip
import json
import sys
from contextlib import chdir
from functools import partial
from itertools import islice
from pathlib import Path

from helpers import plain

import asyncdata as ad

# Of uneven sizes, so that some files are cut, some are dealt whole, and some share a window.
RUNS = [range(60), range(60, 63), range(63, 90), range(90, 100)]
STOP = 7


def write_files(folder):
    """They are kept, since an order depends on their sizes, and those on the tools' versions."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir(parents=True)
    for at, run in enumerate(RUNS):
        text = "".join(f"{x}{' ' * (x % 5)}\n" for x in run).encode()
        (folder / f"{at}.jsonl").write_bytes(text)
        (folder / f"{at}.jsonl.gz").write_bytes(gzip.compress(text, mtime=0))
        (folder / f"{at}.csv").write_text("x\n" + "".join(f"{x}\n" for x in run))
        pq.write_table(pa.table({"x": run}), folder / f"{at}.parquet", row_group_size=12)


def x_of(row):
    return int(row["x"] if isinstance(row, dict) else row)


# Each with its `block_bytes`.
READERS = {
    "jsonl": (lambda: ad.read_jsonl("files/*.jsonl"), 40),
    "gzip": (lambda: ad.read_jsonl("files/*.jsonl.gz"), 40),
    "csv": (lambda: ad.read_csv("files/*.csv"), 40),
    "records": (lambda: ad.read_records("files/*.jsonl", lambda file: map(int, file)), 40),
    "parquet": (lambda: ad.read_parquet("files/*.parquet"), 300),
    "filtered parquet": (lambda: ad.read_parquet("files/*.parquet", filters=[("x", ">", 20)]), 300),
}
STEPS = {
    "shuffle_blocks": lambda ds, size: ds.shuffle_blocks(seed=1, window=3, block_bytes=size),
    "shuffle_blocks by default": lambda ds, _: ds.shuffle_blocks(seed=1),
    "partition": lambda ds, _: ds.partition(3, 1),
    "shuffle_blocks, partition": lambda ds, size: (
        ds.shuffle_blocks(seed=2, block_bytes=size).partition(3, 2).repeat(2)
    ),
    "partition, shuffle_blocks": lambda ds, size: ds.partition(2, 0).shuffle_blocks(
        seed=3, block_bytes=size
    ),
}


def read(reader, step):
    make, size = READERS[reader]
    return STEPS[step](make(), size).map(x_of, pure=True)


def tokens(record):
    return [x_of(record)] * (1 + x_of(record) % 3)


def lane(count, index):
    def source(reader):
        make, size = READERS[reader]
        records = make().shuffle_blocks(seed=0, block_bytes=size).partition(count, index)
        return records.repeat().map(tokens)

    sources = {name: source(name) for name in ("jsonl", "parquet")}
    rows = ad.mix(sources, {"jsonl": 0.7, "parquet": 0.3}, by=len).pack(4, split=False, bins=2)
    return rows.map(lambda row: row["tokens"])


def rank_of(ranks, rank):
    rows = ad.lanes(lane, 4, global_batch_size=12, num_shards=ranks, index=rank)
    return rows.batch(12 // ranks)


def cut_documents():
    sources = {name: ad.range(9).map(lambda x: [x] * (5 + x)) for name in "ab"}
    return ad.mix(sources, {"a": 2, "b": 1}, by=len).pack(4).map(lambda row: row["tokens"])


def drawing_lane(count, index):
    return ad.range(50).global_shuffle(seed=0).partition(count, index).sample(0.8, seed=1)


FEEDS = {
    **{f"{reader}, {step}": partial(read, reader, step) for reader in READERS for step in STEPS},
    "range, partition": lambda: ad.range(50).partition(3, 1),
    "global_shuffle, partition": lambda: ad.range(50).global_shuffle(seed=0).partition(3, 2),
    "lanes that draw and end": lambda: ad.lanes(drawing_lane, 3, global_batch_size=6),
    "lanes of files": lambda: rank_of(3, 1).take(9),
    "the rest of a cut document": cut_documents,
}
CACHED = {
    "key": lambda folder: ad.range(9).map(lambda x: x * x).cache(folder, key="squares"),
    "key of lanes": lambda folder: ad.lanes(drawing_lane, 3, global_batch_size=6).cache(
        folder, key="lanes"
    ),
    "no key": lambda folder: (
        ad.mix({"a": ad.from_items([[1], [2, 3]]), "b": ad.from_items([[4, 5, 6]])}, by=len)
        .pack(3, split=False, bins=2, truncate=True)
        .batch_by_size(6)
        .cache(folder)
    ),
}


def listed(elements):
    return json.loads(json.dumps([plain(each) for each in elements]))


def as_json(state):
    return {**state, "payload": base64.b64encode(state["payload"]).decode()}


def from_json(state):
    return {**state, "payload": base64.b64decode(state["payload"])}


def recorded(folder):
    """The entries of all the folder's listings, by name."""
    lines = [line for file in folder.glob("*.jsonl") for line in file.read_text().splitlines()]
    return {entry["name"]: entry for entry in map(json.loads, lines)}


def _state_after(ds, count):
    with ds.open_sync(epoch=1) as it:
        list(islice(it, count))
        return as_json(it.state_dict())


def _feed(make):
    epochs = [listed(make().open_sync(epoch=epoch)) for epoch in range(2)]
    return {"epochs": epochs, "state": _state_after(make(), STOP)}


def _ranks():
    steps = listed(rank_of(1, 0).take(6).open_sync(epoch=1))
    return {"steps": steps, "states": [_state_after(rank_of(2, rank), 3) for rank in range(2)]}


def _cache(make):
    return {"elements": listed(make("caches"))}


if __name__ == "__main__":
    if not (files := Path(sys.argv[1], "files")).exists():
        write_files(files)
    entries = {name: partial(_feed, make) for name, make in FEEDS.items()}
    entries |= {name: partial(_cache, make) for name, make in CACHED.items()} | {"ranks": _ranks}
    with chdir(sys.argv[1]), open("feeds.jsonl", "a") as file:
        for name in sorted(entries.keys() - recorded(Path()).keys()):
            print(json.dumps({"name": name, **entries[name]()}), file=file)
