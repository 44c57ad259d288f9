import asyncio
import gc
import inspect
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvloop
from helpers import Gauge, fail_on, identity, leftovers, outcomes, turns, until

import asyncdata as ad

FUSED = ad.Options(optimization=ad.OptimizationOptions(map_fusion=True))


def pair(x):
    yield from (x, x)


PIPELINES = [
    ad.range(9).map(identity, concurrency=3).batch(2).prefetch(),
    ad.range(9).map(fail_on(0), concurrency=2),
    ad.range(3).interleave(pair, 2, concurrency=2, prefetch_input_elements=0),
    ad.range(9).shuffle(4).repeat().background(),
]


def footprint():
    gc.collect()
    with open("/proc/self/statm") as file:
        resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return sys.getallocatedblocks(), len(os.listdir("/proc/self/fd")), resident


async def open_and_close(count):
    for turn in range(count):
        ds = PIPELINES[turn % 4]
        if turn % 5 == 0:
            with ds.ignore_errors().open_sync() as it:
                next(it)
        elif turn % 5 == 1:
            async for _ in ds.ignore_errors():
                break
        else:
            await outcomes(ds, 2)
    await until(lambda: not leftovers())


async def main():
    await open_and_close(2000)
    before = footprint()
    await open_and_close(10_000)
    print(*(now - then for now, then in zip(footprint(), before, strict=True)))


@pytest.mark.timeout(600)
def test_ten_thousand_iterators_leave_memory_flat():
    # In a process of its own, whose heap no other test has scattered.
    output = subprocess.check_output(
        [sys.executable, "-W", "error", "-m", "runtime.test_leaks"], cwd=Path(__file__).parents[1]
    )
    objects, descriptors, resident = map(int, output.split())
    assert objects < 2000 and descriptors == 0 and resident < 16 << 20


@pytest.mark.parametrize(
    "apply",
    [
        lambda ds, fn: ds.map(fn),
        lambda ds, fn: ds.take_while(fn),
        lambda ds, fn: ds.scan(0, lambda _, x: fn(x)),
        lambda ds, fn: ds.map(fn, pure=True).map(abs, pure=True).with_options(FUSED),
    ],
    ids=["map", "take_while", "scan", "fused"],
)
async def test_a_coroutine_returned_during_the_close_is_closed(apply):
    release, running, made = threading.Event(), Gauge(), []

    def start(x):
        with running():
            release.wait(20)
        made.append(asyncio.sleep(0, x))
        return made[-1]

    it = apply(ad.range(3), start).open()
    read = asyncio.ensure_future(anext(it, None))
    await until(lambda: running.now)
    closing = asyncio.ensure_future(it.aclose())
    await turns()
    release.set()
    await asyncio.gather(read, closing)
    assert [inspect.getcoroutinestate(each) for each in made] == ["CORO_CLOSED"]


if __name__ == "__main__":
    uvloop.run(main())
