import asyncio
import os

import pytest
from helpers import outcomes, resumed

import asyncdata as ad

pytestmark = pytest.mark.one_loop
PLACES = pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"concurrency": 2},
        {"executor": "inline"},
        {"executor": "process"},
        {"executor": "process", "concurrency": 2},
    ],
    ids=["thread", "threads", "inline", "process", "processes"],
)


def source_class(check=lambda index: None):
    class Source:
        def __len__(self):
            return 600

        def __getitem__(self, index):
            check(index)
            return index, "alone"

        def __getitems__(self, indices):
            return [(check(index) or index, "together") for index in indices]

    return Source


async def ways(source, **arguments):
    batches = await ad.from_source(source, **arguments).batch(50, collate=list).to_list()
    indices, how = zip(*(row for batch in batches for row in batch), strict=True)
    assert list(indices) == list(range(600))
    return set(how)


@PLACES
async def test_indices_are_fetched_together(arguments):
    assert "together" in await ways(source_class()(), **arguments)


@PLACES
async def test_errors_keep_their_positions(arguments):
    def check(index):
        if index % 100 == 77:
            raise KeyError(index)

    got = await resumed(lambda: ad.from_source(source_class(check)(), **arguments), [250])
    expected = ["KeyError" if index % 100 == 77 else index for index in range(600)]
    assert [each if each == "KeyError" else each[0] for each in got] == expected


async def test_a_death_is_blamed_on_its_own_index():
    source = source_class(lambda index: os._exit(1) if index == 400 else None)()
    got = await outcomes(ad.from_source(source, executor="process", concurrency=1))
    assert got.pop(400) == "WorkerDiedError"
    assert [index for index, _ in got] == [*range(400), *range(401, 600)]


@PLACES
async def test_a_getitems_that_would_give_other_elements_is_not_used(arguments):
    class Changed(source_class()):
        def __getitem__(self, index):
            return index, "changed"

    class Collating(source_class()):
        def __getitems__(self, indices):
            return indices, ["collated"] * len(indices)

    assert await ways(Changed(), **arguments) == {"changed"}
    assert await ways(Collating(), **arguments) == {"alone"}


@pytest.mark.parametrize("arguments", [{"seed": 1}, {"timeout": 60}], ids=["seed", "timeout"])
async def test_a_seed_or_a_timeout_means_a_call_each(arguments):
    assert await ways(source_class()(), executor="process", **arguments) == {"alone"}


@pytest.mark.parametrize("arguments", [{}, {"seed": 1}, {"pure": True}], ids=str)
async def test_an_error_names_the_index(arguments):
    source = source_class(lambda index: [][0] if index == 123 else None)()
    ds = ad.from_source(source, **arguments).global_shuffle(seed=0).filter(bool, pure=True)
    with pytest.raises(IndexError) as caught:
        await ds.to_list()
    assert "at index 123 of the source" in caught.value.__notes__


async def test_from_source_retries_and_times_out():
    class Slow:
        calls = 0

        def __len__(self):
            return 1

        async def __getitem__(self, index):
            self.calls += 1
            return self.calls if self.calls == 3 else await asyncio.Event().wait()

    assert await outcomes(ad.from_source(Slow(), timeout=0.01)) == ["TimeoutError"]
    assert await outcomes(ad.from_source(Slow(), timeout=0.01, retry=ad.Retry(3, backoff=0))) == [3]
