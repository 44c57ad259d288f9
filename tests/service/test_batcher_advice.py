"""Each piece of the `Batcher`'s advice is given where it fits, and helps when it is followed."""

import asyncio
from typing import NamedTuple

import pytest
from helpers import now

import asyncdata as ad

pytestmark = pytest.mark.virtual_time


class Load(NamedTuple):
    early_advice: str  # Half a second after the first request.
    advice: str
    refused: int
    mean_wait: float  # For an answer.


async def model(xs):
    return await asyncio.sleep(1, xs)


async def load(count, gap, **arguments):
    """Sends `count` requests, `gap` seconds apart, to a function that takes a second."""
    waits = []

    async def request(x):
        await asyncio.sleep(x * gap)
        start = now()
        assert await batcher.submit(x) == x
        waits.append(now() - start)

    async with ad.Batcher(model, **arguments) as batcher:
        requests = asyncio.gather(*map(request, range(count)), return_exceptions=True)
        await asyncio.sleep(0.5)
        early = batcher.stats().advice
        errors = list(filter(None, await requests))
        stats = batcher.stats()
    assert list(map(type, errors)) == [ad.OverloadedError] * stats.refused
    return Load(early, stats.advice, stats.refused, sum(waits) / len(waits))


async def test_one_that_keeps_up_gains_nothing_from_more():
    before, after = await load(10, 5), await load(10, 5, max_size=64, concurrency=4)
    assert before.advice == "the batcher keeps up with its callers"
    assert after.mean_wait == pytest.approx(before.mean_wait)


@pytest.mark.parametrize("change", [{"max_pending": 40}, {"concurrency": 4}])
async def test_refusals_end(change):
    given = {"max_size": 1, "max_pending": 5}
    before = await load(40, 0.3, **given)
    assert before.advice.endswith(f"{before.refused} so far: raise max_pending or concurrency")
    assert (await load(40, 0.3, **given | change)).refused == 0 < before.refused


@pytest.mark.parametrize("change", [{"max_size": 8}, {"concurrency": 4}])
async def test_a_backlog_and_full_batches_are_served_sooner(change):
    before = await load(40, 0, max_size=2)
    assert before.early_advice == "40 requests wait: raise max_size or concurrency"
    assert before.advice.endswith("is rarely free: raise max_size or concurrency")
    assert (await load(40, 0, **{"max_size": 2} | change)).mean_wait < 0.5 * before.mean_wait


@pytest.mark.parametrize("change", [{"max_cost": 8}, {"concurrency": 4}])
async def test_max_cost_is_named_where_it_closes_the_batches(change):
    given = {"max_size": 8, "cost": lambda _: 1, "max_cost": 2}
    before = await load(40, 0, **given)
    assert before.early_advice == "40 requests wait: raise max_cost or concurrency"
    assert before.advice.endswith("is rarely free: raise max_cost or concurrency")
    assert (await load(40, 0, **given | change)).mean_wait < 0.5 * before.mean_wait
    assert (await load(40, 0, **given | {"max_size": 64})).mean_wait == pytest.approx(
        before.mean_wait
    )


async def test_only_concurrency_is_named_where_no_batch_is_full():
    before = await load(40, 0.3)
    assert before.advice.endswith("is rarely free: raise concurrency")
    assert (await load(40, 0.3, concurrency=4)).mean_wait < 0.8 * before.mean_wait
    assert (await load(40, 0.3, max_size=64)).mean_wait == pytest.approx(before.mean_wait)


async def test_an_old_refusal_no_longer_decides_the_advice():
    async with ad.Batcher(model, max_pending=1) as batcher:
        for _ in range(2):
            await asyncio.gather(batcher.submit(0), batcher.submit(1), return_exceptions=True)
            assert "refused" in batcher.stats().advice
            await asyncio.sleep(30)
            assert batcher.stats().advice == "the batcher keeps up with its callers"
    assert batcher.stats().refused == 2
