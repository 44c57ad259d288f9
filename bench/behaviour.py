"""Measurements that need no peer: latency, overlap and memory.

python bench/behaviour.py [NAME ...]
"""

import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import uvloop
import workloads as w
from ours import SCENARIOS, TABLE, job

import asyncdata as ad


async def blocking_step():
    """A fetch of five 2 ms awaits, under a step that blocks the loop for 10 ms."""

    async def fetch(x):
        for _ in range(5):
            await asyncio.sleep(0.002)
        return x

    for stage in ("prefetch", "background"):
        ends = []
        async for _ in getattr(ad.range(150).map(fetch), stage)():
            time.sleep(0.01)
            ends.append(time.perf_counter())
        yield f"with {stage}: {(ends[-1] - ends[0]) / (len(ends) - 1) * 1e3:.1f} ms a step"
    yield "target: 12 ms with background"


async def loop_lag():
    """How late a 1 ms timer is, on the loop where a pipeline runs flat out."""

    async def tick(lags):
        while True:
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            lags.append(time.perf_counter() - start - 0.001)

    for name in ("fast_input core_parallel", "small_chain pure", "small_chain impure"):
        workload, variant = name.split()
        lags = []
        timer = asyncio.create_task(tick(lags))
        while len(lags) < 1000:
            await w.measure_async(TABLE[workload][variant](None))
        timer.cancel()
        yield f"{name}: p99 {statistics.quantiles(lags, n=100)[-1] * 1e3:.1f} ms"
    yield "target: under 10 ms"


async def flat_memory():
    """Peak memory of an interleave, map, shuffle, batch and background, by the elements read."""
    for elements in (1_000_000, 10_000_000):
        peak = subprocess.check_output(
            [sys.executable, __file__, "--peak", str(elements)], text=True
        )
        yield f"{elements:,} elements: {peak.strip()} MB"


def print_peak(elements):
    files = ad.range(1).repeat().parallel_interleave(lambda _: ad.range(100), 10).take(elements)
    for _ in files.map(w.add_one).shuffle(10_000).batch(256).background():
        pass
    print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.1f}")


async def restore_time():
    """From `open(state)` to the first element, by where the state was saved."""
    indexed = ad.range(10**9).global_shuffle(seed=0).map(w.add_one).batch(100).prefetch()
    buffered = ad.range(10**9).filter(bool, pure=True).shuffle(1000, seed=0).batch(100)
    for name, ds in (("addressed by index", indexed), ("with a shuffle buffer", buffered)):
        times = []
        for elements in (1000, 10_000_000):
            async with ds.open() as it:
                for _ in range(elements // 100):
                    await anext(it)
                state = await it.state_dict()
            times.append(statistics.median([await time_to_first(ds, state) for _ in range(31)]))
        yield f"{name}: {times[0] * 1e3:.2f} ms at 1,000 and {times[1] * 1e3:.2f} ms at 10 million"
    yield "target: at most twice"


async def time_to_first(ds, state):
    start = time.perf_counter()
    async with ds.open(state) as it:
        await anext(it)
        return time.perf_counter() - start


async def ten_times():
    """The time for ten times the elements, over ten times the usual time."""
    pipeline = SCENARIOS["fast_input_core_parallel"].build(None)
    chain = ad.range(10**8).map(w.add_one, pure=True).shuffle(w.CHAIN_BUFFER).batch(w.CHAIN_BATCH)
    for name, ds, elements, count in (
        ("fast_input", pipeline, 200_000, None),
        ("small_chain", chain, w.CHAIN_N, len),
    ):
        sizes = [*[1] * 5, 10, *[1] * 5]  # The usual ones on both sides, against the drift.
        await w.measure_async(job(ds, elements, count))
        times = [(await w.measure_async(job(ds, n * elements, count)))[1] for n in sizes]
        yield f"{name}: {times.pop(5) / sum(times):.2f}"


async def import_time():
    """`import asyncdata` in a new interpreter, from bytecode as after an install."""
    code = (
        "from time import perf_counter as now; t = now(); import asyncio; part = now() - t;"
        "import asyncdata; print(now() - t, part)"
    )
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        times = [subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(21)]
    whole, part = (statistics.median(float(t.split()[at]) for t in times[1:]) for at in (0, 1))
    yield f"{whole * 1e3:.0f} ms (target: 200), of which asyncio takes {part * 1e3:.0f}"


MEASUREMENTS = [blocking_step, loop_lag, flat_memory, restore_time, ten_times, import_time]


async def main(names):
    for measurement in MEASUREMENTS:
        if not names or measurement.__name__ in names:
            print(f"{measurement.__name__}: {measurement.__doc__}")
            async for line in measurement():
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peak"]:
        print_peak(int(sys.argv[2]))
    else:
        uvloop.run(main(sys.argv[1:]))
