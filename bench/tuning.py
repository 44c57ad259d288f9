"""AUTOTUNE beside a hand grid, and under changing conditions.

python bench/tuning.py [--busy] [--quick] [NAME ...]
"""

import argparse
import asyncio
import hashlib
import random
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import uvloop
import workloads as w

import asyncdata as ad
from asyncdata._cli.scenarios.interleave import remote_file

AUTO = ad.AUTOTUNE
ENDLESS = ad.range(10**12)
BLOCK = bytes(2_000_000)
ALGORITHMS = {"hill climbing": False, "gradient descent": True}


class Method(NamedTuple):
    trials: int  # Of each hand setting.
    rounds: int
    by_hand: tuple[float, float]  # The seconds after opening between which a rate is taken.
    tuned: tuple[float, float]


FULL, QUICK = Method(3, 5, (3, 6), (3, 6)), Method(1, 3, (1.5, 3.5), (3, 5))


def digest(x):
    hashlib.sha1(BLOCK).digest()
    return x


def blocking_read(x):
    time.sleep(0.01)
    return x


async def heavy_tailed(x):
    await asyncio.sleep(min(0.01 * random.Random(x).paretovariate(1.5), 0.5))
    return x


# Each has a function from a hand setting, or AUTO, to a pipeline; and the grid.
PIPELINES = {
    "waiting": (lambda c: ENDLESS.map(w.io_call, concurrency=c), [256, 512, 1024, 2048]),
    "gil_releasing": (lambda c: ENDLESS.map(digest, concurrency=c), [2, 4, 8]),
    "gil_bound": (
        lambda c: ENDLESS.map(
            w.python_cpu, concurrency=c, pure=True, executor="auto" if c == AUTO else "process"
        ),
        [2, 3, 4],
    ),
    "mixed": (
        lambda c: ENDLESS.map(blocking_read, concurrency=c if c == AUTO else 8 * c).map(
            digest, concurrency=c
        ),
        [2, 4, 8],
    ),
    "heavy_tailed": (
        lambda c: ENDLESS.map(
            heavy_tailed, concurrency=c, buffer_size=None if c == AUTO else 32 * c
        ),
        [256, 512, 1024, 2048],
    ),
    "remote_interleave": (
        lambda c: ENDLESS.interleave(remote_file, 10, concurrency=AUTO, prefetch_input_elements=c),
        [128, 256, 512, 1024],
    ),
}


def tuned(ds, **options):
    return ds.with_options(ad.Options(optimization=ad.OptimizationOptions(**options)))


async def rate(ds, start, stop, at_start=lambda: None):
    """Elements a second between two times after opening, and the settings at the end."""
    async with ds.open() as it:
        opened, count, began = time.perf_counter(), 0, None
        async for _ in it:
            now = time.perf_counter()
            if began is None and now > opened + start:
                began, count = now, 0
                at_start()
            count += 1
            if now > opened + stop:
                break
        stages = [s for s in it.stats().stages if s.concurrency > 1 or "concurrency" in s.tuned]
        chosen = ", ".join(f"{s.concurrency + s.look_ahead} {s.executor}" for s in stages)
        return count / (now - began), chosen


async def grid(name, method):
    """Each round of tuned runs lies between two of the grid's best, since the machine's speed drifts."""
    make, values = PIPELINES[name]

    async def by_hand(setting):
        return (await rate(tuned(make(setting), autotune=False), *method.by_hand))[0]

    trials = [[await by_hand(setting) for setting in values] for _ in range(method.trials)]
    _, best = max(zip(map(statistics.median, zip(*trials, strict=True)), values, strict=True))
    runs, before = {algorithm: [] for algorithm in ALGORITHMS}, await by_hand(best)
    print(
        f"{name}, by hand:",
        *(f"{r:,.0f}/s with {v};" for r, v in zip(trials[0], values, strict=True)),
    )
    for _ in range(method.rounds):
        results = [
            await rate(tuned(make(AUTO), autotune_buffers=buffers), *method.tuned)
            for buffers in ALGORITHMS.values()
        ]
        after = await by_hand(best)
        for algorithm, (ours, chosen) in zip(ALGORITHMS, results, strict=True):
            runs[algorithm].append((2 * ours / (before + after), ours, chosen))
        before = after
    for algorithm, each in runs.items():
        share, ours, chosen = statistics.median_low(each)
        print(
            f"{name}, {algorithm}: {ours:,.0f}/s with {chosen}; {share:.0%} of the rate with {best} "
            f"(target 90%; {min(each)[0]:.0%} to {max(each)[0]:.0%})",
            flush=True,
        )


class Server:
    def __init__(self, slots, latency):
        self.latency, self.in_flight, self.peak = latency, 0, 0
        self._slots = asyncio.Semaphore(slots)

    async def call(self, x):
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            async with self._slots:
                await asyncio.sleep(self.latency)
        finally:
            self.in_flight -= 1

    def reset_peak(self):
        self.peak = 0


async def saturated():
    for algorithm, buffers in ALGORITHMS.items():
        server = Server(32, 0.02)
        ds = tuned(ENDLESS.map(server.call, concurrency=AUTO), autotune_buffers=buffers)
        ours, _ = await rate(ds, 3, 10, server.reset_peak)
        print(
            f"32 slots, {algorithm}: {ours / 1600:.0%} of capacity (target 90%), at most {server.peak} in flight (96)"
        )


async def latency_jump():
    """The source gives 5,000 a second, which is so the best before and after."""
    for algorithm, buffers in ALGORITHMS.items():
        server = Server(10**6, 0.02)
        asyncio.get_running_loop().call_later(3, setattr, server, "latency", 0.2)
        ds = tuned(
            ENDLESS.throttle(5000).map(server.call, concurrency=AUTO), autotune_buffers=buffers
        )
        ours, chosen = await rate(ds, 8, 10)
        print(
            f"20 ms to 200 ms, {algorithm}: {ours / 5000:.0%} of the best 5 s later, with {chosen} (target 90%)"
        )


async def ram_budget():
    def grow(x):
        return np.ones(1000 if x < 20_000 else 8_000_000, np.uint8)

    ds, peak = ad.range(20_100).map(grow, concurrency=AUTO).prefetch(), 0
    async with tuned(ds, autotune_ram_budget=64_000_000).open() as it:
        async for array in it:
            if array.nbytes > 1000:
                await asyncio.sleep(0.02)
                peak = max(peak, sum(stage.buffered_bytes for stage in it.stats().stages))
    print(f"1 kB to 8 MB under 64 MB: at most {peak / 64e6:.2f} of the budget (target 1.25)")


@contextmanager
def busy_neighbour():
    """It ends by itself if this process is killed."""
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"
    with subprocess.Popen([sys.executable, "-c", spin]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


async def main(names, method):
    for name in PIPELINES:
        if not names or name in names:
            await grid(name, method)
    for measurement in (saturated, latency_jump, ram_budget):
        if not names or measurement.__name__ in names:
            await measurement()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="the rows to run; by default all")
    parser.add_argument("--busy", action="store_true", help="another process uses one core")
    parser.add_argument("--quick", action="store_true", help="a minute a row, in place of three")
    given = parser.parse_args()
    with busy_neighbour() if given.busy else nullcontext():
        uvloop.run(main(given.names, QUICK if given.quick else FULL))
