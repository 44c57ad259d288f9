import asyncio
import copy
import json
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from helpers import Gauge, identity, outcomes, plain, resumed, stored, take, until

import asyncdata as ad


async def state_after(ds, count, **arguments):
    async with ds.open(**arguments) as it:
        await outcomes(it, count)
        return stored(await it.state_dict())


async def rest(ds, state):
    async with ds.open(state) as it:
        return await outcomes(it)


async def test_a_state_follows_what_was_delivered_and_not_what_was_read():
    release = asyncio.Event()

    async def rollout(x):
        if x == 0:
            await release.wait()
        return x

    ds = ad.range(10).map(rollout, concurrency=4, deterministic=False)
    async with ds.open() as it:
        first = await take(it, 3)
        state = await it.state_dict(drain=False)
    release.set()
    assert 0 not in first
    assert sorted(first + await rest(ds, state)) == list(range(10))


@pytest.mark.parametrize("background", [False, True])
async def test_draining_waits_for_calls_and_none_is_made_twice(background):
    calls, running = [], Gauge()

    async def fetch(x):
        with running():
            calls.append(x)
            await asyncio.sleep(0.002 * (x % 3))
        return x

    ds = ad.range(60).map(fetch, concurrency=8, deterministic=False)
    ds = ds.background() if background else ds
    async with ds.open() as it:
        first = await take(it, 5)
        state = await it.state_dict()
        made = len(calls)
    del calls[made:]
    assert sorted(first + await rest(ds, state)) == sorted(calls) == list(range(60))


async def test_a_cancelled_save_leaves_the_pipeline_running():
    release = asyncio.Event()

    async def wait(x):
        if x:
            await release.wait()
        return x

    async with ad.range(9).map(wait, concurrency=2, deterministic=False).open() as it:
        assert await anext(it) == 0
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(it.state_dict(), 0.01)
        release.set()
        assert sorted(await outcomes(it)) == list(range(1, 9))


async def test_a_save_does_not_wait_for_a_quiet_generator():
    async def quiet():
        yield 0
        await asyncio.Event().wait()

    async with ad.from_iterable(quiet).background().open() as it:
        await anext(it)
        assert (await it.state_dict())["epoch"] == 0


@pytest.mark.parametrize("count", [7, 10, 11])
@pytest.mark.parametrize("kind", ["shuffle", "global_shuffle"])
async def test_later_epochs_keep_their_own_order(kind, count):
    def make():
        return getattr(ad.range(10), kind)(*[8] * (kind == "shuffle"), seed=3)

    unbroken = make()
    epochs = [await outcomes(unbroken) for _ in range(4)]
    assert len(set(map(tuple, epochs))) == 4
    ds = make()
    assert await rest(ds, await state_after(make(), count, epoch=1)) == epochs[1][count:]
    assert [await outcomes(ds), await outcomes(ds)] == epochs[2:]


async def test_stages_with_no_seed_go_on_with_the_one_that_they_drew():
    def make():
        ds = (
            ad.range(30).global_shuffle().shuffle(5).sample(0.9).random_map(lambda x, r: r.random())
        )
        inner = ad.range(4).flat_map(lambda _: ad.range(5).global_shuffle().shuffle(2))
        return ad.mix([ds, inner]).repeat(2)

    async with make().open() as it:
        await take(it, 9)
        state = await it.state_dict()
        assert await outcomes(it) == await rest(make(), state)


async def test_further_reads_leave_a_state_as_it_was():
    ds = ad.range(20).map(lambda x: np.array([x])).shuffle(8, seed=0)
    async with ds.open() as it:
        await anext(it)
        state = await it.state_dict()
        before, expected = copy.deepcopy(state), []
        async for array in it:
            expected.append(plain(array))
            array += 100
    assert state == before
    assert await rest(ds, state) == await rest(ds, state) == expected


