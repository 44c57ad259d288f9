"""Saving and restoring `distribute`. Run by test_ray.py, in a process of its own, on a real Ray."""

import asyncio
import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from collections import Counter

import cloudpickle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import outcomes, take
from ray_on_loopback import loopback_only

import asyncdata as ad

pytestmark = [pytest.mark.one_loop, pytest.mark.timeout(300)]

ROWS = 2400


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with loopback_only():
        import ray

        cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import it.
        ray.init(num_cpus=2, object_store_memory=200_000_000, include_dashboard=False)
        try:
            yield
        finally:
            ray.shutdown()


@pytest.fixture
def prompts(tmp_path):
    (folder := tmp_path / "prompts").mkdir()
    for number, start in enumerate(range(0, ROWS, 200)):
        rows = pa.table({"id": range(start, start + 200)})
        pq.write_table(rows, folder / f"{number:02}.parquet", row_group_size=64)
    return folder


def answers(prompts):
    async def ask(row):
        await asyncio.sleep(0.002 + row["id"] * 7919 % 13 / 500)
        return row["id"], os.getpid()

    return ad.read_parquet(prompts).map(ask, concurrency=8, deterministic=False)


def slowly(ds, **options):
    def wait(x):
        time.sleep(0.001)
        return x

    return ds.map(wait, **options)


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


async def in_runs(make, workers, each, sharding="dynamic", drain=False):
    """What each run gave, and the states between them. Each builds its dataset anew."""
    runs, states = [], [None]
    for count in workers[:-1]:
        async with ad.distribute(make(), count, sharding=sharding).open(states[-1]) as it:
            runs.append(await take(it, each))
            states.append(pickle.loads(pickle.dumps(await it.state_dict(drain))))
    async with ad.distribute(make(), workers[-1], sharding=sharding).open(states[-1]) as it:
        runs.append(await outcomes(it))
    return runs, states[1:]


def joined(runs):
    return sorted(x for run in runs for x in run)


@pytest.mark.parametrize("drain", [False, True])
@pytest.mark.parametrize("sharding", ["dynamic", "static"])
async def test_unordered_calls_arrive_once_on_any_number_of_workers(prompts, sharding, drain):
    runs, states = await in_runs(lambda: answers(prompts), [2, 2, 3, 1], 300, sharding, drain)
    assert [x for x, _ in joined(runs)] == list(range(ROWS))
    assert max(len(state["payload"]) for state in states) < 50_000


async def test_added_workers_get_work(tmp_path):
    def make(workers):
        def wait_for_all(x):
            (tmp_path / f"{workers}-{os.getpid()}").touch()
            while len(list(tmp_path.glob(f"{workers}-*"))) < workers:
                time.sleep(0.01)
            return x

        return ad.distribute(slowly(ad.range(3000)).map(wait_for_all), workers)

    async with make(1).open() as it:
        head, state = await take(it, 10), await it.state_dict()
    assert sorted(head + await outcomes(make(3).open(state))) == list(range(3000))


@pytest.mark.parametrize(("workers", "copies"), [([2, 1], 2), ([1, 1, 2], 2)])
async def test_without_sharding_every_copy_that_has_begun_is_finished(workers, copies):
    runs, _ = await in_runs(lambda: slowly(ad.range(600)), workers, 100, "off")
    assert Counter(joined(runs)) == dict.fromkeys(range(600), copies)


PLANS = {
    "unseeded": (lambda: slowly(ad.range(2000).global_shuffle()), 1),
    "pure": (lambda: slowly(ad.range(2000).shuffle(50), pure=True).shuffle(30), 1),
    "stream": (lambda: slowly(ad.from_iterable(range(2000))), 1),
    "passes": (lambda: slowly(ad.range(2000), pure=True).shuffle(100).repeat(2), 2),
    "cache": (lambda: slowly(ad.range(2000)).cache().repeat(2), 2),
    "batches": (lambda: slowly(ad.range(2000)).batch(7).map(list).unbatch().map(int), 1),
    "inner": (
        lambda: ad.range(20).interleave(lambda at: slowly(ad.range(at * 100, at * 100 + 100)), 2),
        1,
    ),
}


@pytest.mark.parametrize("name", PLANS)
async def test_other_plans(name):
    make, copies = PLANS[name]
    runs, _ = await in_runs(make, [2, 3, 1], 600 * copies)
    assert Counter(joined(runs)) == dict.fromkeys(range(2000), copies)


async def test_a_pure_plan_saves_positions():
    def make():
        return ad.range(3000).map(lambda x: (x, bytes(10_000)), pure=True)

    runs, states = await in_runs(make, [2, 1, 2], 700)
    assert [x for x, _ in joined(runs)] == list(range(3000))
    assert max(len(state["payload"]) for state in states) < 50_000


def with_large_state():
    def pad(x):
        time.sleep(0.001)
        return x, os.getpid(), os.urandom(20_000)

    ds = ad.range(2000).map(pad, concurrency=2, deterministic=False).shuffle(100)
    return ds.map(lambda row: row[:2])


async def test_a_large_state_is_fetched_for_the_save():
    runs, _ = await in_runs(with_large_state, [2, 1], 500)
    assert [x for x, _ in joined(runs)] == list(range(2000))


async def test_shards_take_turns_on_fewer_workers(monkeypatch):
    monkeypatch.setattr("asyncdata._service.ray.driver._TURN", 0.2)
    ds = slowly(ad.range(10**9))
    async with ad.distribute(ds, 2, sharding="static").open() as it:
        seen, state = await take(it, 10), await it.state_dict()
    async with ad.distribute(ds, 1, sharding="static").open(state) as it:
        while min(sum(x % 2 == rest for x in seen) for rest in (0, 1)) < 1500:
            seen += await take(it, 100)
    for rest in (0, 1):
        shard = [x for x in seen if x % 2 == rest]
        assert shard == list(range(rest, 2 * len(shard), 2))


async def test_killed_workers_and_saves_lose_nothing_of_unordered_calls(prompts):
    seen, state = [], None
    for workers in (2, 3):
        async with ad.distribute(answers(prompts), workers).open(state) as it:
            for drain in (True, False):
                seen += await take(it, 300)
                kill(seen[-1][1])
                state = await it.state_dict(drain)
    seen += await outcomes(ad.distribute(answers(prompts), 1).open(state))
    assert sorted(x for x, _ in seen) == list(range(ROWS))


async def test_errors_arrive_once_with_their_inputs():
    failed = []

    def make():
        return slowly(ad.range(1000)).map(lambda x: x + 0 // (x % 9))

    seen, state = [], None
    for workers, count in ((2, 300), (1, 300), (3, 288)):
        ds = ad.distribute(make(), workers).ignore_errors(on_error=lambda _, x: failed.append(x))
        async with ds.open(state) as it:
            seen += await take(it, count) if workers < 3 else await outcomes(it)
            state = await it.state_dict()
    assert sorted(failed) == list(range(0, 1000, 9))
    assert sorted(seen + failed) == list(range(1000))


async def test_a_worker_that_cannot_be_saved_says_why():
    def make(x):
        return x, threading.Lock()

    ds = slowly(ad.range(10**6)).map(make).shuffle(10).map(lambda pair: pair[0])
    async with ad.distribute(ds, 1).open() as it:
        await take(it, 10)
        with pytest.raises(ad.StateError, match="in a worker: cannot pickle what the pipeline"):
            await it.state_dict()
        assert len(await take(it, 500)) == 500
