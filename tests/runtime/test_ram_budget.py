"""A pipeline holds at most 1.25 times its RAM budget, plus the elements that are being worked on."""

import asyncio
import collections
import dataclasses
import threading
import time
import weakref
from itertools import islice

import numpy as np
import pytest
from free_threading import FREE_THREADED
from PIL import Image

import asyncdata as ad
from asyncdata._elements.sizes import size_of

pytestmark = [
    pytest.mark.one_loop,
    pytest.mark.skipif(FREE_THREADED, reason="an object outlives its use while its thread idles"),
]

LARGE, BUDGET = 100_000, 1_600_000
OPTIONS = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=BUDGET))
FITTING = 1.25 * BUDGET / LARGE


class Arrays:
    """Counts the large arrays that are alive."""

    def __init__(self):
        self.now = self.peak = 0
        self._lock = threading.RLock()

    def _change(self, by):
        with self._lock:
            self.now += by
            self.peak = max(self.peak, self.now)

    def large(self, _=None, size=LARGE):
        weakref.finalize(array := np.empty(size, np.uint8), self._change, -1)
        self._change(1)
        return array

    def growing(self, x):
        return self.large() if x >= 4000 else np.empty(100, np.uint8)

    async def read(self, ds):
        """Quickly while the elements are small, so that the demand is high when they grow."""
        count = 0
        async for element in ds.with_options(OPTIONS):
            del element
            count += 1
            if self.now:
                await asyncio.sleep(0.0005)
        return count


def generated(fn, count=4100):
    return ad.from_iterable(lambda: (fn(x) for x in range(count)))


def generated_async(fn, count=4100):
    async def elements():
        for x in range(count):
            yield fn(x)

    return ad.from_iterable(elements)


def mapped(fn, count=4100, **arguments):
    return ad.range(count).map(fn, **arguments)


def awaited(fn):
    async def call(x):
        return fn(x)

    return mapped(call)


# Each with the number of its calls and iterators that can be at work together.
MAKERS = {
    "map": (mapped, 1),
    "pure": (lambda fn: mapped(fn, pure=True), 1),
    "async": (awaited, 1),
    "concurrent": (lambda fn: mapped(fn, concurrency=4), 4),
    "generator": (generated, 1),
    "async_generator": (generated_async, 1),
    "in_a_dict": (lambda fn: mapped(lambda x: {"id": x, "pair": (x, fn(x))}), 1),
    "generated_in_a_dict": (lambda fn: generated(lambda x: {"id": x, "array": fn(x)}), 1),
    "scan": (lambda fn: ad.range(4100).scan(0, lambda state, x: (state, fn(x))), 1),
    "interleave": (lambda fn: ad.range(2).parallel_interleave(lambda _: generated(fn), 2), 2),
    "lanes": (lambda fn: ad.lanes(lambda *_: mapped(fn), 4, global_batch_size=4), 8),
    "inner_buffers": (lambda fn: ad.range(4).interleave(lambda _: mapped(fn).prefetch(64), 4), 4),
}


@pytest.mark.parametrize("after", ["prefetch", "background", None])
@pytest.mark.parametrize("name", MAKERS)
async def test_elements_that_grow_suddenly(name, after):
    arrays, (make, at_work) = Arrays(), MAKERS[name]
    ds = make(arrays.growing)
    assert await arrays.read(getattr(ds, after)() if after else ds) % 4100 == 0
    assert arrays.peak <= FITTING + at_work + 1


@pytest.mark.parametrize("make", [mapped, generated, generated_async])
async def test_one_element_in_ten_is_large(make):
    arrays = Arrays()
    ds = make(lambda x: arrays.large() if x % 10 == 5 else None, 1000).prefetch(1000)
    assert await arrays.read(ds) == 1000
    assert arrays.peak <= FITTING + 2


@pytest.mark.parametrize("make", [mapped, generated, generated_async])
@pytest.mark.parametrize("reader", ["zip", "map", "skip", "shard", "filter"])
async def test_a_stage_that_asks_for_many_large_elements_and_keeps_none(make, reader):
    arrays = Arrays()
    source, slow = make(arrays.large, 128), mapped(lambda x: time.sleep(0.0005) or x, 128)
    ds = {
        "zip": ad.zip(source, slow).map(lambda pair: pair[1]).batch(128),
        "map": source.map(lambda array: time.sleep(0.0005) or len(array)).batch(128),
        "skip": source.skip(127),
        "shard": source.shard(128, 127),
        "filter": source.enumerate().filter(lambda pair: pair[0] == 127),
    }[reader]
    assert await arrays.read(ds) == 1
    assert arrays.peak <= FITTING


