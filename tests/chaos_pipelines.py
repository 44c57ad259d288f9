"""Seeded pipelines in two forms: a calm one as the reference, and a wild one with the same output."""

import asyncio
import os
import random
import signal
import time
import zlib
from contextlib import asynccontextmanager

import numpy as np
from chaos_sources import SOURCES
from helpers import REWRITES, Gauge, plain, rewriting
from operators import OPERATORS, ROLLOUTS, UNORDERED

import asyncdata as ad

# `split` refuses most shuffled plans.
ORDERED = sorted(OPERATORS.keys() - UNORDERED - ROLLOUTS - {"split"})
CHOSEN = os.environ.get("CHAOS_OPERATOR")


def seeds(default, every=1):
    """Those of CHAOS_SEEDS, or the first `default`. A slower suite takes one in `every`."""
    chosen = os.environ.get("CHAOS_SEEDS")
    return range(*map(int, chosen.split(":")), every) if chosen else range(default)


def as_int(element):
    return zlib.crc32(repr(plain(element)).encode()) % 97


def work(fails_every, delay, large):
    """A closure, so that it reaches a worker process by value, and NumPy only if it is needed."""
    full = np.full if large else None

    def call(x, *_):
        if delay and x % 3 == 0:
            time.sleep(delay * (x % 5))
        if fails_every and x % fails_every == 1:
            raise LookupError(x)
        return full(5000, x + 1) if large else x + 1

    return call


def dying(fn, for_real):
    """One input kills its worker. The reference only raises the error that this has to give."""

    def call(x, *_):
        if x == 5:
            if for_real:
                os.kill(os.getpid(), signal.SIGKILL)
            raise ad.WorkerDiedError("in the reference")
        return fn(x)

    return call


def drawing(fn):
    def call(x, *_):
        return fn(x) + random.randrange(5) + int(np.random.randint(5))

    return call


def async_work(fails_every, delay, large, gauge):
    async def call(x, *_):
        with gauge():
            await asyncio.sleep(delay * (x % 5))
            return work(fails_every, 0, large)(x)

    return call


