"""Work grows no faster than the job. It is counted in reads and calls, never in seconds."""

import asyncio
import random
import sys
from bisect import bisect_right
from itertools import accumulate

import pytest
from helpers import LAZY, outcomes, resumed, rewriting, take

import asyncdata as ad
from asyncdata._ops.indexed import IndexedStage
from asyncdata._ops.live_weights import LiveWeights

virtual = pytest.mark.virtual_time


async def is_hundredth(x):
    return x % 100 == 0


async def hundreds(x):
    return x // 100


async def same(x):
    return x


class Hundredths:
    async def feed(self, x):
        return [x] if x % 100 == 0 else []


async def if_hundredth(x):
    return [x] if x % 100 == 0 else []


async def hundredths():
    return Hundredths()


SPARSE = {
    "unbatch": lambda ds: ds.map(lambda x: [x] * (x % 100 == 0), executor="inline").unbatch(),
    "flat_map": lambda ds: ds.flat_map(if_hundredth),
    "transform": lambda ds: ds.transform(hundredths),
    "filter": lambda ds: ds.filter(is_hundredth),
    "fused": lambda ds: (
        ds.map(same, pure=True)
        .filter(is_hundredth, pure=True)
        .with_options(rewriting("map_and_filter_fusion"))
    ),
    "group_by_window": lambda ds: ds.group_by_window(hundreds, 100),
    "unique": lambda ds: ds.unique(hundreds),
    "sample": lambda ds: ds.map(same).sample(0.01, seed=0),
    "split": lambda ds: ds.filter(lambda _: True, executor="inline").split([0.01, 0.99])[0],
}


@virtual
@pytest.mark.parametrize("name", SPARSE)
async def test_a_stage_that_keeps_few_inputs_reads_many_at_once(name, monkeypatch):
    source, sizes, read = ad.range(10_000), [], IndexedStage._read

    def noted(stage, n):
        sizes.extend([n] * (stage.node is source._node))
        return read(stage, n)

    monkeypatch.setattr(IndexedStage, "_read", noted)
    ds, seen = SPARSE[name](source), []
    async for element in ds:
        seen.append(element)
        await asyncio.sleep(1)  # So the consumer asks for one at a time.
    assert 0 < len(sizes) < 1000
    sizes.clear()
    assert seen == await ds.with_options(LAZY).to_list() and set(sizes) == {1}


@pytest.mark.parametrize("name", SPARSE)
async def test_what_it_has_made_early_is_not_lost_in_a_save(name):
    def make():
        return SPARSE[name](ad.range(5000))

    assert await resumed(make, [1, 2, 3, 5, 8]) == await outcomes(make())


@virtual
async def test_a_slow_input_is_read_only_as_asked():
    made = []

    async def slowly():
        for x in range(1000):
            await asyncio.sleep(0.1)
            made.append(x)
            yield x

    async with ad.from_iterable(slowly).filter(is_hundredth).open() as it:
        for expected in (0, 100, 200):
            assert await anext(it) == expected
            await asyncio.sleep(100)
            assert made[-1] == expected


@pytest.mark.parametrize("filters", [1, 2])
async def test_before_a_take_no_call_is_made_that_it_does_not_need(filters):
    called = []
    ds = ad.range(100_000).map(lambda x: called.append(x) or x)
    for _ in range(filters):
        ds = ds.filter(is_hundredth)
    assert len(await ds.batch(5).take(4).to_list()) == 4
    assert called == list(range(1901))


BETWEEN = {
    "skip": lambda ds: ds.skip(2),
    "shard": lambda ds: ds.shard(2, 0),
    "shuffle": lambda ds: ds.shuffle(2, seed=0),
    "scan": lambda ds: ds.scan(0, lambda state, x: (state, x)),
    "unique": lambda ds: ds.unique(hundreds),
    "take_while": lambda ds: ds.take_while(lambda _: True),
    "window": lambda ds: ds.window(2),
    "group_by_window": lambda ds: ds.group_by_window(lambda _: 0, 2),
    "cache": lambda ds: ds.cache(),
}


@virtual
@pytest.mark.parametrize("name", BETWEEN)
async def test_nor_with_another_stage_in_between(name):
    async def calls(options):
        called = []

        async def noted(x):
            called.append(x)
            return x

        ds = BETWEEN[name](ad.range(100_000).map(noted).filter(is_hundredth))
        assert len(await ds.take(5).with_options(options).to_list()) == 5
        return len(called)

    assert await calls(ad.Options()) == await calls(LAZY)


@pytest.mark.parametrize("seed", range(12))
def test_live_weights_pick_as_a_fresh_running_sum_would(seed):
    rng = random.Random(seed)
    kinds = [lambda: 1.0, lambda: 0.1, rng.random, lambda: 10 ** rng.uniform(-15, 15)]
    weights = [kinds[seed % 4]() * (rng.random() < 0.9) for _ in range(300)]
    live = LiveWeights(weights)
    while inputs := [at for at, weight in enumerate(weights) if weight]:
        ends = list(accumulate(weights[at] for at in inputs))
        for _ in range(rng.choice([1, 1, 3, 100])):
            point = rng.random() if rng.random() < 0.98 else rng.choice(ends) / ends[-1] % 1
            picked = live.pick(point)
            assert picked == inputs[bisect_right(ends, point * ends[-1], 0, len(ends) - 1)]
        weights[picked] = 0.0
        live.drop(picked)
    assert not live.count


