"""The tuner and the report, for a stage with a `RateLimit`."""

import asyncio
import threading

import pytest
from helpers import StatusError, now, stage_named, take
from limited_server import Service

import asyncdata as ad

virtual = pytest.mark.virtual_time


class Server:
    def __init__(self, latency, slots=10**6):
        self.latency, self._slots = latency, asyncio.Semaphore(slots)

    async def call(self, x):
        async with self._slots:
            await asyncio.sleep(self.latency)
        return x


def limited(fn, per_second, concurrency=ad.AUTOTUNE, **options):
    ds = ad.range(10**9).map(fn, concurrency=concurrency, limit=ad.RateLimit(per_second, per=1))
    return ds.with_options(ad.Options(optimization=ad.OptimizationOptions(**options)))


async def rate(it, seconds):
    start, count = now(), 0
    while now() < start + seconds:
        await anext(it)
        count += 1
    return count / (now() - start)


@virtual
@pytest.mark.parametrize("buffers", [False, True], ids=["hill_climbing", "gradient_descent"])
async def test_it_keeps_enough_calls_for_the_limit_and_not_many_more(buffers):
    server = Server(0.2)
    async with limited(server.call, 50, autotune_buffers=buffers).open() as it:
        for server.latency, settling in ((0.2, 20), (2, 25), (0.2, 30)):
            await rate(it, settling)
            assert await rate(it, 10) > 48
            in_flight = 50 * server.latency
            assert in_flight < stage_named(it, "map").concurrency <= 7 * in_flight


@virtual
async def test_slow_calls_use_the_limit_from_the_start():
    start = now()
    async with limited(Server(3).call, 50).open() as it:
        await take(it, 500)
    assert now() - start < 3 + 500 / 50 + 0.2


async def test_threads_use_the_limit_from_the_start():
    together = threading.Barrier(30, timeout=20)
    options = ad.Options(optimization=ad.OptimizationOptions(autotune=False))
    ds = ad.range(30).map(
        lambda _: together.wait(), concurrency=ad.AUTOTUNE, limit=ad.RateLimit(1000, per=1)
    )
    assert sorted(await ds.with_options(options).to_list()) == list(range(30))


@virtual
async def test_it_backs_off_from_a_server_that_is_slower_than_the_limit():
    async with limited(Server(0.1, slots=8).call, 1000).open() as it:
        await rate(it, 60)
        assert await rate(it, 5) > 72
        assert stage_named(it, "map").concurrency <= 24
        assert "rate limit" not in it.stats().advice


@virtual
@pytest.mark.parametrize("concurrency", [None, 16, ad.AUTOTUNE])
async def test_the_report_names_the_limit(concurrency):
    ds = limited(Server(0.01).call, 10, concurrency).map(Server(0.03).call, name="after")
    async with ds.open() as it:
        await rate(it, 10)
    assert it.stats().bottleneck.name == "map(call)"
    assert it.stats().advice.startswith("map(call) is held to its rate limit: raise that")


@virtual
async def test_the_report_names_the_concurrency_if_that_binds_first():
    async with limited(Server(1).call, 100, 4).open() as it:
        await rate(it, 20)
    assert "is held to concurrency=4" in it.stats().advice


@virtual
async def test_the_report_does_not_blame_the_limit_for_a_slow_consumer_or_stage():
    async with limited(Server(0.01).call, 10, 4).open() as it:
        for _ in range(50):
            await anext(it)
            await asyncio.sleep(1)
    assert it.stats().bottleneck is None
    async with limited(Server(0.01).call, 10, 4).map(Server(1).call, name="after").open() as it:
        await rate(it, 50)
    assert it.stats().bottleneck.name == "after"


@virtual
async def test_the_report_tells_of_429s():
    service = Service(calls=10, per=1)

    async def call(x):
        if service.admit(1, now()) is not None:
            raise StatusError
        return x

    async with limited(call, 30).open() as it:
        await rate(it, 20)
    assert it.stats().advice.startswith("map(call) is held back by 429s")
    assert stage_named(it, "map").retries == service.refused