async def test_elements_that_grow_to_a_middle_size():
    arrays, size, budget = Arrays(), 20_000, 400_000
    ds = mapped(lambda x: arrays.large(size=size) if x >= 10_000 else np.empty(9), 12_000)
    options = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=budget))
    assert await ds.with_options(options).reduce(0, lambda count, _: count + 1) == 12_000
    assert arrays.peak * size <= budget


async def test_a_mix_in_lanes_reads_few_large_elements_ahead():
    def lane(count, index):
        sources = [ad.from_items([np.zeros(10**5, np.int32)]).repeat().pack(8192)] * 2
        return ad.mix(sources, [9, 1], by=lambda row: len(row["tokens"]))

    async with ad.lanes(lane, 2, global_batch_size=2).with_options(OPTIONS).open() as it:
        for used in range(1, 1000):
            row = await anext(it)
            made = sum(each.elements for each in it.stats().stages if each.name == "pack")
            assert 0 <= (made - used) * size_of(row) <= 1.25 * BUDGET


async def test_a_mix_in_lanes_of_small_elements_and_a_few_large_ones():
    arrays, size, budget = Arrays(), 1_000_000, 8_000_000
    options = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=budget))
    source = mapped(lambda x: arrays.large(size=size) if x % 20 == 13 else np.empty(9), 10**6)
    ds = ad.lanes(lambda *_: ad.mix([source] * 2, [9, 1], by=lambda _: 1), 4, global_batch_size=4)
    with ds.with_options(options).open_sync() as it:
        assert sum(1 for _ in islice(it, 9000)) == 9000
    assert arrays.peak <= 1.25 * budget / size + 12  # One for each source and each lane.


async def test_pictures_of_no_size_can_be_buffered():
    ds = mapped(lambda _: Image.new("L", (0, 0)), 50).prefetch(8)
    assert [await asyncio.sleep(0.001, each.size) async for each in ds] == [(0, 0)] * 50


async def test_write_tfrecord(tmp_path):
    arrays = Arrays()
    ds = mapped(lambda _: memoryview(arrays.large()), 200).with_options(OPTIONS)
    [path] = await ad.write_tfrecord(ds, tmp_path / "a.tfrecord")
    assert await ad.read_tfrecord(path).map(len).to_list() == [LARGE] * 200
    assert arrays.peak <= FITTING


async def test_a_jobs_writer(tmp_path):
    arrays = Arrays()
    ds = mapped(lambda x: {"__key__": str(x), "bin": memoryview(arrays.large())}, 200).with_options(
        OPTIONS
    )
    await ad.write_webdataset(ds, tmp_path / "out")
    assert arrays.peak <= FITTING + 2


async def test_parts_that_have_ended_give_up_their_share():
    ds = ad.range(0)
    for _ in range(100):
        ds = ds.concatenate(ad.range(2).prefetch(2))
    async with ds.with_options(OPTIONS).open() as it:
        for _ in range(199):
            await anext(it)
        run = it._session.run
        assert run.byte_limit(run.place) >= BUDGET // 3


@dataclasses.dataclass
class Record:
    field: object


def in_object_array(value):
    array = np.empty((2, 2), object)
    array[1, 1] = value
    return array


HOLDERS = {
    "17th field": lambda value: {**dict.fromkeys(range(16), 0), "last": value},
    "middle of 1,000 fields": lambda value: {at: value if at == 501 else "" for at in range(1000)},
    "tuple": lambda value: (*range(100), value, 0),
    "list": lambda value: [*range(20), value, *range(20)],
    "object array": in_object_array,
    "deque": lambda value: collections.deque([value]),
    "UserDict": lambda value: collections.UserDict(a=[value]),
    "dataclasses": lambda value: Record({"a": [Record(Record(value))]}),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_large_array_is_found_wherever_it_is(name):
    assert 10**7 <= size_of(HOLDERS[name](np.empty(10**7, np.uint8))) <= 1.01 * 10**7


def test_a_long_list_is_sampled_along_its_length():
    assert 0.8 < size_of([b""] * 500 + [bytes(10_000)] * 500) / 5_000_000 < 1.25


def test_measuring_a_value_that_contains_itself_looks_at_few_parts():
    class Counted:
        looks = 0

        @property
        def nbytes(self):
            Counted.looks += 1
            return 0

    value = {at: Counted() for at in range(50)}
    value.update({-at: value for at in range(1, 50)})
    assert size_of(value) > 0 and Counted.looks < 20_000