def parts(count):
    return [ad.range(10 * at, 10 * at + 1 + at % 7) for at in range(count)]


def by_name(count):
    return {f"{at:05}": part for at, part in enumerate(parts(count))}


MIXES = {
    "list": lambda count: ad.mix(parts(count), seed=0),
    "names": lambda count: ad.mix(by_name(count), seed=0),
    "sizes": lambda count: ad.mix(by_name(count), by=hundreds),
}


@pytest.mark.parametrize("name", MIXES)
async def test_a_wide_mix_resumes_while_its_inputs_end(name):
    def make():
        return MIXES[name](150).prefetch(40)

    whole = await outcomes(make())
    assert await resumed(make, [50, 100, 100, 100, 100]) == whole
    assert name == "sizes" or whole == await outcomes(MIXES["list"](150))


async def steps_to_read(ds):
    """The lines of Python that run."""
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        await ds.to_list()
    finally:
        sys.settrace(before)
    return steps


async def late(x):
    await asyncio.sleep(x % 1000 * 1e-6)
    return x


WIDE = {
    **MIXES,
    "buffers": lambda count: ad.mix(
        [ad.from_items([bytes(10**6)] * 3).prefetch(2)] * count, seed=0
    ),
    "lanes": lambda count: ad.lanes(
        lambda _, lane: ad.from_items([lane] * 3).map(late), count, global_batch_size=count
    ),
}


@virtual
@pytest.mark.parametrize("name", WIDE)
async def test_the_steps_do_not_grow_with_the_square_of_the_inputs(name):
    await WIDE[name](2).to_list()  # It imports.
    few, many = [await steps_to_read(WIDE[name](count)) for count in (100, 1000)]
    assert many < 20 * few  # A tree search is a little longer, and the sizes of reads vary.


class Files:
    """Eight files that note when they are opened."""

    def __init__(self, lengths=(50,) * 8):
        self.opened, self.lengths, self.epoch = [], lengths, sum(lengths)
        self.names = ad.range(len(lengths))

    async def read(self, number):
        self.opened.append(number)
        await asyncio.sleep(0.1)
        return ad.range(self.lengths[number])

    def records(self, names=None):
        return (names or self.names).interleave(self.read, 4, concurrency=4)


async def slow(x):
    await asyncio.sleep(0.01)
    return x


READERS_AHEAD = {
    "map": lambda ds, count: ds.map(slow, concurrency=4).take(count),
    "two maps": lambda ds, count: ds.map(slow, concurrency=4).map(slow, concurrency=2).take(count),
    "prefetch": lambda ds, count: ds.prefetch(16).map(slow).take(count),
    "batches": lambda ds, count: (
        ds.map(slow, concurrency=4).batch(10).prefetch(4).map(slow, concurrency=2).take(count // 10)
    ),
    "zip": lambda ds, count: ad.zip(ds.prefetch(16), ad.range(10**6)).enumerate().take(count),
}


@virtual
@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize("name", READERS_AHEAD)
async def test_reading_ahead_stops_where_a_take_will(name, epochs):
    files = Files()
    async for _ in READERS_AHEAD[name](files.records().repeat(), epochs * files.epoch):
        await asyncio.sleep(0.01)
    assert files.opened == list(range(8)) * epochs


async def test_also_on_another_loop():
    files = Files()
    await files.records().repeat().background(16).map(same).take(files.epoch).to_list()
    assert files.opened == list(range(8))


@virtual
async def test_a_shuffle_buffer_is_not_filled_for_a_pass_that_a_take_leaves_out():
    ds = ad.range(100).map(same, pure=True).shuffle(50, seed=0).repeat().take(100)
    async with ds.open() as it:
        async for _ in it:
            await asyncio.sleep(1)
    assert it.stats().stages[0].elements == 100


@virtual
@pytest.mark.parametrize("epochs", [1, 2, 5])
async def test_an_interleave_opens_no_input_early_that_a_take_is_unlikely_to_reach(epochs):
    files = Files()
    ds = files.records(files.names.repeat()).map(slow, concurrency=4).take(epochs * files.epoch)
    assert len(await ds.to_list()) == epochs * files.epoch
    assert files.opened == list(range(8)) * epochs


@virtual
async def test_it_still_opens_early_those_that_a_take_will_reach():
    files = Files()
    async with files.records(files.names.repeat()).take(100 * files.epoch).open() as it:
        await take(it, 1)
        assert len(files.opened) == 8
        await take(it, files.epoch)
        await asyncio.sleep(1)
        assert len(files.opened) >= 20


async def a_second_later(x):
    await asyncio.sleep(1)
    return x


async def mostly_fails(x):
    return 1 // (x % 50 == 49)


WITH_ERRORS = {
    "ignored before": lambda ds: ds.map(mostly_fails).ignore_errors().take(4),
    "ignored after": lambda ds: ds.map(mostly_fails).take(4).ignore_errors(),
    "between takes": lambda ds: ds.take(1000).map(mostly_fails).ignore_errors().take(4),
}


@virtual
@pytest.mark.parametrize("name", WITH_ERRORS)
async def test_errors_that_a_take_does_not_count_leave_the_calls_concurrent(name):
    ds = WITH_ERRORS[name](ad.range(100).repeat().map(a_second_later, concurrency=50))
    start = asyncio.get_running_loop().time()
    assert await ds.to_list() == [1] * 4
    assert asyncio.get_running_loop().time() - start < 10
