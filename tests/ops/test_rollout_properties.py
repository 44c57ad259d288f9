"""Random rollouts on the virtual clock: the bound holds, and each input is accounted for once."""

import asyncio
import os
import random
from collections import Counter

import pytest
from helpers import REWRITES, BoomError, Gauge, leftovers, rewriting, stored

import asyncdata as ad

pytestmark = pytest.mark.virtual_time
SEEDS = range(*map(int, os.environ.get("CHAOS_SEEDS", "0:120").split(":")))
TICK = 0.01  # Seconds. The tuner's timer makes long waits slow, even on the virtual clock.


class BatchError(Exception):
    pass


class Trial:
    """A result is `(input, updates when its call began)`."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.count, self.size = rng.choice([0, 3, 25, 60, 60]), rng.randint(1, 4)
        self.max_lag, self.late = rng.randint(0, 3), rng.choice(["wait", "retry", "drop"])
        self.concurrency = rng.choice([ad.AUTOTUNE, ad.AUTOTUNE, 1, 3])
        faults = ["source", "fn", "keep", "reject", "ignored", "batch"]
        faults = [None] * 10 + rng.sample(faults, rng.randint(0, len(faults)))
        self.fault = {x: rng.choice(faults) for x in range(self.count)}
        self.keep = rng.choice([self.keep_now, self.keep_later])
        self.guards = rng.choice([{}, {}, {"timeout": 10**6}, {"retry": ad.Retry(2, on=BoomError)}])
        self.later = rng.choices(["map", "pure", "len", "ignore", "prefetch"], k=rng.randint(0, 5))
        self.ignores_source = rng.random() < 0.3
        self.updates, self.running, self.batches = 0, Gauge(), {}
        self.calls, self.seen, self.lost_batches = Counter(), [], set()

    def load(self, x):
        if self.fault[x] == "source":
            raise BoomError(x)
        return x

    async def generate(self, x):
        began = self.updates
        self.calls[x] += 1
        with self.running():
            await asyncio.sleep(TICK * min(self.rng.paretovariate(0.8), 200))
        if self.fault[x] == "fn":
            raise BoomError(x)
        return x, began

    def keep_now(self, result):
        if self.fault[result[0]] == "keep":
            raise BoomError(result[0])
        return self.fault[result[0]] != "reject"

    async def keep_later(self, result):
        await asyncio.sleep(TICK * self.rng.choice([0, 0.5, 5]))
        return self.keep_now(result)

    async def check_batch(self, batch):
        await asyncio.sleep(TICK * self.rng.choice([0, 0.5, 5]))
        inputs = (
            [x for x, _ in self.batches[batch]] if type(batch) is int else [x for x, _ in batch]
        )
        faults = [self.fault[x] for x in inputs]
        if "ignored" in faults or "batch" in faults:
            self.lost_batches.add(tuple(inputs))
            raise (KeyError if "ignored" in faults else BatchError)(*inputs)
        return batch

    async def as_number(self, batch):
        """A pure map can store such small inputs, and call its function again after a restore."""
        if type(batch) is int:
            return batch
        self.batches[number := len(self.batches)] = batch
        return number

    def build(self):
        rng = self.rng
        ds = ad.range(self.count).map(self.load, executor="inline")
        ds = (ds.ignore_errors() if self.ignores_source else ds).rollout(
            self.generate,
            self.size,
            max_lag=self.max_lag,
            late=self.late,
            keep=self.keep,
            concurrency=self.concurrency,
            **self.guards,
        )
        for kind in self.later:
            if kind == "prefetch":
                ds = ds.prefetch(rng.choice([1, 4, ad.AUTOTUNE]))
            elif kind == "ignore":
                ds = ds.ignore_errors(KeyError, *[BoomError] * (self.size % 2))
            elif kind == "len":
                ds = ds.map(self.as_number)
            else:
                concurrency = rng.choice([None, 1, 4])
                ds = ds.map(self.check_batch, concurrency=concurrency, pure=kind == "pure")
        options = rewriting(*rng.sample(REWRITES, 6), autotune_buffers=rng.random() < 0.5)
        return ds.take(1000).with_options(
            ad.Options(deterministic=rng.choice([None, False]), optimization=options.optimization)
        )

    async def run(self):
        rng, self.errors, self.dropped, self.restores = self.rng, [], 0, 0
        it, restore_rate = self.build().open(), rng.choice([0, 0.1, 0.5])
        while True:
            if rng.random() < restore_rate and self.restores < 40:
                state = stored(await it.state_dict(drain=rng.random() < 0.3))
                self.note_stats(it)
                await it.aclose()
                it, self.restores = self.build().open(state), self.restores + 1
            try:
                async with asyncio.timeout(TICK * rng.choice([0, 0.7, 3, 10**5])) as patience:
                    start = asyncio.get_running_loop().time()
                    batch = await anext(it)
            except TimeoutError:
                assert patience.when() < start + TICK * 10**4, "it hangs"
            except (BoomError, BatchError, KeyError) as error:
                self.errors += error.args
            except StopAsyncIteration:
                return self.note_stats(it)
            else:
                self.seen.append(self.batches[batch] if type(batch) is int else batch)
                await asyncio.sleep(TICK * rng.choice([0, 0, 1, 20]))
                self.updates += 1

    def note_stats(self, it):
        stage = next(each for each in it.stats().stages if each.name == "rollout(generate)")
        self.dropped += stage.dropped
        assert len(stage.lags) <= self.max_lag + 1 or self.lost_batches


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_bound_holds_and_each_input_is_accounted_for_once(seed):
    trial = Trial(seed)
    await trial.run()
    assert not leftovers() and not trial.running.now

    for number, batch in enumerate(trial.seen):
        assert all(number - trial.max_lag <= began <= number for _, began in batch)
        assert len(batch) == trial.size or (batch and number == len(trial.seen) - 1)
    most = (trial.max_lag + 1) * trial.size
    assert trial.running.peak <= (most if trial.concurrency == ad.AUTOTUNE else trial.concurrency)

    given = [x for batch in trial.seen for x, _ in batch]
    assert len(set(given + trial.errors)) == len(given + trial.errors)
    assert all(trial.fault[x] in (None, "ignored", "batch") for x in given)
    silent = {"reject"} | ({"source"} if trial.ignores_source else set())
    if "ignore" in trial.later and trial.size % 2:
        silent |= {"source", "fn", "keep"}
    missing = set(range(trial.count)) - {*given, *trial.errors}
    missing -= {x for x in missing if trial.fault[x] in silent}
    if "ignore" in trial.later:
        missing -= {x for batch in trial.lost_batches for x in batch}
    assert len(missing) <= trial.dropped
    assert trial.late == "drop" or not trial.dropped
    if not trial.restores and "retry" not in trial.guards:
        assert max(trial.calls.values(), default=0) <= (3 if trial.late == "retry" else 1)
