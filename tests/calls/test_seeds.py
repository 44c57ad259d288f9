import os
import random

import numpy as np
import pytest
from helpers import outcomes, resumed

import asyncdata as ad
from asyncdata._calls.processes.generators import Reseeder

pytestmark = pytest.mark.one_loop


@pytest.fixture
def pool():
    with ad.ProcessPool() as pool:
        yield pool


def noisy(length=6):
    class Slotted:
        __slots__ = ("generator",)

    class Noisy:
        def __init__(self):
            kinds = (np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.MT19937)
            self.held = [np.random.Generator(kind(0)) for kind in kinds]
            self.held += [random.Random(0), np.random.RandomState(0)]
            self.held += [np.random.RandomState(np.random.PCG64(0))]
            self.slotted = Slotted()
            self.slotted.generator = np.random.default_rng(0)

        def __len__(self):
            return length

        def __getitem__(self, _):
            generators = [random, np.random, *self.held, self.slotted.generator]
            normal = [random.gauss(0, 1), np.random.normal(), self.held[-1].normal()]
            return (*normal, *(each.random() for each in generators))

    return Noisy()


def all_differ(rows):
    draws = [draw for row in rows for draw in row]
    return len(set(draws)) == len(draws) > 0


async def test_draws_do_not_depend_on_the_workers_or_on_a_restore(pool, caplog):
    def make(concurrency=2, executor=pool):
        return ad.from_source(noisy(), seed=1, concurrency=concurrency, executor=executor)

    expected = await outcomes(make(None, "auto"))
    assert len(expected) == 6 and all_differ(expected)
    assert await outcomes(make(3)) == expected
    assert await resumed(make, [1, 2]) == await resumed(make, [3], drain=False) == expected
    assert not caplog.records


async def test_draws_differ_by_seed_epoch_pass_and_rank(pool):
    def make(seed=1):
        return ad.from_source(noisy(), seed=seed, executor=pool)

    ds = make().repeat(2)
    rows = [*await outcomes(ds), *await outcomes(ds), *await make(2).to_list()]
    for rank in range(2):
        rows += await make().shard(2, rank).to_list()
        rows += await make().partition(3, rank).to_list()
        part = ad.range(4).shard(2, rank)
        rows += await part.map(noisy().__getitem__, seed=3, executor=pool).to_list()
    assert all_differ(rows)


async def test_a_retry_draws_the_same(pool, tmp_path):
    def flaky(x):
        draw = random.random()
        if not (tmp_path / str(x)).exists():
            (tmp_path / str(x)).touch()
            raise OSError if x else os._exit(1)
        return draw

    def make(**arguments):
        return ad.range(4).map(flaky, seed=1, concurrency=2, executor=pool, **arguments)

    assert await make(retry=ad.Retry(2, backoff=0)).to_list() == await make().to_list()


async def test_a_library_that_the_call_imports_is_seeded_from_the_first_call():
    def draw(_):
        import numpy.random

        return numpy.random.random()

    made = [await ad.range(3).map(draw, seed=1, concurrency=n).to_list() for n in (1, 2)]
    assert made[0] == made[1] and all_differ(made[:1])


async def test_seed_goes_with_async_functions_random_and_every_rewrite(pool):
    async def draw(x, uniform):
        return x, uniform, random.random()

    def make(**arguments):
        uniform = ad.RandomUniform(seed=2)
        ds = ad.range(8).map(draw, random=uniform, pure=True, executor=pool, **arguments)
        return ds.map(list, pure=True, executor=pool).skip(2)

    rows = await make(seed=1).to_list()
    assert [row[:2] for row in rows] == [row[:2] for row in await make().to_list()]
    off = ad.OptimizationOptions(apply_default_optimizations=False)
    assert rows == await make(seed=1).with_options(ad.Options(optimization=off)).to_list()


async def test_a_seed_survives_a_shuffle_of_joined_sources(pool):
    def make():
        seeded = ad.from_source(noisy(), seed=1, executor=pool)
        return ad.from_source([(2.0,)]).concatenate(seeded).global_shuffle(seed=0)

    rows = await make().to_list()
    assert rows == await make().to_list() and all_differ(rows)


async def test_a_state_does_not_fit_another_seed(pool):
    async with ad.range(3).map(abs, seed=1, executor=pool).open() as it:
        state = await it.state_dict()
    with pytest.raises(ad.StateError, match="seed"):
        async with ad.range(3).map(abs, seed=2, executor=pool).open(state) as it:
            await anext(it)


@pytest.mark.parametrize("executor", ["inline", "thread"])
def test_a_seed_needs_processes(executor):
    with pytest.raises(ValueError, match=f'seed cannot be used with executor="{executor}"'):
        ad.range(1).map(abs, seed=1, executor=executor)


def test_a_reseeder_gives_each_key_and_generator_a_stream():
    reseeder = Reseeder(source := noisy())

    def draws(key):
        reseeder.seed(key)
        return source[0]

    keys = [0, 1, 2**32, 2**63, 2**64 - 1]
    rows = list(map(draws, keys))
    assert all_differ(rows) and rows[::-1] == list(map(draws, keys[::-1]))


def test_a_reseeder_reaches_the_generators_of_many_parts():
    parts = [{"generator": random.Random(0)} for _ in range(500)]
    Reseeder(parts).seed(1)
    assert all_differ([[part["generator"].random() for part in parts]])
