import asyncio
import collections
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import fail_on, outcomes, resumed, take

import asyncdata as ad

Point = collections.namedtuple("Point", "x y")


@pytest.fixture(params=["memory", "disk"])
def path(request, tmp_path):
    return tmp_path / "cache" if request.param == "disk" else None


def logged(calls, count=10):
    def note(x):
        calls.append(x)
        return x

    return ad.range(count).map(note)


async def test_only_a_complete_pass_is_kept(path):
    calls = []
    ds = logged(calls).cache(path).with_options(ad.Options(max_read_ahead=1))
    async with ds.open() as it:
        assert await take(it, 3) == [0, 1, 2]
    assert await ds.to_list() == await ds.to_list() == list(range(10))
    assert len(calls) == 13
    assert path is None or len(os.listdir(path)) == 1


async def test_a_pass_with_an_error_is_not_kept(path):
    attempts = []

    def flaky(x):
        attempts.append(x)
        return x // (len(attempts) != 2)

    ds = ad.range(3).map(flaky).cache(path)
    assert await outcomes(ds) == [0, "ZeroDivisionError", 2]
    assert await outcomes(ds) == [0, 1, 2]


def test_a_later_stage_cannot_change_what_is_cached(path):
    def double(row):
        row["x"] *= 2
        return int(row.pop("x")[0])

    ds = ad.range(3).map(lambda x: collections.OrderedDict(x=np.array([x]))).cache(path).map(double)
    assert list(ds.repeat(3)) == [0, 2, 4] * 3


async def test_resuming_while_it_fills_and_while_it_replays(path):
    def make():
        return ad.range(20).shuffle(5, seed=1).cache(path).repeat(3)

    got = await resumed(make, [5, 10, 10, 20])
    assert got == await make().to_list() == got[:20] * 3


async def test_resuming_after_the_cache_has_gone(tmp_path):
    def make(seed):
        return ad.range(20).shuffle(5, seed=seed).cache(tmp_path)

    for seed in (1, None):
        order = await make(seed).to_list()
        async with make(seed).open() as it:
            await take(it, 5)
            state = await it.state_dict()
        assert await outcomes(make(seed).open(state)) == order[5:]
        for file in tmp_path.iterdir():
            file.unlink()
        got = await outcomes(make(seed).open(state))
        assert got == (order[5:] if seed else [*order[5 : 4 + len(got)], "StateError"])


def test_values_come_back_as_they_were_and_without_pickle(tmp_path, monkeypatch):
    values = [
        None, True, 2**70, float("inf"), "é\ud800", b"\0", bytearray(b"a"), 1j, [], (1, [2, (3,)]),
        {"dict": 1, 2: {(3, 4): {5}}}, frozenset("a"), np.float32(1.5), np.str_("a"),
        np.arange(6, dtype=">i2").reshape(2, 3).T, np.zeros((0, 2)), np.array(3), np.array(["ab"]),
        np.array([(1, 2.0)], [("a", "i1"), ("b", "f8")]), np.datetime64("2020-01-01"),
    ]  # fmt: skip
    ds = ad.from_items(values).cache(tmp_path)
    list(ds)
    monkeypatch.setattr("pickle.loads", None)
    for got, value in zip(ds, values, strict=True):
        assert type(got) is type(value)
        assert repr(got) == repr(value)
        assert not isinstance(got, np.ndarray) or got.flags.writeable


def test_other_objects_are_pickled(tmp_path):
    ds = ad.range(2).map(lambda x: Point(x, [range(x)])).cache(tmp_path)
    assert list(ds) == list(ds) == [Point(0, [range(0)]), Point(1, [range(1)])]


class Scaled:
    def __init__(self, factor):
        self.factor = factor
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return x * self.factor


def test_a_changed_pipeline_is_not_served_stale_data(tmp_path):
    def times(k):
        return lambda x: x * k

    def looked_up(table):
        return lambda x: table[x]

    def through(helper):
        return lambda x: helper(x)

    for fn in (
        lambda x: x + 2, lambda x: x - 2, lambda x: x - 3, lambda x, k=4: x * k, lambda x, k=5: x * k,
        times(2), times(3), looked_up([7, 8, 9]), looked_up([7, 8, 0]), looked_up(np.arange(3)),
        looked_up(np.ones(3)), through(times(6)), through(times(7)), Scaled(8), Scaled(9), np.sin,
        np.cos, (2).__add__, (3).__add__, {0: 1}.get, {0: 2}.get,
    ):  # fmt: skip
        assert list(ad.range(3).map(fn).cache(tmp_path)) == list(map(fn, range(3)))
    for items in ([1, {"a": 2}], [1, {"a": 3}]):
        assert list(ad.from_items(items).cache(tmp_path)) == items


