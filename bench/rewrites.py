"""Each rewrite on and off, in turn, on a pipeline that it is meant for.

python bench/rewrites.py [NAME ...]
"""

import asyncio
import statistics
import sys
import time

import numpy as np
import uvloop
import workloads as w
from tuning import digest

import asyncdata as ad

IMAGE = np.ones((512, 512, 3), np.uint8)
UNIFORM = ad.RandomUniform(seed=0)
IN_A_PROCESS = {"executor": "process", "pure": True}


def frame(_):
    return IMAGE + 1


def corner(image):
    return int(image[0, 0, 0])


def rarely(image):
    return False


def always(image):
    return True


async def fetch(x):
    await asyncio.sleep(0.002)
    return x


def chain(n=1_000_000):
    return ad.range(n).map(w.add_one, pure=True)


CASES = {
    "noop_elimination": chain().take(-1).skip(0).repeat(1).prefetch(0).shard(1, 0).batch(256),
    "map_and_batch_fusion": ad.range(2000).map(frame, concurrency=2).batch(32),
    "shuffle_and_repeat_fusion": ad.range(40).map(fetch).shuffle(40).repeat(6).map(fetch),
    "reorder_data_discarding_ops": ad.range(400).map(digest, pure=True).shard(4, 0),
    "map_fusion": ad.range(2000).map(frame, **IN_A_PROCESS).map(corner, **IN_A_PROCESS),
    "filter_fusion": ad.from_items([IMAGE] * 1000)
    .filter(always, **IN_A_PROCESS)
    .filter(rarely, **IN_A_PROCESS),
    "map_and_filter_fusion": ad.range(2000)
    .map(frame, **IN_A_PROCESS)
    .filter(rarely, **IN_A_PROCESS),
    "map_parallelization": ad.range(400).map(digest, pure=True),
    "map_vectorization": ad.range(500_000).map(np.sqrt).batch(1024),
    "parallel_batch": ad.from_items([IMAGE] * 4000).batch(32),
    "hoist_random_uniform": ad.range(300_000).map(max, random=UNIFORM, pure=True),
    "filter_with_random_uniform_fusion": ad.range(300_000).filter(UNIFORM < 0.1),
}


def with_only(ds, name):
    chosen = {name: True} if name else {}
    if name == "map_vectorization":
        chosen[name] = ad.MapVectorizationOptions(enabled=True)
    options = ad.OptimizationOptions(apply_default_optimizations=False, **chosen)
    return ds.with_options(ad.Options(optimization=options))


async def seconds(ds):
    start = time.perf_counter()
    async for _ in ds:
        pass
    return time.perf_counter() - start


async def ratio(slow, fast):
    await seconds(fast)
    return statistics.median([await seconds(slow) / await seconds(fast) for _ in range(5)])


def planning_time():
    ds = chain().filter(bool).map(abs).skip(0).shuffle(9).repeat().map(abs).batch(4).prefetch()
    times = []
    for _ in range(200):
        start = time.perf_counter()
        ds.open()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def main(names):
    for name, ds in CASES.items():
        if not names or name in names:
            if name == "noop_elimination":
                gain = await ratio(with_only(chain().batch(256), None), with_only(ds, name))
                print(f"{name}: {gain:.2f} of the speed of the plan without them")
            else:
                print(
                    f"{name}: {await ratio(with_only(ds, None), with_only(ds, name)):.2f}x",
                    flush=True,
                )
    if not names:
        print(f"planning ten stages: {planning_time() * 1e3:.2f} ms")


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