async def test_how_it_runs_may_differ_on_restore():
    def make(concurrency, executor, buffer):
        ds = ad.range(9).interleave(range, 3, concurrency=concurrency)
        return ds.map(str, concurrency=concurrency, executor=executor).prefetch(buffer)

    forms = [make(None, "inline", 0), make(3, "thread", 5), make(ad.AUTOTUNE, "auto", 1)]
    expected = await forms[0].to_list()
    for saving in forms:
        for restoring in forms:
            assert await rest(restoring, await state_after(saving, 11)) == expected[11:]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (ad.range(11).map(str).batch(2), "range.0, 11"),
        (ad.range(10).map(repr).batch(2), "map.str.*map.repr"),
        (ad.range(10).map(str).batch(3), "batch.2.*batch.3"),
        (ad.range(10).map(str), "batch.*nothing"),
        (ad.from_items(range(10)).map(str).batch(2), "from_items"),
    ],
)
async def test_a_state_from_another_pipeline_is_refused_with_the_difference(other, words):
    state = await state_after(ad.range(10).map(str).batch(2), 1)
    with pytest.raises(ad.StateError, match=words):
        other.open(state)


async def test_another_inner_dataset_is_refused():
    def make(step):
        return ad.range(3).flat_map(lambda _: ad.range(0, 90, step)).ignore_errors()

    assert "StateError" in await rest(make(2), await state_after(make(1), 3))


async def test_a_damaged_or_newer_state_is_refused():
    ds = ad.range(10).shuffle(3, seed=0)
    state = await state_after(ds, 1)
    damaged = [{**state, key: value} for key in state for value in (None, 7, b"x", "x", [])]
    damaged += [{k: v for k, v in state.items() if k != key} for key in state]
    for each in [*damaged, {}, "state", 3, [], [3]]:
        with pytest.raises(ad.StateError):
            ds.open(each)
    with pytest.raises(ad.StateError, match="version 3.*upgrade"):
        ds.open({**state, "version": 3})
    with pytest.raises(ad.StateError, match="epoch 0"):
        ds.open(state, epoch=1)


async def test_what_cannot_be_saved_is_named_and_iteration_goes_on():
    for ds, words in (
        (ad.from_iterable(iter(range(5))), "from_iterable"),
        (ad.range(5).map(lambda _: threading.Lock()).shuffle(5), "lock"),
    ):
        async with ds.open() as it:
            await anext(it)
            with pytest.raises(ad.StateError, match=words):
                await it.state_dict()
            assert len(await outcomes(it)) == 4


async def test_an_error_that_was_read_ahead_is_restored_with_its_type():
    class OddError(Exception):
        def __init__(self, a, b, c):
            super().__init__(f"{a} {b} {c}")

    def check(x):
        if x == 3:
            raise OddError(1, 2, 3)
        return x

    ds = ad.range(5).filter(bool).map(check).prefetch(4)
    async with ds.open() as it:
        await anext(it)
        await until(lambda: it.stats().stages[2].errors)
        state = await it.state_dict()
    async with ds.open(state) as it:
        await anext(it)
        with pytest.raises(OddError, match="1 2 3\nin stage map"):
            await anext(it)


class Counter:
    def __init__(self):
        self.at = self.steps = 0

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]

    def step(self, end):
        if self.at == 50:
            raise end
        self.at += 1
        self.steps += 1
        return self.at


class SyncCounter(Counter):
    def __iter__(self):
        return self

    def __next__(self):
        return self.step(StopIteration)


class AsyncCounter(Counter):
    def __aiter__(self):
        return self

    async def __anext__(self):
        return await identity(self.step(StopAsyncIteration))


@pytest.mark.parametrize("kind", [SyncCounter, AsyncCounter])
async def test_a_source_with_a_state_of_its_own_seeks(kind):
    sources = []

    def make():
        sources.append(kind())
        return ad.from_iterable(sources[-1]).prefetch(3)

    assert await resumed(make, [0, 20, 0, 10]) == list(range(1, 51))
    assert sources[-1].steps <= 20


