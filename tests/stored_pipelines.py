"""The pipelines whose states and caches are in data/format_N. Add to them, but change none.

`python tests/stored_pipelines.py FOLDER` adds what the folder lacks.
"""

import base64
import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from helpers import DATA, REWRITES, plain, rewriting
from operators import OPERATORS
from recorded_function import doubled

import asyncdata as ad

PYTHON = "{}.{}".format(*sys.version_info)
STOP = 3


def lay_out_files():
    """In the current folder, since a cache's key has their paths and times."""
    for x in range(6):
        Path("images", "ab"[x % 2]).mkdir(parents=True, exist_ok=True)
        Path("images", "ab"[x % 2], f"{x}.pgm").write_bytes(
            b"P5 9 9 255\n" + bytes(range(x, x + 81))
        )
    Path("a.txt").write_text("".join(f"line {x}\n" for x in range(9)))
    Path("a.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in range(9)))
    Path("a.csv").write_text("x;y\n" + "".join(f"{x};b\n" for x in range(9)))
    shutil.copy(DATA / "tfrecord/examples.tfrecord", "a.tfrecord")
    shutil.copy(DATA / "tfrecord/examples.tfrecord.gz", "b.tfrecord.gz")
    shutil.copy(DATA / "webdataset/shard-000000.tar", "a.tar")
    shutil.copy(DATA / "parquet/flat.parquet", "a.parquet")
    shutil.copytree(DATA / "tfds/data/digits", "tfds/digits")
    for file in Path().rglob("*"):
        os.utime(file, (10**9, 10**9))


def checked(x):
    if np.any(np.asarray(x) % 9 == 8):
        raise LookupError(str(x))
    return x + 1


def streamed():
    return ad.range(30).filter(lambda _: True).map(checked, concurrency=2).prefetch(12)


class Counter:
    at = 0

    def __iter__(self):
        while self.at < 9:
            self.at += 1
            yield self.at

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


def rewritten():
    ds = (
        ad.range(60)
        .filter(bool)
        .map(abs, pure=True)
        .skip(1)
        .map(int)
        .map(int)
        .filter(lambda x: x % 3)
    )
    ds = ds.filter(ad.RandomUniform(seed=1) < 0.9).map(max, random=ad.RandomUniform(seed=2))
    ds = ds.map(checked, vectorized=True).batch(2).shuffle(3, seed=0).repeat(2).prefetch(3)
    return ds.with_options(rewriting(*REWRITES))


VALUES = [
    None, True, 2**70, 0.5, 1j, "é", b"\0", bytearray(b"a"), (1, [2]), {"a": {3}}, frozenset([4]),
    np.arange(6, dtype=np.int16).reshape(2, 3), np.float32(1.5), range(3),
]  # fmt: skip
READERS = {
    "text": lambda: ad.read_text("a.txt"),
    "jsonl": lambda: ad.read_jsonl("a.jsonl"),
    "csv": lambda: ad.read_csv("a.csv", column_types={"x": int}),
    "tfrecord": lambda: ad.list_files("*.tfrecord*").interleave(ad.read_tfrecord).take(9).map(len),
    "example": lambda: ad.read_tfrecord("a.tfrecord").take(5).map(ad.parse_example()).map(sorted),
    "webdataset": lambda: ad.read_webdataset("a.tar").take(5).map(sorted),
    "parquet": lambda: ad.read_parquet("a.parquet").take(5).map(sorted),
    "tfds": lambda: ad.read_tfds("digits", "test[:6]", data_dir="tfds", decode=False).map(sorted),
    "blocks": lambda: ad.read_text("a.txt").shuffle_blocks(seed=0, block_bytes=50).partition(2, 1),
    "files": lambda: ad.read_files(["a.txt", "a.csv", "a.jsonl"] * 2),
    "arrays": lambda: ad.from_arrays({"x": np.arange(20)}).global_shuffle(seed=1).batch(2),
}
SAVED = {
    **{f"{name} addressed": lambda op=op: op(ad.range(30)) for name, op in OPERATORS.items()},
    **{f"{name} streamed": lambda op=op: op(streamed()) for name, op in OPERATORS.items()},
    **READERS,
    "lanes": lambda: ad.lanes(
        lambda count, index: ad.range(60).partition(count, index).shuffle(4, seed=0),
        3,
        global_batch_size=6,
        num_shards=2,
    ),
    "images": lambda: ad.image_folder("images").random_map(
        ad.decode_image(2, crop="random", flip=True, field="path", mode="L"), seed=0
    ),
    "no seed": lambda: ad.range(20).shuffle(5).repeat(2),
    "large permutation": lambda: ad.range(10**9).global_shuffle(seed=0).take(9),
    "rank's draws": lambda: ad.range(20).shard(2, 1).random_map(lambda _, g: g.random(), seed=0),
    "generator": lambda: ad.from_iterable(lambda: (x for x in range(9))),
    "own state": lambda: ad.from_iterable(Counter()),
    "rewritten": rewritten,
    "datasets as elements": lambda: ad.from_items(
        [ad.range(n, 9).map(abs).shuffle(3, seed=n).batch(2) for n in range(4)]
    ).flat_map(lambda inner: inner),
}
CACHED = {
    **READERS,
    "values": lambda: ad.from_items(VALUES),
    "operators": lambda: (
        ad.mix([ad.range(9).shuffle(4, seed=0), ad.range(3)], seed=1).window(2).pack(4)
    ),
    "padded": lambda: ad.from_items([[1], [2, 3]]).padded_batch(2, padding_values=9),
    f"own function on Python {PYTHON}": lambda: ad.range(7).map(checked),
    f"own module on Python {PYTHON}": lambda: ad.range(7).map(doubled),
}


def rest_of(iterator, limit=None):
    seen = []
    while len(seen) != limit:
        try:
            seen.append(repr(plain(next(iterator))))
        except StopIteration:
            break
        except LookupError as error:
            seen.append(f"{error!r} {error.__notes__}")
    return seen


def typed(element):
    return f"{type(element).__name__} {getattr(element, 'dtype', '')} {plain(element)!r}"


def entries(file):
    return {each["name"]: each for each in map(json.loads, file.read_text().splitlines())}


def state_in(entry):
    return {**entry["state"], "payload": base64.b64decode(entry["state"]["payload"])}


def _saved(make, _):
    with make().open_sync(epoch=2) as it:
        rest_of(it, STOP)
        state = it.state_dict()
        payload = base64.b64encode(state["payload"]).decode()
        return {"state": {**state, "payload": payload}, "rest": rest_of(it)}


def _cached(make, folder):
    return {"elements": list(map(typed, make().cache(folder / "caches")))}


if __name__ == "__main__":
    del CACHED[f"own function on Python {PYTHON}"]  # Its key would now cover this file's source.
    (folder := Path(sys.argv[1]).resolve()).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        lay_out_files()
        for listing, pipelines, run in (("states", SAVED, _saved), ("caches", CACHED, _cached)):
            with (path := folder / f"{listing}.jsonl").open("a") as file:
                for name in sorted(pipelines.keys() - entries(path).keys()):
                    print(json.dumps({"name": name, **run(pipelines[name], folder)}), file=file)
