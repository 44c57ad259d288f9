"""`pack` with fields, bins and truncation."""

from collections import UserDict
from types import MappingProxyType

import numpy as np
import pytest
from helpers import outcomes, plain, resumed, stage_named
from hypothesis import given
from hypothesis import strategies as st
from models import best_fit

import asyncdata as ad
from asyncdata._stored import version1


def tokens_of(row):
    return row["tokens"][row["segment_ids"] > 0]


@pytest.mark.parametrize("mapping", [dict, UserDict, MappingProxyType])
def test_fields_are_split_together_and_padded_by_name(mapping):
    documents = [
        {"ids": [1, 2, 3], "labels": np.array([-100, 2, 3], "i2"), "mask": [False, True, True]},
        {"ids": [], "labels": [], "mask": []},
        {"mask": [True, True], "labels": np.array([4, 5], "i2"), "ids": (4, 5)},
    ]
    padding = {"labels": -100, "mask": False}
    rows = list(ad.from_items(list(map(mapping, documents))).pack(4, padding_value=padding))
    assert plain(rows) == [
        {
            "ids": [1, 2, 3, 4],
            "labels": [-100, 2, 3, 4],
            "mask": [False, True, True, True],
            "segment_ids": [1, 1, 1, 2],
            "positions": [0, 1, 2, 0],
        },
        {
            "ids": [5, 0, 0, 0],
            "labels": [5, -100, -100, -100],
            "mask": [True, False, False, False],
            "segment_ids": [1, 0, 0, 0],
            "positions": [0, 0, 0, 0],
        },
    ]
    for row in rows:
        assert [each.dtype for each in row.values()] == ["i8", "i2", bool, "i4", "i4"]


def test_one_padding_value_serves_every_field():
    [row] = ad.from_items([{"a": [1], "b": [0.5]}]).pack(2, padding_value=7)
    assert plain((row["a"], row["b"])) == ([1, 7], [0.5, 7])


@pytest.mark.parametrize(
    "arguments", [{}, {"split": False}, {"split": False, "bins": 3, "truncate": True}]
)
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": [1], "b": "x"}, r"\['b'\].*not str"),
        ({"a": [1], "b": 3}, r"\['b'\].*not int"),
        ({"a": [1], "b": [[1, 2]]}, r"\['b'\].*shape \(1, 2\)"),
        ({"a": [1] * 300, "b": [1] * 299 + [None]}, r"\['b'\].*no numeric dtype"),
        ({"a": [1], "b": [2**63 + 1]}, r"\['b'\].*int64 and uint64"),
        ({"a": [1]}, r"fields \['a'\]: the first one had \['a', 'b'\]"),
        ([1], r"fields \['tokens'\]"),
        ({}, "no fields"),
    ],
)
async def test_a_bad_document_is_one_error_and_loses_nothing_else(bad, message, arguments):
    def make():
        return ad.from_items([{"a": [1], "b": [-2]}, bad, {"a": [3], "b": [4]}]).pack(
            3, **arguments
        )

    with pytest.raises(ValueError, match=message):
        await make().to_list()
    row = {"a": [1, 3, 0], "b": [-2, 4, 0], "segment_ids": [1, 2, 0], "positions": [0, 0, 0]}
    assert await resumed(make, [0, 1]) == ["ValueError", row]


@pytest.mark.parametrize(
    ("document", "padding", "message"),
    [
        ({"ids": [1], "positions": [0]}, 0, r"\['positions'\].*rename"),
        ({"labels": [1]}, {"label": -100}, r"'label'.*\['labels'\]"),
        ({"labels": np.ones(1, "u1")}, {"labels": -100}, r"\['labels'\].*-100 does not fit uint8"),
    ],
)
def test_a_name_or_a_padding_value_that_does_not_fit_is_named(document, padding, message):
    with pytest.raises(ValueError, match=message):
        list(ad.from_items([document]).pack(2, padding_value=padding))


async def test_the_first_documents_fields_hold_after_a_restore():
    ds = ad.from_items([{"a": [1]}, {"b": [2]}, {"a": [3]}]).pack(1)
    assert await resumed(lambda: ds, [1]) == await outcomes(ds)
    assert (await outcomes(ds))[1] == "ValueError"


def test_a_document_goes_where_it_fits_best_and_the_fullest_row_leaves():
    documents = [[1] * 6, [2] * 7, [3] * 2, [4] * 10, [5] * 5, [6] * 4, [7] * 8]
    rows = ad.from_items(documents).pack(10, split=False, bins=2).map(tokens_of)
    assert plain(list(rows)) == [[4] * 10, [2] * 7 + [3] * 2, [1] * 6 + [6] * 4, [5] * 5, [7] * 8]


def test_a_row_that_has_to_leave_trades_a_document_for_a_longer_one():
    documents = [[1] * 6, [2] * 3, [3] * 4, [4] * 4, [5] * 7]
    rows = ad.from_items(documents).pack(10, split=False, bins=2).map(tokens_of)
    assert plain(list(rows)) == [[1] * 6 + [3] * 4, [2] * 3 + [4] * 4, [5] * 7]


@given(st.lists(st.integers(0, 9), max_size=60), st.integers(2, 6), st.sampled_from([1, 3, None]))
def test_bins_follow_the_model_whatever_the_size_of_reads(lengths, bins, read_ahead):
    documents = [[number] * length for number, length in enumerate(lengths)]
    rows = ad.from_items(documents).pack(9, split=False, bins=bins).map(tokens_of)
    rows = rows.with_options(ad.Options(max_read_ahead=read_ahead))
    assert plain(list(rows)) == list(best_fit(documents, 9, bins))


@pytest.mark.parametrize("length", [2048, 4096])
def test_64_bins_leave_under_one_percent_of_padding(length):
    lengths = np.random.default_rng(0).lognormal(6.5, 0.9, 20_000).astype(int)
    documents = ad.from_items([np.ones(each, "u1") for each in lengths])
    with documents.pack(length, split=False, bins=64, truncate=True).open_sync() as it:
        counts = [int(row["tokens"].sum()) for row in it]
    stats = stage_named(it, "pack")
    assert sum(counts) == lengths.clip(max=length).sum()
    assert stats.truncated == (lengths > length).sum()
    assert stats.padded == length * len(counts) - sum(counts)
    assert stats.padded < 0.01 * length * len(counts)


def test_truncate_keeps_the_start_of_every_field():
    documents = ad.from_items([{"a": [1], "b": [2]}, {"a": [1, 2, 3], "b": [4, 5, 6]}])
    rows = documents.pack(2, split=False, truncate=True).map(lambda row: (row["a"], row["b"]))
    assert plain(list(rows)) == [([1, 0], [2, 0]), ([1, 2], [4, 5])]


@pytest.mark.parametrize("new", [{"bins": 2}, {"truncate": True}, {"padding_value": {"tokens": 0}}])
def test_new_arguments_match_no_state_or_cache_from_without_them(new):
    documents = ad.from_items([[1], [2]])
    before, after = documents.pack(2, split=False), documents.pack(2, split=False, **new)
    assert version1.cache_key(before) != version1.cache_key(after)
    lines = ["", "pack(2, 0, False)"]
    assert version1.upgraded_fingerprint(lines, before._node)[1] == before._node.entry()
    assert version1.upgraded_fingerprint(lines, after._node)[1] != after._node.entry()
    with before.open_sync() as it, pytest.raises(ad.StateError, match=next(iter(new))):
        after.open_sync(it.state_dict())
