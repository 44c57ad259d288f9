import asyncio
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import fail_on, now, outcomes, plain, stage_named

import asyncdata as ad

Point = namedtuple("Point", "x y")


@dataclass(frozen=True)
class Sample:
    tokens: list
    point: Point
    text: str


async def batched(items, **arguments):
    return await ad.from_items(items).batch(len(items), **arguments).first()


async def test_collates_through_structures():
    batch = await batched([{"s": Sample([i, i], Point(i, 0.5), "t")} for i in range(2)])
    sample = batch["s"]
    assert isinstance(sample, Sample)
    assert (sample.tokens.dtype, sample.point.y.dtype) == (np.int64, np.float64)
    assert plain(sample) == {
        "tokens": [[0, 0], [1, 1]],
        "point": ([0, 1], [0.5, 0.5]),
        "text": ["t", "t"],
    }


@pytest.mark.parametrize(
    "items",
    [
        [b"a\0", b"b"],
        [1, "a"],
        [1, None],
        [1, type("Row", (), {"__index__": lambda _: 3})()],
        [2**63, -1],
        [10**30, 1],
        [["a"], ["b", "c"]],
        [[], ["a"]],
    ],
)
async def test_what_an_array_would_change_stays_a_list(items):
    assert await batched(items) == items


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (
            [{"a": {"b": np.ones(2)}}, {"a": {"b": np.ones(3)}}],
            r"field \['a'\]\['b'\].*\(2,\).*\(3,\)",
        ),
        ([{"a": 1}, {"b": 1}], r"keys \['a'\].*keys \['b'\]"),
        ([{"a": 1}, {"a": 1, "b": 1}], "keys"),
        ([(1, 2), (1, 2, 3)], "a tuple of 2.*a tuple of 3"),
        ([Point([1], 0), Point([1, 2], 0)], r"field \.x"),
        ([1, [1, 2]], r"shape \(\).*shape \(2,\)"),
    ],
)
async def test_unlike_elements_are_an_error_that_names_the_field(items, message):
    with pytest.raises(ValueError, match=message):
        await batched(items)


@pytest.mark.parametrize(
    "items",
    [[1, -(2**63)], [1, True], [1, np.uint64(2)], [1, 2.5], [1, 1j], [2**63, 2**63]],
    ids=str,
)
async def test_a_batch_that_starts_with_an_int_is_what_numpy_makes(items):
    batch = await ad.from_items(items).batch(2).first()
    assert (batch.dtype, batch.tolist()) == (np.array(items).dtype, items)
    assert batch.flags.writeable


async def test_a_bad_batch_fails_alone():
    ds = ad.from_items([[1], [2], [3], [4, 4], [5], [6]]).batch(2)
    assert await outcomes(ds) == [[[1], [2]], "ValueError", [[5], [6]]]


async def test_an_error_leaves_the_partial_batch():
    assert await outcomes(ad.range(6).map(fail_on(1)).batch(3)) == ["BoomError", [0, 2, 3], [4, 5]]


async def test_collate_functions():
    async def total(items):
        return sum(items)

    assert await batched([1, 2], collate=list) == [1, 2]
    assert await batched([1, 2], collate=total) == await batched([1, 2], collate=sum) == 3


async def test_large_batches_are_copied_on_a_thread():
    async with ad.range(5).map(lambda x: np.full(300_000, x)).batch(2).open() as it:
        assert [batch[:, 0].tolist() async for batch in it] == [[0, 1], [2, 3], [4]]
    assert stage_named(it, "batch").executor == "thread"


async def test_a_dropped_remainder_is_counted():
    async with ad.range(7).batch(5, drop_remainder=True).open() as it:
        assert await outcomes(it) == [[0, 1, 2, 3, 4]]
    assert stage_named(it, "batch").dropped == 2


def arriving_at(*times):
    async def source():
        for index, time in enumerate(times):
            await asyncio.sleep(time - now())
            yield index

    return ad.from_iterable(source)


@pytest.mark.virtual_time
async def test_a_partial_batch_leaves_after_max_wait():
    ds = arriving_at(1, 1.005, 1.01, 5, *[6] * 9).batch(8, max_wait=0.02)
    got = [(now(), batch.tolist()) async for batch in ds]
    assert got == [(1.02, [0, 1, 2]), (5.02, [3]), (6, [4, 5, 6, 7, 8, 9, 10, 11]), (6, [12])]


@pytest.mark.virtual_time
async def test_max_wait_counts_from_the_arrival_even_if_nobody_was_reading():
    async with arriving_at(0, 2, 100).batch(8, max_wait=1).open() as it:
        await anext(it)
        await asyncio.sleep(9)
        assert (plain(await anext(it)), now()) == ([1], 10)