class Pipeline:
    """The seed decides the output, and `wild` how it is computed. `open` counts what is not closed.

    With `survives_kills`, every call in a worker is retried, so a test may kill workers at any moment.
    Otherwise workers die only on one input. Either way the whole output is known.
    """

    def __init__(self, seed, folder, web=None):
        self.seed, self.folder, self.web, self.open = seed, folder, web, Gauge()
        rng = random.Random(seed)
        self.ordered, self.survives_kills = rng.random() < 0.85, rng.random() < 0.7
        self.ends_in_rollout = CHOSEN in ROLLOUTS or seed % 6 == 1
        self.pool = ad.ProcessPool()  # For all its stages, and across restores.

    def retry(self):
        return ad.Retry(20, when=lambda e: isinstance(e, ad.WorkerDiedError), backoff=0, jitter=0.5)

    def build(self, wild=None):
        rng = random.Random(f"plan {self.seed}")
        self._limit = ad.RateLimit(50, 500, per=0.01, used=bool)
        ds = rng.choice(SOURCES)(self, rng.choice([0, 1, 7, *[30, 60, 150] * 4]), rng, wild)
        if self.seed % 5 == 0:  # So that even a short run kills workers.
            ds = self._map(ds, rng, wild, "pool" if self.seed % 10 else "process")
        for _ in range(rng.randint(1, 5)):
            step = rng.choice([self._map, self._map, self._operator, self._operator, self._other])
            ds = step(ds, rng, wild)
        if not self.ordered:
            ds = ds.map(work(0, 0.001, False), concurrency=4, deterministic=False)
        if self.ends_in_rollout:
            ds = self._rollout(ds, rng, wild)
        return ds.with_options(rewriting() if wild is None else _options(wild))

    def _map(self, ds, rng, wild, where=None, after_rollout=False):
        fails, large, pure = rng.choice([0, 0, 11]), rng.random() < 0.3, rng.random() < 0.5
        large = large and not after_rollout
        where = where or rng.choice(
            ["async", "auto", "inline", "thread"] * 3 + ["batcher", "process", "pool"]
        )
        in_workers = where in ("process", "pool")
        seed = 4 if in_workers and rng.random() < 0.25 else None
        if after_rollout and not self.ordered:  # Draws go by position, which varies there.
            seed = None
        dies = in_workers and not self.survives_kills and seed is None
        retried = rng.random() < 0.4 or (self.survives_kills and (in_workers or where == "auto"))
        guards = {
            "timeout": 60 if where != "inline" and rng.random() < 0.2 else None,
            "retry": self.retry() if retried and not dies else None,
            "resource": self._resource if not in_workers and rng.random() < 0.3 else None,
            "limit": self._shared_limit() if rng.random() < 0.15 else None,
            "journal": self.folder / f"journal {rng.random()}" if rng.random() < 0.15 else None,
        }
        if seed is not None:  # A journal would give an input another position's draws.
            guards["journal"] = None
        # A journal's function may not change.
        delay = wild.choice([0, 0.0005]) if wild and not guards["journal"] else 0
        fn = work(fails, delay, large)
        fn = dying(fn, wild is not None) if dies else drawing(fn) if seed else fn
        if wild is None:
            ds = ds.map(fn, executor="process" if seed else "inline", pure=pure, seed=seed)
        else:
            if where == "async":
                fn = async_work(fails, delay, large, self.open)
            elif where == "batcher":
                guards["resource"] = _batcher(fn)
                fn = _submit
            ds = ds.map(
                fn,
                executor={"async": "auto", "batcher": "auto", "pool": self.pool}.get(where, where),
                concurrency=wild.choice([None, 1, 2, 2 if in_workers else 9, ad.AUTOTUNE]),
                buffer_size=wild.choice([None, None, 1, 5]),
                pure=pure,
                seed=seed,
                **guards,
            )
        return ds.batch(rng.randint(1, 4)).map(lambda b: int(b[:, -1].sum())) if large else ds

    def _shared_limit(self):
        return self._limit.using(estimate=lambda x: 1 + x % 7, used=lambda _: 3)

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
                "retry": wild.choice([None, self.retry()]),
                "limit": wild.choice([None, self._shared_limit()]),
            }
        ds = ds.rollout(fn, size, max_lag=max_lag, keep=keep, late=late, **arguments).map(sum)
        ds = self._map(ds, rng, wild, after_rollout=True)
        return ds.background() if wild and wild.random() < 0.3 else ds

    def _other(self, ds, rng, wild):
        def inner(x):
            return ad.range(x % 4).map(async_work(3, 0, False, self.open), concurrency=wild and 2)

        kind = rng.randrange(6)
        if kind == 0:
            return ds.shuffle(6, seed=2).repeat(2)
        if kind == 1:
            return ds.interleave(inner, 3, concurrency=wild and wild.choice([None, 2]))
        if kind == 2:
            name = str(rng.random())
            return ds.cache(self.folder / ("cache" if wild else "reference"), key=name).repeat(2)
        if kind == 3:
            return ds.ignore_errors(LookupError, on_error=rng.choice([_note, _async_note]))
        if kind == 4:
            sources = {"a": ds, "b": self._map(ad.range(20), rng, wild)}
            return ad.mix(sources, {"a": 3, "b": 1}, seed=5, by=rng.choice([None, lambda x: x % 3]))
        return ad.zip(ds, self._map(ad.range(40), rng, wild).background()).map(sum)

    @asynccontextmanager
    async def _resource(self):
        with self.open():
            yield


def _note(error, element):
    assert isinstance(error, LookupError)


async def _async_note(error, element):
    await asyncio.sleep(0)
    _note(error, element)


def _batcher(fn):
    def each(xs):
        results = []
        for x in xs:
            try:
                results.append(fn(x))
            except LookupError as error:
                results.append([error])
        return results

    return lambda: ad.Batcher(each, 4, 0.001, cost=lambda x: 1 + x % 3, max_cost=6, timeout=60)


async def _submit(x, batcher):
    if isinstance(result := await batcher.submit(x), list):
        raise result[0]
    return result


def _options(wild):
    options = rewriting(
        *wild.sample(REWRITES, wild.randint(0, len(REWRITES))),
        autotune_buffers=wild.random() < 0.3,
        autotune_ram_budget=wild.choice([None, None, 1, 100_000]),
    )
    return ad.Options(
        max_read_ahead=wild.choice([None, None, 1, 5]),
        optimization=options.optimization,
        check_replay=wild.choice([None, None, False]),
    )
