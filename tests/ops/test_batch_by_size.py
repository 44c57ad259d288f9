"""`batch_by_size`."""

import numpy as np
import pytest
from helpers import LAZY, fail_on, identity, outcomes, plain, resumed, stage_named
from hypothesis import given
from hypothesis import strategies as st
from models import batched_by_size

import asyncdata as ad


def test_batches_keep_the_order_and_are_padded_to_their_longest():
    documents = ad.from_items([[1], [2, 2], [3], [4] * 4, [5], [6]])
    with documents.batch_by_size(6).open_sync() as it:
        assert plain(list(it)) == [[[1, 0], [2, 2], [3, 0]], [[4] * 4], [[5], [6]]]
    assert stage_named(it, "batch_by_size").padded == 2


async def test_a_buffer_is_sorted_and_each_field_is_padded():
    documents = ad.from_items([{"ids": np.ones(n, "i2"), "n": n} for n in (4, 1, 3, 2, 1)])
    batches = documents.batch_by_size(8, size=lambda x: identity(len(x["ids"])), buffer_size=4)
    first, second = (await batches.to_list())[:2]
    assert plain(first) == {"ids": [[1, 0], [1, 1]], "n": [1, 2]}
    assert (second["ids"].dtype, second["ids"].shape) == (np.int16, (2, 4))


async def test_collate_may_be_async():
    async def joined(words):
        return await identity("+".join(words))

    batches = ad.from_items(["ab", "c", "def"]).batch_by_size(4, collate=joined)
    assert await batches.to_list() == ["ab+c", "def"]


@given(
    st.lists(st.integers(0, 9), max_size=60),
    st.integers(9, 30),
    st.integers(1, 20),
    st.sampled_from([1, 3, None]),
)
def test_batches_follow_the_model(lengths, max_size, buffer_size, read_ahead):
    documents = [[number] * length for number, length in enumerate(lengths)]
    ds = ad.from_items(documents).batch_by_size(max_size, buffer_size=buffer_size, collate=list)
    batches = list(ds.with_options(ad.Options(max_read_ahead=read_ahead)))
    assert batches == list(batched_by_size(documents, max_size, len, buffer_size))
    assert all(len(batch) * max(map(len, batch)) <= max_size for batch in batches)


@pytest.mark.parametrize("buffer_size", [1, 3])
@pytest.mark.parametrize(
    ("bad", "error"), [(7, "ValueError"), (-1, "ValueError"), (0.5, "TypeError"), (5, "BoomError")]
)
async def test_a_bad_element_is_one_error_and_loses_nothing_else(bad, error, buffer_size):
    ds = ad.from_items([2, bad, 2, 2, 3]).batch_by_size(6, size=fail_on(5), buffer_size=buffer_size)
    expected = [error, [2, 2, 2], [3]]
    assert await outcomes(ds) == await outcomes(ds.with_options(LAZY)) == expected
    assert await resumed(lambda: ds, [1, 1]) == expected


def test_an_element_over_the_limit_is_told_its_size():
    with pytest.raises(ValueError, match="size 3 does not fit in max_size=2"):
        list(ad.from_items([[1, 2, 3]]).batch_by_size(2))


def test_empty_elements_make_batches_of_bounded_length():
    batches = ad.from_items([""]).repeat().batch_by_size(3, collate=list)
    assert list(batches.take(2)) == [["", "", ""]] * 2
