import threading
from collections import namedtuple

import numpy as np
import pytest
from helpers import BoomError, outcomes, plain

import asyncdata as ad


async def test_range_is_pythons():
    assert await ad.range(7, -3, -4).to_list() == [7, 3, -1]
    assert await ad.range(10**30, 10**31).take(2).to_list() == [10**30, 10**30 + 1]


async def test_from_items_is_not_changed_by_changing_the_list():
    items = [1, None, "a"]
    ds = ad.from_items(items)
    items.clear()
    assert await ds.to_list() == [1, None, "a"]


async def test_from_arrays_keeps_the_structure():
    Pair = namedtuple("Pair", "x name")
    rows = await ad.from_arrays({"p": Pair(np.eye(2), ["a", "b"]), "y": [5, 6]}).to_list()
    assert plain(rows) == [{"p": ([1, 0], "a"), "y": 5}, {"p": ([0, 1], "b"), "y": 6}]
    assert rows[1]["p"].name == "b"


@pytest.mark.parametrize("concurrency", [None, 3])
async def test_from_source_sync_and_async(concurrency):
    class Squares:
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return index**2

    class AsyncSquares(Squares):
        async def __getitem__(self, index):
            return index**2

    for source in (Squares(), AsyncSquares()):
        assert await ad.from_source(source, concurrency=concurrency).to_list() == [0, 1, 4, 9, 16]


async def test_from_iterable_takes_iterables_and_functions():
    async def numbers():
        yield 1
        yield 2

    async def fetch_list():
        return [1, 2]

    for source in (
        [1, 2],
        {1: 0, 2: 0},
        numbers,
        lambda: numbers(),
        lambda: iter([1, 2]),
        fetch_list,
    ):
        assert await ad.from_iterable(source).repeat(2).to_list() == [1, 2, 1, 2]


async def test_a_second_pass_over_a_one_shot_iterator_is_an_error():
    shared = iter([1, 2])
    for source in (iter([1, 2]), lambda: shared):
        ds = ad.from_iterable(source)
        assert await ds.to_list() == [1, 2]
        with pytest.raises(RuntimeError, match="only once"):
            await ds.to_list()


async def test_one_thread_starts_advances_and_closes_an_iterator():
    threads = set()

    def rows():
        try:
            for x in range(10**9):
                threads.add(threading.get_ident())
                yield x
        finally:
            threads.add(threading.get_ident())
            closed.set()

    closed = threading.Event()
    await ad.from_iterable(rows).take(5000).to_list()
    assert closed.is_set()
    assert len(threads) == 1
    assert threading.get_ident() not in threads


async def test_a_generator_that_failed_is_finished():
    def rows():
        yield from (0, 1)
        raise BoomError

    assert await outcomes(ad.from_iterable(rows)) == [0, 1, "BoomError"]
