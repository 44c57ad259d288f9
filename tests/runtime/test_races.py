"""Hand-offs between threads, repeated often enough to go wrong where there is no GIL."""

import sys
import threading

import numpy as np
import pytest
from helpers import BoomError, outcomes, stage_named

import asyncdata as ad
from asyncdata._runtime.buffer import Buffer
from asyncdata._runtime.meter import Meter

pytestmark = pytest.mark.one_loop
COUNT = 30_000


@pytest.fixture(autouse=True)
def frequent_switches():
    """Where there is a GIL, this comes closest to having none."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


async def test_threads_may_give_results_of_different_types():
    results = [1, b"two", None, np.zeros(3), [4], 5.0]
    ds = ad.range(COUNT).map(lambda x: results[x % 6], concurrency=4, executor="thread")
    assert [id(x) async for x in ds] == list(map(id, results)) * (COUNT // 6)


async def test_threads_lose_no_count_of_calls_or_bytes():
    ds = ad.range(COUNT).map(lambda _: b"x" * 100, concurrency=4, executor="thread")
    async with ds.open() as it:
        await anext(it)
        place = it._session.run.place
        [stage] = place.holders
        assert len([x async for x in it]) == COUNT - 1
    assert place.meter.made == place.meter.timed == sum(place.meter.histogram) == COUNT
    assert stage._queue.bytes_made == stage._bytes_taken


@pytest.mark.parametrize("fused", [False, True])
async def test_threads_lose_no_count_of_errors(fused):
    def fail(x):
        raise BoomError

    ds = ad.range(COUNT // 3).map(fail, concurrency=4, executor="thread", pure=True)
    ds = ds.map(abs, concurrency=4, executor="thread", pure=True) if fused else ds
    fusion = ad.Options(optimization=ad.OptimizationOptions(map_fusion=fused))
    async with ds.with_options(fusion).open() as it:
        await outcomes(it)
    assert stage_named(it, "map(fail)").errors == COUNT // 3


def test_a_consumer_knows_how_much_it_has_taken_while_another_thread_adds_more():
    """A state is saved as that count, so one too high would lose elements."""
    buffer, stop = Buffer(Meter()), threading.Event()

    def produce():
        while not stop.is_set():
            if len(buffer.items) < 100_000:
                buffer.put([1, 2, 3])

    (producer := threading.Thread(target=produce)).start()
    try:
        taken = 0
        while taken < 5 * COUNT:
            if buffer.items:
                taken += len(buffer.take(1))
            assert buffer.taken() == taken
    finally:
        stop.set()
        producer.join()
