"""Seeded pipelines in two forms: a calm one as the reference, and a wild one with the same output."""

import asyncio
import gzip
import os
import random
import time
import zlib
from contextlib import asynccontextmanager

import numpy as np
from helpers import REWRITES, BoomError, Gauge, plain, rewriting
from operators import OPERATORS, ROLLOUTS, UNORDERED

import asyncdata as ad

# `split` refuses most shuffled plans.
ORDERED = sorted(OPERATORS.keys() - UNORDERED - ROLLOUTS - {"split"})
CHOSEN = os.environ.get("CHAOS_OPERATOR")


def as_int(element):
    return zlib.crc32(repr(plain(element)).encode()) % 97


def work(fails_every, delay, large):
    """A closure, so that it reaches a worker process by value."""

    def call(x, *_):
        if delay and x % 3 == 0:
            time.sleep(delay * (x % 5))
        if fails_every and x % fails_every == 1:
            raise LookupError(x)
        return np.full(5000, x + 1) if large else x + 1

    return call


def async_work(fails_every, delay, large, gauge):
    async def call(x, *_):
        with gauge():
            await asyncio.sleep(delay * (x % 5))
            return work(fails_every, 0, large)(x)

    return call


class Pipeline:
    """The seed decides the output, and `wild` how it is computed. `open` counts what is not closed."""

    def __init__(self, seed, folder):
        self.seed, self.folder, self.open = seed, folder, Gauge()
        self.ordered = random.Random(seed).random() < 0.85

    def build(self, wild=None):
        rng = random.Random(f"plan {self.seed}")
        ds = self._source(rng, wild)
        if self.seed % 5 == 0:  # So that even a short run kills workers.
            ds = self._map(ds, rng, wild, "process")
        for _ in range(rng.randint(1, 5)):
            step = rng.choice([self._map, self._map, self._operator, self._operator, self._other])
            ds = step(ds, rng, wild)
        if not self.ordered:
            ds = ds.map(work(0, 0.001, False), concurrency=4, deterministic=False)
        if CHOSEN in ROLLOUTS or self.seed % 6 == 1:
            ds = self._rollout(ds, rng, wild)
        return ds.with_options(rewriting() if wild is None else _options(wild))

    def _source(self, rng, wild):
        count, kind = rng.choice([0, 1, 7, *[30, 60, 150] * 4]), rng.randrange(6)
        breaks_at = rng.choice([None, None, count // 2])

        def numbers():
            with self.open():
                for x in range(count):
                    if x == breaks_at:
                        raise BoomError
                    yield x

        async def async_numbers():
            with self.open():
                for x in range(count):
                    await asyncio.sleep(0.001 if wild and x % 7 == 0 else 0)
                    if x == breaks_at:
                        raise BoomError
                    yield x

        if kind < 2:
            return ad.from_iterable([numbers, async_numbers][kind])
        if kind < 4:
            ds = ad.from_source(range(count), concurrency=wild and 3)
            return ds.global_shuffle(seed=1) if kind == 3 else ds
        for part in range(3):
            text = "".join(f"{x}\n" for x in range(part, count, 3)).encode()
            (self.folder / f"{part}.txt.gz").write_bytes(gzip.compress(text, mtime=0))
        files = ad.list_files(self.folder / "*.txt.gz")
        read = rng.choice(
            [ad.read_jsonl, lambda path: ad.read_records(path, lambda f: map(int, f))]
        )
        return files.interleave(read, 2, concurrency=wild and wild.choice([None, 1, 2]))

    def _map(self, ds, rng, wild, where=None, may_batch=True):
        fails, large, pure = rng.choice([0, 0, 11]), rng.random() < 0.3, rng.random() < 0.5
        large = large and may_batch
        where = where or rng.choice(
            ["async", "async", "auto", "inline", "thread", "thread", "process"]
        )
        guards = {
            "timeout": 60 if where != "inline" and rng.random() < 0.2 else None,
            "retry": ad.Retry(20, on=ad.WorkerDiedError, backoff=0) if rng.random() < 0.4 else None,
            "resource": self._resource if where != "process" and rng.random() < 0.3 else None,
        }
        if wild is None:
            ds = ds.map(work(fails, 0, large), executor="inline", pure=pure)
        else:
            details = (fails, wild.choice([0, 0.0005]), large)
            fn = async_work(*details, self.open) if where == "async" else work(*details)
            ds = ds.map(
                fn,
                executor="auto" if where == "async" else where,
                concurrency=wild.choice([None, 1, 2, 2 if where == "process" else 9, ad.AUTOTUNE]),
                buffer_size=wild.choice([None, None, 1, 5]),
                pure=pure,
                **guards,
            )
        return ds.batch(rng.randint(1, 4)).map(lambda b: int(b[:, -1].sum())) if large else ds

    def _operator(self, ds, rng, wild):
        name = CHOSEN if CHOSEN and CHOSEN not in ROLLOUTS else rng.choice(ORDERED)
        return OPERATORS[name](ds).map(as_int, executor="inline")

    def _rollout(self, ds, rng, wild):
        """Batches are fixed only with no lag or one call at a time, and errors may swap places."""
        size, max_lag = (rng.randint(1, 4), rng.choice([0, 0, 2])) if self.ordered else (1, 3)
        fails, keep = 0 if self.ordered else 11, rng.choice([None, lambda x: x % 4])
        late = rng.choice(["wait", "retry", "drop" if self.ordered else "retry"])
        fn, arguments = work(fails, 0, False), {"concurrency": 1}
        if wild is not None:
            fn = wild.choice(
                [work(fails, 0.001, False), async_work(fails, 0.001, False, self.open)]
            )
            arguments = {
                "concurrency": 1 if self.ordered and max_lag else wild.choice([2, ad.AUTOTUNE]),
                "resource": wild.choice([None, self._resource]),
                "timeout": wild.choice([None, 60]),
            }
        ds = ds.rollout(fn, size, max_lag=max_lag, keep=keep, late=late, **arguments).map(sum)
        ds = self._map(ds, rng, wild, may_batch=False)
        return ds.background() if wild and wild.random() < 0.3 else ds

    def _other(self, ds, rng, wild):
        def inner(x):
            return ad.range(x % 4).map(async_work(3, 0, False, self.open), concurrency=wild and 2)

        kind = rng.randrange(3)
        if kind == 0:
            return ds.shuffle(6, seed=2).repeat(2)
        if kind == 1:
            return ds.interleave(inner, 3, concurrency=wild and wild.choice([None, 2]))
        return ad.zip(ds, self._map(ad.range(40), rng, wild).background()).map(sum)

    @asynccontextmanager
    async def _resource(self):
        with self.open():
            yield


def _options(wild):
    options = rewriting(
        *wild.sample(REWRITES, wild.randint(0, len(REWRITES))),
        autotune_buffers=wild.random() < 0.3,
        autotune_ram_budget=wild.choice([None, None, 1, 100_000]),
    )
    return ad.Options(
        max_read_ahead=wild.choice([None, None, 1, 5]), optimization=options.optimization
    )
