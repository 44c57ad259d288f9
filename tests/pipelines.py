"""Random pipelines, each with a plain-generator model of its output."""

from itertools import accumulate, chain, islice, takewhile

import numpy as np
from helpers import DATA, identity
from hypothesis import strategies as st
from models import batched, batched_by_size, best_fit, grouped, interleaved, packed, windows

import asyncdata as ad

SMALL = st.integers(1, 5)
PLACEMENTS = st.fixed_dictionaries(
    {
        "concurrency": st.sampled_from([None, None, 1, 3, ad.AUTOTUNE]),
        "executor": st.sampled_from(["auto", "inline", "thread"]),
        "pure": st.booleans(),
    }
)
STEPS = {}


def step(*arguments, modelled=True):
    """Registers a function from arguments to (a change to a dataset of ints, its model)."""

    def register(function):
        STEPS[function.__name__] = (function, st.tuples(*arguments), modelled)

    return register


def total(values):
    return int(sum(values))


def run_of(x):
    return range(x, x + x % 4)


@step(SMALL, PLACEMENTS)
def add(k, placement):
    return lambda ds: ds.map(lambda x: x + k, **placement), lambda xs: [x + k for x in xs]


@step(st.sampled_from([None, 4]))
def awaited(concurrency):
    return lambda ds: ds.map(identity, concurrency=concurrency), list


@step(st.integers(2, 4), st.booleans())
def keep(k, pure):
    return lambda ds: ds.filter(lambda x: x % k, pure=pure), lambda xs: [x for x in xs if x % k]


@step(st.integers(-1, 30))
def take(k):
    return lambda ds: ds.take(k), lambda xs: xs if k < 0 else xs[:k]


@step(st.integers(0, 8))
def skip(k):
    return lambda ds: ds.skip(k), lambda xs: xs[k:]


@step(st.integers(0, 3))
def repeat(k):
    return lambda ds: ds.repeat(k), lambda xs: xs * k


@step(st.integers(1, 3), SMALL, st.booleans())
def shard(n, i, drop):
    return (
        lambda ds: ds.shard(n, i % n, drop_remainder=drop),
        lambda xs: xs[: len(xs) - len(xs) % n * drop][i % n :: n],
    )


@step(SMALL, st.booleans())
def batch(k, drop):
    return (
        lambda ds: ds.batch(k, drop_remainder=drop).map(total, pure=True),
        lambda xs: list(map(sum, batched(xs, [k], drop))),
    )


@step(SMALL, st.lists(SMALL, min_size=1, max_size=3), st.booleans())
def rebatch(k, sizes, drop):
    return (
        lambda ds: ds.batch(k).rebatch(sizes, drop_remainder=drop).map(total),
        lambda xs: list(map(sum, batched(xs, sizes, drop))),
    )


@step(SMALL, SMALL, SMALL, st.booleans())
def window(size, shift, stride, drop):
    return (
        lambda ds: ds.window(size, shift, stride, drop_remainder=drop).map(total),
        lambda xs: list(map(sum, windows(xs, size, shift, stride, drop))),
    )


@step(SMALL, SMALL)
def group(k, size):
    return (
        lambda ds: ds.group_by_window(lambda x: x % k, size).map(total),
        lambda xs: list(map(sum, grouped(xs, lambda x: x % k, size))),
    )


@step(st.integers(3, 7), st.booleans())
def pack(length, split):
    return (
        lambda ds: ds.map(run_of).pack(length, split=split).map(lambda row: total(row["tokens"])),
        lambda xs: list(map(sum, packed(map(run_of, xs), length, split))),
    )


@step(st.integers(2, 7), st.integers(1, 4), st.booleans())
def pack_fields(length, bins, pure):
    def rows(xs):
        cut = [run_of(x)[:length] for x in xs]
        return best_fit(cut, length, bins) if bins > 1 else packed(cut, length, False)

    return (
        lambda ds: (
            ds.map(lambda x: {"x": run_of(x), "y": [1] * (x % 4)}, pure=pure)
            .pack(length, split=False, bins=bins, truncate=True)
            .map(lambda row: total(row["x"] + row["y"]), pure=pure)
        ),
        lambda xs: [sum(row) + len(row) for row in rows(xs)],
    )


@step(st.integers(3, 12), SMALL)
def batch_by_size(max_size, buffer_size):
    def size(x):
        return x % 4

    return (
        lambda ds: ds.batch_by_size(max_size, size=size, buffer_size=buffer_size).map(
            total, pure=True
        ),
        lambda xs: list(map(sum, batched_by_size(xs, max_size, size, buffer_size))),
    )


@step(
    SMALL, SMALL, st.sampled_from([None, 1, 3]), st.sampled_from(["dataset", "list", "generator"])
)
def interleave(cycle, block, concurrency, form):
    def inner(x):
        if form == "dataset":
            return ad.range(x, x + x % 4).map(identity, concurrency=2)
        return list(run_of(x)) if form == "list" else (y for y in run_of(x))

    return (
        lambda ds: ds.interleave(inner, cycle, block, concurrency=concurrency),
        lambda xs: list(interleaved(map(run_of, xs), cycle, block)),
    )


@step()
def scan():
    return lambda ds: ds.scan(0, lambda s, x: (s + x, s + x)), lambda xs: list(accumulate(xs))


