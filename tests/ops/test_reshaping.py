"""Operators whose details the conformance cases do not cover."""

import asyncio

import numpy as np
import pytest
from helpers import LAZY, BoomError, fail_on, now, outcomes, plain, stage_named

import asyncdata as ad


def test_pack_marks_segments_and_carries_a_document_over():
    documents = ad.from_items([[1] * 5, [], [2] * 5, np.full(5, 3)])
    assert plain(list(documents.pack(8, padding_value=-1))) == [
        {
            "tokens": [1, 1, 1, 1, 1, 2, 2, 2],
            "segment_ids": [1, 1, 1, 1, 1, 2, 2, 2],
            "positions": [0, 1, 2, 3, 4, 0, 1, 2],
        },
        {
            "tokens": [2, 2, 3, 3, 3, 3, 3, -1],
            "segment_ids": [1, 1, 2, 2, 2, 2, 2, 0],
            "positions": [0, 1, 0, 1, 2, 3, 4, 0],
        },
    ]


async def test_pack_never_cuts_a_document_silently():
    ds = (
        ad.from_items([[1], [2] * 9, "text", [3]])
        .pack(2, split=False)
        .map(lambda row: row["tokens"])
    )
    assert await outcomes(ds) == ["ValueError", "ValueError", [1, 3]]


def test_padding_goes_by_field():
    ds = ad.from_items(
        [
            {"ids": [], "box": np.ones((1, 2), "f4"), "words": ["a"], "label": 1, "name": "x"},
            {"ids": [7], "box": np.ones((2, 1), "f4"), "words": [], "label": 2, "name": "y"},
        ]
    )
    shapes = {"ids": [3], "box": [None, 2], "words": [None], "label": [], "name": []}
    values = {"ids": -1, "box": 0.5, "words": "?", "label": 0, "name": ""}
    [batch] = ds.padded_batch(2, padded_shapes=shapes, padding_values=values)
    assert (batch["ids"].dtype, batch["box"].dtype) == (np.int64, np.float32)
    assert plain(batch) == {
        "ids": [[-1, -1, -1], [7, -1, -1]],
        "box": [[[1, 1], [0.5, 0.5]], [[1, 0.5], [1, 0.5]]],
        "words": [["a"], ["?"]],
        "label": [1, 2],
        "name": ["x", "y"],
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"padded_shapes": [1]}, r"field \['ids'\] of shape \[2\] to \[1\]"),
        ({"padded_shapes": [2, 2]}, "axes"),
        ({"padded_shapes": {"id": [2]}}, "padded_shapes has.*'id'.*'ids'"),
        ({"padding_values": -1}, "-1 does not fit uint8"),
    ],
)
def test_padding_that_cannot_work_says_why(arguments, words):
    with pytest.raises(ValueError, match=words):
        list(ad.from_items([{"ids": np.ones(2, np.uint8)}]).padded_batch(1, **arguments))


def test_unique_compares_contents():
    items = [np.array([1, 2]), [1, 2], {"a": [1]}, {"a": [1]}, {"a": [2]}, None, None]
    assert plain(list(ad.from_items(items).unique())) == [[1, 2], {"a": [1]}, {"a": [2]}, None]


class Parity:
    """A key that cannot be hashed for 3."""

    def __init__(self, x):
        self.x = x

    def __hash__(self):
        return fail_on(3)(self.x) % 2

    def __eq__(self, other):
        return self.x % 2 == other.x % 2


async def test_a_key_that_raises_costs_a_group_only_its_own_element():
    ds = ad.range(8).group_by_window(Parity, 2).batch(100, collate=list)
    assert await outcomes(ds) == ["BoomError", [[0, 2], [1, 5], [4, 6], [7]]]


def test_padding_to_a_bucket_boundary_needs_one():
    with pytest.raises(ValueError, match="pad_to_bucket_boundary needs.*bucket_boundaries"):
        ad.from_items([[1]]).bucket_by_sequence_length(len, [], [2], pad_to_bucket_boundary=True)


@pytest.mark.parametrize("bad", [2, -1, "a", 0.5, np.array([0, 1]), np.array(0.5)], ids=repr)
async def test_a_bad_choice_is_one_error_in_its_place(bad):
    choices = ad.from_items([0, bad, np.int64(1), 0])
    ds = ad.choose_from([ad.from_items("ab"), ad.range(2)], choices)
    assert await outcomes(ds, 10) == ["a", "ValueError", 0, "b"]


def test_take_while_calls_its_function_no_further():
    calls = []
    assert len(list(ad.range(9999).take_while(lambda x: calls.append(x) or x < 500))) == 500
    assert len(calls) == 501


def test_scan_starts_each_pass_from_a_copy():
    def remember(seen, x):
        seen.append(x)
        return seen, len(seen)

    assert list(ad.range(2).scan([], remember).repeat(2)) == [1, 2, 1, 2]


async def test_an_error_in_zip_keeps_the_pairs():
    ds = ad.zip(ad.range(4).map(fail_on(1)), ad.range(4).map(fail_on(2)))
    assert await outcomes(ds) == [(0, 0), "BoomError", "BoomError", (3, 3)]


async def test_pad_to_gives_ranks_equal_steps_and_counts_the_padding():
    for rank, padded in enumerate([0, 0, 1, 1]):
        async with ad.range(10).shard(4, rank).pad_to(3).open() as it:
            assert await outcomes(it) == [*range(rank, 10, 4), *[None] * padded]
        assert stage_named(it, "pad_to").padded == padded
    assert await outcomes(ad.range(3).pad_to(2)) == [0, 1, "ValueError"]


async def test_ignore_errors_counts_lost_elements_and_truncated_sources():
    def cut(x):
        yield x
        raise BoomError

    async with ad.range(3).map(fail_on(1)).flat_map(cut).ignore_errors().open() as it:
        assert await outcomes(it) == [0, 2]
    stage = stage_named(it, "ignore_errors")
    assert (stage.errors, stage.dropped, stage.truncated) == (3, 1, 2)
    ds = ad.range(5).map(fail_on(1, 3)).ignore_errors(BoomError, max_errors=1)
    assert await outcomes(ds) == [0, 2, "BoomError", 4]


@pytest.mark.virtual_time
async def test_throttle_paces_evenly_and_does_not_save_up_idle_time():
    start, times = now(), []
    async for x in ad.range(3).throttle(10).repeat(2).with_options(LAZY):
        times.append(round(now() - start, 3))
        if len(times) == 4 and x == 0:
            await asyncio.sleep(5)
    assert times == [0, 0.1, 0.2, 0.3, 5.3, 5.4]


def test_apply_passes_the_dataset():
    assert list(ad.range(5).apply(lambda ds: ds.take(2))) == [0, 1]


async def test_ranks_that_a_filter_leaves_uneven_can_take_equal_steps():
    def batches(rank):
        return ad.range(20).shard(2, rank).filter(lambda x: x % 2 == 0 or x < 12).batch(2)

    assert [len(await batches(rank).to_list()) for rank in range(2)] == [5, 3]
    for rank, padding in enumerate([0, 2]):
        async with batches(rank).pad_to(5).open() as it:
            steps = await outcomes(it)
        assert (len(steps), steps.count(None), stage_named(it, "pad_to").padded) == (
            5,
            padding,
            padding,
        )
