"""The `Batcher`'s `cost`, `max_cost`, `timeout` and statistics."""

import asyncio
import json
import random
import threading
import time
from itertools import pairwise

import pytest
from helpers import BoomError, Script, leftovers, now

import asyncdata as ad

virtual = pytest.mark.virtual_time


async def settled(batcher, *values):
    results = await asyncio.gather(*map(batcher.submit, values), return_exceptions=True)
    return [type(each).__name__ if isinstance(each, BaseException) else each for each in results]


async def later(seconds, batcher, x):
    await asyncio.sleep(seconds)
    return await batcher.submit(x)


class Model:
    """Notes each batch with its time."""

    def __init__(self, latency=0.0):
        self.batches, self._latency, self._start = [], latency, now()

    async def __call__(self, xs):
        self.batches.append((round(now() - self._start, 3), xs))
        await asyncio.sleep(self._latency)
        return xs


@virtual
@pytest.mark.parametrize(
    ("costs", "batches"),
    [
        ([4, 5, 3], [(0, [4, 5]), (60, [3])]),
        ([4, 6], [(0, [4, 6])]),
        ([2, 50, 0, 3], [(0, [2]), (0, [50]), (60, [0, 3])]),
        ([50], [(0, [50])]),
        ([1, 1, 1, 1, 1], [(0, [1, 1, 1, 1]), (60, [1])]),
    ],
    ids=["would_pass", "reaches", "too_large", "too_large_at_once", "max_size"],
)
async def test_a_batch_closes_at_once_before_it_would_pass_max_cost(costs, batches):
    model = Model()
    async with ad.Batcher(model, max_size=4, max_wait=60, cost=float, max_cost=10) as batcher:
        assert await settled(batcher, *costs) == costs
    assert model.batches == batches


@virtual
async def test_max_wait_counts_from_the_request_that_did_not_fit():
    model = Model()
    async with ad.Batcher(model, max_wait=10, cost=float, max_cost=10) as batcher:
        await asyncio.gather(later(0, batcher, 6), later(3, batcher, 7), later(5, batcher, 1))
    assert model.batches == [(3, [6]), (13, [7, 1])]


@virtual
async def test_a_cancelled_request_costs_nothing():
    model = Model()
    async with ad.Batcher(model, max_wait=10, cost=float, max_cost=10) as batcher:
        given_up = asyncio.wait_for(later(1, batcher, 6), 2)
        requests = (later(0, batcher, 3), given_up, later(3, batcher, 5))
        await asyncio.gather(*requests, return_exceptions=True)
    assert model.batches == [(10, [3, 5])]


@virtual
@pytest.mark.parametrize("concurrency", [1, 3])
async def test_under_load_batches_are_full_in_order_and_within_max_cost(concurrency):
    model, draws = Model(latency=1), random.Random(0)
    costs = [draws.randint(0, 12) for _ in range(300)]
    batcher = ad.Batcher(model, max_size=5, concurrency=concurrency, cost=float, max_cost=11)
    async with batcher:
        assert await settled(batcher, *costs) == costs
    batches = [batch for _, batch in model.batches]
    assert [x for batch in batches for x in batch] == costs
    assert all(len(batch) == 1 or (sum(batch) <= 11 and len(batch) <= 5) for batch in batches)
    for batch, following in pairwise(batches):
        assert len(batch) == 5 or sum(batch) == 11 or sum(batch) + following[0] > 11


@virtual
async def test_leaving_answers_those_that_did_not_fit():
    model = Model(latency=1)
    async with ad.Batcher(model, max_wait=60, cost=float, max_cost=10) as batcher:
        answers = asyncio.create_task(settled(batcher, 6, 6, 6))
        await asyncio.sleep(0.1)
    assert await answers == [6, 6, 6]
    assert model.batches == [(0, [6]), (1, [6]), (2, [6])]