async def test_a_generator_is_skipped_without_running_later_stages_again():
    calls = []
    ds = ad.from_iterable(lambda: (x for x in range(50))).map(lambda x: calls.append(x) or x)
    state = await state_after(ds, 30)
    calls.clear()
    assert await rest(ds, state) == list(range(30, 50))
    assert min(calls, default=30) >= 30


async def test_files_resume_in_the_middle(tmp_path):
    records = [b"%d" % i * 500 for i in range(3000)]
    paths = await ad.write_tfrecord(ad.from_items(records), tmp_path / "t", num_shards=3)

    def make():
        return ad.list_files(paths).interleave(ad.read_tfrecord, 2, concurrency=2)

    assert await resumed(make, [1, 700, 1400]) == await make().to_list()


def test_the_sync_iterator_saves_and_loads():
    ds = ad.range(30).map(identity, concurrency=3).shuffle(5, seed=0).background()
    with ds.open_sync() as it:
        first = [next(it) for _ in range(7)]
        state = it.state_dict()
        others = list(it)
        assert sorted(first + others) == list(range(30))
        it.load_state_dict(state)
        with pytest.raises(ad.StateError):
            it.load_state_dict({})
        assert list(it) == others
    assert list(ds.open_sync(state)) == others


async def test_a_closed_iterator_has_no_state():
    async with ad.range(9).shuffle(3).open() as it:
        await anext(it)
    with pytest.raises(ad.StateError, match="closed"):
        await it.state_dict()


TRAINER = """
import asyncio, json, os, pickle, sys
import asyncdata as ad

async def fetch(x):
    await asyncio.sleep(x % 3 / 1000)
    return x

files = ad.range(20).interleave(lambda i: range(20 * i, 20 * i + 20), 3, concurrency=2)
ds = files.shuffle(30).map(fetch, concurrency=8, deterministic=False).batch(4).background()
path = sys.argv[1]
seen, state = pickle.load(open(path, "rb")) if os.path.exists(path) else ([], None)
with ds.open_sync(state) as it:
    for batch in it:
        seen += batch.tolist()
        with open(path + ".new", "wb") as file:
            pickle.dump((seen, it.state_dict(drain=False)), file)
        os.replace(path + ".new", path)
        print(json.dumps(seen), flush=True)
        if len(seen) == int(sys.argv[2]):
            input()
"""


def test_a_killed_process_resumes_with_nothing_lost_or_repeated(tmp_path):
    command = [sys.executable, "-c", TRAINER, tmp_path / "checkpoint"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "200"], **pipes) as trainer:
        for _ in range(20):
            trainer.stdout.readline()
        trainer.kill()
    assert trainer.returncode == -signal.SIGKILL
    assert 80 <= len(pickle.loads((tmp_path / "checkpoint").read_bytes())[0]) <= 200
    last = subprocess.check_output([*command, "0"]).splitlines()[-1]
    assert sorted(json.loads(last)) == list(range(400))


class CountsEpochs(Counter):
    def __iter__(self):
        while True:
            self.at += 1
            if self.at % 4 == 0:
                return
            yield self.at


class ResumesOnce(Counter):
    start = 0

    def load_state_dict(self, state):
        self.start = self.at = state["at"]

    def __iter__(self):
        start, self.start = self.start, 0
        for self.at in range(start + 1, 4):
            yield self.at


@pytest.mark.parametrize("kind", [CountsEpochs, ResumesOnce])
@pytest.mark.parametrize("count", range(1, 7))
async def test_a_sources_own_state_lasts_from_pass_to_pass(kind, count):
    def make():
        return ad.from_iterable(kind()).shuffle(2, seed=0).repeat(3).prefetch(2)

    assert await resumed(make, [count]) == await outcomes(make())
