"""`rollout` with heavy-tailed latency, against an ordered `map` with the same bound on the lag.

python bench/rollouts.py
"""

import asyncio
import random
import statistics
import sys
import time
from collections import Counter

import uvloop

import asyncdata as ad

BATCH_SIZE, UPDATES, ROUNDS = 16, 40, 3
MEDIAN, STEP = 0.01, 0.005  # Seconds, for a call and for an update.
TARGETS = {"wait": 0.95, "retry": 1.5, "drop": 1.5}


def lognormal(seed, prompt, call):
    return MEDIAN * random.Random(f"{seed} {prompt} {call}").lognormvariate(0, 1.2)


def pareto(seed, prompt, call):
    draw = random.Random(f"{seed} {prompt} {call}").paretovariate(1.5)
    return MEDIAN * min(draw / 2 ** (1 / 1.5), 200)


def lognormal_by_prompt(seed, prompt, call):
    """A slow prompt is as slow in every call. "retry" has to wait for it, so it has no target."""
    return lognormal(seed, prompt, 1)


class Learner:
    def __init__(self, latency, seed):
        self.updates, self.latency, self.seed, self.calls = 0, latency, seed, Counter()

    async def generate(self, prompt):
        began = self.updates
        self.calls[prompt] += 1
        await asyncio.sleep(self.latency(self.seed, prompt, self.calls[prompt]))
        return began

    async def train(self, next_batch):
        """Returns the updates a second, and the largest lag."""
        start, lag = time.perf_counter(), 0
        for _ in range(UPDATES):
            began = await next_batch()
            lag = max(lag, self.updates - min(began))
            await asyncio.sleep(STEP)
            self.updates += 1
        return UPDATES / (time.perf_counter() - start), lag


async def with_map(learner, max_lag):
    """Each update lets in one more batch of prompts. `buffer_size` alone would let them in early."""
    most = (max_lag + 1) * BATCH_SIZE
    allowed = asyncio.Semaphore(most - BATCH_SIZE)

    async def prompts():
        for prompt in range(10**9):
            await allowed.acquire()
            yield prompt

    async def next_batch():
        for _ in range(BATCH_SIZE):
            allowed.release()
        return await anext(batches)

    ds = ad.from_iterable(prompts).map(learner.generate, concurrency=most, buffer_size=most)
    async with ds.batch(BATCH_SIZE, collate=list).open() as batches:
        return *await learner.train(next_batch), 0.0


async def with_rollout(learner, max_lag, late):
    """Also returns the share of calls that were thrown away."""
    ds = ad.range(10**9).rollout(learner.generate, BATCH_SIZE, max_lag=max_lag, late=late)
    async with ds.open() as batches:
        rate, lag = await learner.train(batches.__anext__)
    stage = batches.stats().stages[-1]
    lost = stage.dropped + stage.reissued
    return rate, lag, lost / (lost + sum(stage.lags))


async def compare(latency, max_lag):
    runs = {kind: [] for kind in ("map", *TARGETS)}
    for seed in range(ROUNDS):
        runs["map"].append(await with_map(Learner(latency, seed), max_lag))
        for late in TARGETS:
            runs[late].append(await with_rollout(Learner(latency, seed), max_lag, late))
    theirs, lags, _ = zip(*runs["map"], strict=True)
    print(
        f"{latency.__name__}, max_lag={max_lag}: ordered map "
        f"{statistics.median(theirs):.1f} updates/s, largest lag {max(lags)}"
    )
    met = True
    for late, target in TARGETS.items():
        ours, lags, lost = zip(*runs[late], strict=True)
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        goal = None if (latency, late) == (lognormal_by_prompt, "retry") else target
        met &= ratio >= (goal or 0) and max(lags) <= max_lag
        print(
            f"  {late}: {ratio:.2f} times that (target {goal}), largest lag {max(lags)}, "
            f"{statistics.median(lost):.1%} of calls thrown away"
        )
    return met


async def main():
    latencies = (lognormal, pareto, lognormal_by_prompt)
    return all([await compare(latency, max_lag) for latency in latencies for max_lag in (1, 4)])


if __name__ == "__main__":
    sys.exit(not uvloop.run(main()))