async def test_an_error_of_cost_fails_only_its_caller():
    async with ad.Batcher(lambda xs: xs, cost=lambda x: x[0], max_cost=10) as batcher:
        got = await settled(batcher, (1,), (), (-1,), (None,), (float("nan"),), (2,))
        assert batcher.stats().pending == 0
    assert got == [(1,), "IndexError", "ValueError", "TypeError", "ValueError", (2,)]


@virtual
async def test_the_timeout_is_for_one_call_and_fails_that_batch():
    async def fn(xs):
        await asyncio.sleep(max(xs))
        return xs

    start = now()
    async with ad.Batcher(fn, max_size=2, timeout=5) as batcher:
        got = await settled(batcher, 4, 1, 4, 2, 3, 100, 4, 4)
    assert got == [4, 1, 4, 2, "TimeoutError", "TimeoutError", 4, 4]
    assert now() - start == pytest.approx(4 + 4 + 5 + 4, abs=0.1)


async def test_a_timeout_answers_the_callers_of_a_thread_that_goes_on():
    release = threading.Event()

    def fn(xs):
        assert xs != ["hang"] or release.wait(20)
        return xs

    async with ad.Batcher(fn, max_size=1, timeout=1) as batcher:
        assert await settled(batcher, "hang") == ["TimeoutError"]
        release.set()
        assert await batcher.submit(1) == 1
    assert not leftovers()


@pytest.mark.one_loop
async def test_a_timeout_ends_a_worker_process_and_another_takes_its_place():
    def fn(xs):
        time.sleep(xs[0])
        return xs

    async with ad.Batcher(fn, max_size=1, executor="process", timeout=1) as batcher:
        assert await settled(batcher, 60, 0) == ["TimeoutError", 0]
    assert not leftovers()


def figures(stats):
    waits = (round(stats.queue_wait_p50, 3), round(stats.queue_wait_p99, 3))
    return (stats.pending, stats.refused, *waits, stats.mean_batch_size)


@virtual
async def test_stats():
    batcher = ad.Batcher(Model(latency=1), max_size=4, max_pending=10)
    assert figures(batcher.stats()) == (0, 0, 0, 0, 0)
    async with batcher:
        assert figures(batcher.stats()) == (0, 0, 0, 0, 0)
        answers = asyncio.create_task(settled(batcher, *range(13)))
        await asyncio.sleep(0.5)
        assert figures(batcher.stats()) == (10, 3, 0, 0, 4)
        assert await answers == [*range(10), *["OverloadedError"] * 3]
    stats = batcher.stats()
    assert figures(stats) == (0, 3, 1, 2, 10 / 3)
    assert "0 pending, 3 refused; mean batch size 3.3; queue wait p50 1" in str(stats)
    assert json.loads(json.dumps(stats.to_dict()))["refused"] == 3
    assert stats.stages[-1].concurrency == 1


@virtual
async def test_stats_count_failed_batches_and_no_cancelled_request():
    async def fn(xs):
        raise BoomError

    async with ad.Batcher(fn, max_wait=10) as batcher:
        given_up = asyncio.wait_for(batcher.submit(0), 2)
        await asyncio.gather(settled(batcher, 1, 2), given_up, return_exceptions=True)
        assert figures(batcher.stats()) == (0, 0, 10, 10, 2)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"cost": len}, ValueError, "cost and max_cost go together"),
        ({"max_cost": 5}, ValueError, "cost and max_cost go together"),
        ({"cost": 5, "max_cost": 5}, TypeError, "cost"),
        ({"cost": Script.__call__, "max_cost": 5}, TypeError, "cost .* async"),
        ({"cost": len, "max_cost": 0}, ValueError, "max_cost must be positive"),
        ({"timeout": 0}, ValueError, "timeout must be positive"),
        ({"timeout": 1, "executor": "inline"}, ValueError, "timeout cannot be used"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message):
        ad.Batcher(list, **arguments)
