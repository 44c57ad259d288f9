"""A state holds positions, not data, wherever the data can be read again."""

import asyncio
import json
import os
import pickle
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from helpers import identity, outcomes, plain, stored, take

import asyncdata as ad

pytestmark = pytest.mark.one_loop

SECRET = "a-dummy-secret-key"


async def largest_state(make, stops, key=plain):
    """Also checks that each state gives the rest."""
    seen, states = [], []
    async with make().open() as it:
        for count in stops:
            seen += [key(await anext(it)) for _ in range(count)]
            await asyncio.sleep(0.03)  # So that the buffers fill.
            states.append((len(seen), await it.state_dict()))
        seen += [key(element) async for element in it]
    for count, state in states:
        assert [key(element) async for element in make().open(state)] == seen[count:]
    return max(len(pickle.dumps(state)) for _, state in states)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jsonl")
    for part in range(12):
        rows = (
            {"id": 1000 * part + x, "text": os.urandom(4000).hex()} for x in range(40 + 15 * part)
        )
        (folder / f"{part:02}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "*.jsonl"


def is_kept(row):
    return row["id"] % 3


FROM_FILES = {
    "one reader": ad.read_jsonl,
    "interleave": lambda f: ad.list_files(f).interleave(ad.read_jsonl, concurrency=4),
    "short cycle": lambda f: ad.list_files(f).interleave(ad.read_jsonl, 3, 5, concurrency=2),
    "flat_map": lambda f: ad.list_files(f).flat_map(ad.read_jsonl).prefetch(200),
    "filter": lambda f: ad.read_jsonl(f).filter(is_kept).repeat(2).background(300),
    "pure map": lambda f: ad.read_jsonl(f).map(dict, pure=True, concurrency=2).prefetch(99),
    "by position": lambda f: ad.read_jsonl(f).skip(2).sample(0.99, seed=0).take(1400).prefetch(99),
    "shard": lambda f: ad.read_jsonl(f).repeat(3).shard(3, 1, drop_remainder=True).prefetch(99),
    "split": lambda f: ad.read_jsonl(f).split([0.95, 0.05])[0].throttle(1e6).prefetch(99),
    "mix": lambda f: ad.mix([ad.read_jsonl(f)] * 2, seed=0).prefetch(99),
}


@pytest.mark.parametrize("name", FROM_FILES)
async def test_what_was_read_ahead_from_files_is_read_again(files, name):
    make = partial(FROM_FILES[name], files)
    assert await largest_state(make, [1, 400, 550, 300], lambda row: row["id"]) < 30_000


class Images:
    def __init__(self, corrupt=()):
        self.corrupt = corrupt

    def __len__(self):
        return 1500

    def __getitem__(self, index):
        if index in self.corrupt:
            raise OSError(index)
        return np.full(20_000, index, np.int16)


def shuffled(**arguments):
    return ad.from_source(Images(**arguments), concurrency=2).global_shuffle(seed=0)


LOOKED_UP = {
    "ignore_errors": lambda: shuffled().ignore_errors(),
    "with errors": lambda: shuffled(corrupt=range(0, 1500, 40)).ignore_errors(),
    "filter": lambda: shuffled().filter(lambda image: image[0] % 5),
    "both": lambda: shuffled(corrupt=range(0, 1500, 40)).filter(lambda x: x[0] % 7).ignore_errors(),
    "shuffle": lambda: ad.from_source(Images()).shuffle(100, seed=0),
    "pure load": lambda: ad.range(1500).shuffle(9, seed=0).map(Images().__getitem__, pure=True),
}


@pytest.mark.parametrize("name", LOOKED_UP)
async def test_what_was_looked_up_ahead_is_looked_up_again(name):
    def make():
        return LOOKED_UP[name]().batch(32).prefetch()

    assert await largest_state(make, [1, 9, 24], lambda batch: batch[:, 0].tolist()) < 30_000


async def test_a_filter_that_remembers_is_not_asked_twice(files):
    seen = set()
    ds = ad.read_jsonl(files).filter(lambda row: row["id"] not in seen and not seen.add(row["id"]))
    async with ds.prefetch(50).open() as it:
        await take(it, 10)
        await asyncio.sleep(0.03)
        state, remembered = await it.state_dict(), seen.copy()
    seen.intersection_update(remembered)
    assert 10 + len(await outcomes(ds.open(state))) == len(await ad.read_jsonl(files).to_list())


async def test_the_results_of_other_calls_are_stored(files):
    calls = []
    ds = ad.read_jsonl(files).map(lambda row: calls.append(row["id"]) or row["id"]).prefetch(50)
    async with ds.open() as it:
        first = await take(it, 10)
        state, made = await it.state_dict(), len(calls)
    del calls[made:]
    assert first + await outcomes(ds.open(state)) == calls


async def test_a_slice_of_an_arrow_table_is_stored_without_the_rest():
    table = pa.table({"x": np.arange(250_000)})
    ds = ad.range(99).map(lambda at: table.slice(at, 1)).shuffle(50, seed=0)
    assert await largest_state(lambda: ds, [1], pa.Table.to_pylist) < 100_000


def reader(path, secret=SECRET):
    return ad.read_jsonl(path, storage_options={"secret_access_key": secret}).map(
        is_kept, pure=True
    )


def nested(path):
    options = {"account_key": SECRET + "-in-a-closure"}
    return ad.from_items([path]).flat_map(lambda p: ad.read_jsonl(p, storage_options=options))


async def test_datasets_that_are_items_are_stored_as_positions(files):
    def make():
        arrays = [ad.from_arrays(np.full((30, 10_000), x)) for x in range(3)]
        datasets = [*arrays, *map(reader, sorted(files.parent.iterdir()))]
        return ad.from_items(datasets).shuffle(4, seed=0).interleave(identity, 4, concurrency=2)

    assert await largest_state(make, [1, 50], np.sum) < 30_000
    async with make().open() as it:
        await anext(it)
        assert SECRET.encode() not in pickle.dumps(await it.state_dict())


@pytest.mark.parametrize("restored_with", [SECRET, "a-newer-dummy-key"])
async def test_a_dataset_that_a_function_made_is_stored_without_its_secret(
    files, restored_with, monkeypatch
):
    def make(secret):
        options = {"secret_access_key": secret}
        datasets = ad.list_files(files).map(lambda f: ad.read_text(f, storage_options=options))
        return datasets.shuffle(4, seed=0).interleave(lambda ds: ds, 2).map(len)

    async with make(SECRET).open() as it:
        await anext(it)
        state, rest = stored(await it.state_dict()), await outcomes(it)
    assert SECRET.encode() not in pickle.dumps(state)
    monkeypatch.setattr("asyncdata._base.credentials.given", {})  # As in a new process.
    assert await outcomes(make(restored_with).open(state)) == rest
    monkeypatch.setattr("asyncdata._base.credentials.given", {})
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY", raising=False)
    blank = ad.list_files(files).map(lambda f: f).shuffle(4, seed=0).interleave(lambda ds: ds, 2)
    with pytest.raises(ad.StateError, match="secret_access_key.*never stored"):
        blank.map(len).open(state)


async def test_no_secret_is_stored_from_a_closure_a_cache_or_a_url(files, tmp_path):
    signed = [f"http://127.0.0.1:9/{at}?signature={SECRET}" for at in range(5)]
    for ds in (ad.list_files(files).map(nested).shuffle(5), ad.from_items(signed).shuffle(5)):
        async with ds.open() as it:
            await anext(it)
            assert SECRET.encode() not in pickle.dumps(state := await it.state_dict())
            assert len(await outcomes(it)) == len(await outcomes(ds.open(state)))
    cached = ad.list_files(files).map(reader).cache(tmp_path).flat_map(identity)
    assert await cached.to_list() == await cached.to_list()
    assert SECRET.encode() not in next(tmp_path.iterdir()).read_bytes()


@pytest.mark.parametrize(
    "source", [ad.read_text, lambda f: ad.list_files(f).flat_map(ad.read_text)]
)
async def test_a_save_does_not_go_through_a_long_list_of_files(tmp_path, monkeypatch, source):
    for at in range(300):
        (tmp_path / str(at)).write_text("a\nb\n")
    async with source(tmp_path / "*").open() as it:
        await anext(it)
        looked_at, stat, basename = [], os.stat, os.path.basename
        monkeypatch.setattr(os, "stat", lambda path, **k: looked_at.append(path) or stat(path, **k))
        monkeypatch.setattr(os.path, "basename", lambda p: looked_at.append(p) or basename(p))
        await it.state_dict()
    assert len({path for path in looked_at if str(tmp_path) in str(path)}) < 5