@step(st.integers(5, 60))
def take_while(k):
    return lambda ds: ds.take_while(k.__gt__), lambda xs: list(takewhile(k.__gt__, xs))


@step()
def unique():
    return lambda ds: ds.unique(), lambda xs: list(dict.fromkeys(xs))


@step(SMALL)
def numbered(start):
    return (
        lambda ds: ds.enumerate(start).map(total, pure=True),
        lambda xs: list(map(sum, enumerate(xs, start))),
    )


@step(st.integers(0, 30))
def zipped(k):
    return (
        lambda ds: ad.zip(ds, ad.range(k)).map(total, pure=True),
        lambda xs: list(map(sum, islice(enumerate(xs), k))),
    )


@step(SMALL)
def concatenate(k):
    return lambda ds: ds.concatenate(ad.range(k)), lambda xs: list(chain(xs, range(k)))


@step(st.sampled_from(["prefetch", "background", "cache"]), st.integers(0, 4))
def buffered(how, k):
    arguments = {"prefetch": [k], "background": [k + 1], "cache": []}[how]
    return lambda ds: getattr(ds, how)(*arguments), list


@step(st.integers(1, 9), SMALL, modelled=False)
def shuffle(size, seed):
    return lambda ds: ds.shuffle(size, seed=seed), None


@step(SMALL, st.booleans(), modelled=False)
def sample(seed, by_filter):
    if by_filter:
        return lambda ds: ds.filter(ad.RandomUniform(seed=seed) < 0.7), None
    return lambda ds: ds.sample(0.7, seed=seed), None


@step(SMALL, PLACEMENTS, modelled=False)
def jitter(seed, placement):
    random = ad.RandomUniform(0, 9, seed=seed)
    return lambda ds: ds.map(lambda x, u: x + int(u), random=random, **placement), None


@step(SMALL, st.sampled_from(["all", "first"]), modelled=False)
def mix(seed, stop):
    return lambda ds: ad.mix([ds, ad.range(9)], [2, 1], seed=seed, stop=stop), None


@step(SMALL, st.sampled_from(["all", "first"]), st.booleans(), st.booleans(), modelled=False)
def named_mix(seed, stop, sized, scheduled):
    weights = (lambda n: {"a": 2, "b": n % 3}) if scheduled else {"a": 2, "b": 1}
    by = (lambda x: int(x) % 4) if sized else None
    return lambda ds: ad.mix(
        {"a": ds, "b": ad.range(9)}, weights, seed=seed, stop=stop, by=by
    ), None


@step(st.integers(3, 9), PLACEMENTS, modelled=False)
def failing(k, placement):
    return lambda ds: ds.map(lambda x: x + 0 // (int(x) % k), **placement), None


@step(st.integers(3, 9), SMALL, st.booleans(), st.booleans(), modelled=False)
def vectorizable(k, size, drop, pure):
    def check(x):
        if np.any(np.asarray(x) % k == 0):
            raise KeyError(k)
        return x + 1

    return (
        lambda ds: (
            ds.map(check, vectorized=True, pure=pure).batch(size, drop_remainder=drop).map(total)
        ),
        None,
    )


@step(st.integers(2, 9), SMALL, modelled=False)
def shuffle_and_repeat(size, seed):
    return lambda ds: ds.shuffle(size, seed=seed).repeat(3), None


@step(st.integers(3, 9), SMALL, st.sampled_from([None, 2]), modelled=False)
def large_arrays(k, size, concurrency):
    def widen(x):
        return {"row": np.full(3000, x + 0 // (int(x) % k)), "x": x}

    def narrow(batch):
        return total(batch["row"][:, -1] * batch["x"] % 50 * np.arange(len(batch["x"])))

    return lambda ds: ds.map(widen, concurrency=concurrency).batch(size).map(narrow), None


class Numbers:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index


SOURCES = {
    "range": ad.range,
    "items": lambda count: ad.from_items(list(range(count))),
    "source": lambda count: ad.from_source(Numbers(count), concurrency=2),
    "generator": lambda count: ad.from_iterable(lambda: (x for x in range(count))),
    "lanes": lambda count: ad.lanes(
        lambda lanes, index: ad.range(index, count, lanes), 3, global_batch_size=3
    ),
    "part": lambda count: ad.from_source(Numbers(2 * count)).partition(2, 0),
    "blocks": lambda count: (
        ad.read_jsonl(DATA / "lines.txt").shuffle_blocks(seed=count, block_bytes=9).partition(2, 1)
    ),
    "permuted": lambda count: ad.from_source(Numbers(count)).global_shuffle(seed=1),
}


def recipes(modelled=False, only=None):
    steps = [
        st.tuples(st.just(name), arguments)
        for name, (_, arguments, has_model) in STEPS.items()
        if (has_model or not modelled) and name in (only or STEPS)
    ]
    sources = [name for name in SOURCES if name not in ("permuted", "blocks") or not modelled]
    return st.tuples(
        st.sampled_from(sources),
        st.integers(0, 40),
        st.lists(st.one_of(steps), min_size=1, max_size=6),
    )


def build(recipe):
    source, count, steps = recipe
    ds = SOURCES[source](count)
    for name, arguments in steps:
        ds = STEPS[name][0](*arguments)[0](ds)
    return ds


def model(recipe):
    _, count, steps = recipe
    values = list(range(count))
    for name, arguments in steps:
        values = STEPS[name][0](*arguments)[1](values)
    return values
