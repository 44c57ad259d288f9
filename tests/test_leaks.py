import gc
import os
import subprocess
import sys

import pytest
import uvloop
from helpers import fail_on, identity, leftovers, outcomes, until

import asyncdata as ad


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
    output = subprocess.check_output([sys.executable, "-W", "error", __file__])
    objects, descriptors, resident = map(int, output.split())
    assert objects < 2000 and descriptors == 0 and resident < 16 << 20


if __name__ == "__main__":
    uvloop.run(main())