def test_a_function_that_counts_its_calls_still_finds_its_cache(tmp_path):
    scaled, totals, count = Scaled(2), {"calls": 0}, 0

    def counted(x):
        nonlocal count
        count += 1
        totals["calls"] += 1
        return scaled(x)

    for concurrency in (None, 1):
        assert list(ad.range(3).map(counted, concurrency=concurrency).cache(tmp_path)) == [0, 2, 4]
    assert count == 3


async def test_a_rewritten_source_file_starts_a_new_cache(tmp_path):
    for records in ([b"a"], [b"a", b"b"]):
        [file] = await ad.write_tfrecord(ad.from_items(records), tmp_path / "data")
        for ds in (ad.read_tfrecord(file), ad.list_files(file).flat_map(ad.read_tfrecord)):
            assert await ds.cache(tmp_path / "cache").to_list() == records


async def test_writers_and_readers_at_once(tmp_path):
    runs = [ad.range(5000).map(str).cache(tmp_path).repeat(2).to_list() for _ in range(6)]
    assert await asyncio.gather(*runs) == [[*map(str, range(5000))] * 2] * 6
    assert len(os.listdir(tmp_path)) == 1


WRITER = """
import sys
import asyncdata as ad

WORDS = {"a", "b", "c"}

def pad(x):
    print(end=".", file=sys.stderr)
    return bytes(100_000), x, "a" in WORDS

for _, x, _ in ad.range(10).map(pad).cache(sys.argv[1]).with_options(ad.Options(max_read_ahead=1)):
    print(x, flush=True)
    if x == 5:
        input()
"""


def test_a_killed_writer_leaves_nothing_in_the_way_and_other_processes_find_the_cache(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        for _ in range(6):
            writer.stdout.readline()
        writer.kill()
    for calls in (10, 0):
        done = subprocess.run(command, input="\n", capture_output=True, text=True, check=True)
        assert done.stdout.split() == list("0123456789")
        assert done.stderr == "." * calls
        assert [file.suffix for file in tmp_path.iterdir()] == [".cache"]


@pytest.mark.parametrize("at", [10, -40, -1, None])
async def test_a_damaged_cache_is_an_error_once(tmp_path, at):
    ds = ad.range(100).map(fail_on()).cache(tmp_path)
    await ds.to_list()
    [file] = tmp_path.iterdir()
    data = bytearray(file.read_bytes())
    if at is None:
        del data[50:]
    else:
        data[at] ^= 1
    file.write_bytes(data)
    with pytest.raises(ad.DataLossError, match=file.name):
        await ds.to_list()
    assert await ds.to_list() == list(range(100))


class Rows:
    _scale = 1

    def __init__(self, rows):
        self.rows = list(rows)

    def add(self, row):
        self.rows.append(row)
        return row + self.rows[0]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] * self._scale


def test_data_that_could_be_changed_still_counts(tmp_path, monkeypatch):
    def adding(rows):
        return ad.range(1).map(lambda x: rows.add(x))

    for start in (1, 7):
        assert list(ad.from_source(Rows([start])).cache(tmp_path)) == [start]
        assert list(adding(Rows([start])).cache(tmp_path)) == [start]
        assert list(ad.from_iterable(x for x in [start]).cache(tmp_path)) == [start]
        assert list(ad.from_iterable(iter([start])).cache(tmp_path)) == [start]
    monkeypatch.setattr(Rows, "_scale", 2)
    assert list(ad.from_source(Rows([7])).cache(tmp_path)) == [14]
    with pytest.raises(ValueError, match="function that returns it"):
        list(ad.from_iterable(itertools.chain([1])).cache(tmp_path))


async def test_resuming_after_an_error_that_came_first(path):
    assert await resumed(lambda: ad.range(2).map(fail_on(0)).cache(path), [1]) == ["BoomError", 1]


def test_contents_do_not_depend_on_the_rank_that_wrote_them(tmp_path):
    def draws(rank):
        inner = ad.range(2).random_map(lambda _, rng: rng.random(), seed=0)
        return list(
            ad.range(2).shard(2, rank).flat_map(lambda _: inner.cache(tmp_path / str(rank)))
        )

    assert draws(0) == draws(1)


def test_an_object_keeps_its_identity_in_memory_until_it_is_changed():
    label = type("Label", (), {})()
    label.count = 0
    ds = ad.from_items([{"label": label}]).cache().map(lambda row: row["label"])
    assert list(ds.repeat(3)) == [label] * 3
    label.count += 1
    assert [each.count for each in ds] == [0]
