"""`python_cpu` with `executor="auto"`, beside two bare threads. It needs a Python without the GIL.

python3.14t bench/free_threaded.py
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import uvloop
import workloads as w

import asyncdata as ad
from asyncdata._base.cpu_use import has_gil

COUNT, BATCH, ROUNDS = 3200, 32, 5


def bare():
    """They drop their results."""

    def half(first):
        for x in range(first, COUNT, 2):
            w.python_cpu(x)

    start = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(half, range(2)))
    return COUNT / (time.perf_counter() - start)


async def ours():
    start = time.perf_counter()
    ds = ad.range(COUNT).map(w.python_cpu, concurrency=ad.AUTOTUNE, pure=True).batch(BATCH)
    async with ds.open() as it:
        async for _ in it:
            pass
    stage = it.stats().stages[1]
    return COUNT / (time.perf_counter() - start), f"{stage.concurrency} {stage.executor}"


if __name__ == "__main__":
    if has_gil():
        sys.exit("this Python has a GIL")
    runs, before = [], bare()
    for _ in range(ROUNDS):
        (rate, chosen), after = uvloop.run(ours()), bare()
        runs.append((2 * rate / (before + after), rate, chosen))
        before = after
    share, rate, chosen = statistics.median_low(runs)
    print(
        f"python_cpu: {rate:,.0f}/s with {chosen}; {share:.2f} of two bare threads "
        f"(target 0.85; {min(runs)[0]:.2f} to {max(runs)[0]:.2f})"
    )
