"""`pack` takes many documents at once where it can, with the same results as one at a time."""

import pickle
import tracemalloc
from itertools import combinations, islice
from unittest.mock import patch

import numpy as np
import pytest
from helpers import stage_named, stored
from hypothesis import given
from hypothesis import strategies as st

import asyncdata as ad
from asyncdata._elements import arrays
from asyncdata._ops.pack.base import PackStage
from asyncdata._ops.pack.in_order import InOrderStage

pytestmark = pytest.mark.one_loop

USUAL = {
    "list": np.ndarray.tolist,
    **{
        dtype: lambda values, dtype=dtype: values.astype(dtype)
        for dtype in ("i4", "u2", "f2", "f8", "?", ">i4")
    },
}
UNUSUAL = USUAL | {
    "tuple": lambda values: tuple(values.tolist()),
    "strided": lambda values: values.astype("i4").repeat(2)[::2],
    "masked": lambda values: np.ma.array(values.astype("i4"), mask=values % 3 == 0),
    "2-D": lambda values: values.astype("i4")[:, None],
    "0-D": lambda values: np.array(len(values), "i4"),
    "longer": lambda values: np.append(values, 1).astype("i4"),
    "huge": lambda values: values.astype("u8") + np.uint64(2**63),
    "negative": np.negative,
    "complex": lambda values: values.astype("c8"),
    "text": lambda values: values.astype(str),
    "None": lambda values: [None] * len(values),
}


@st.composite
def corpora(draw):
    """Bare documents or dicts, of which a few are unlike the rest."""
    names = draw(st.sampled_from([(), ("tokens",), ("ids", "labels", "mask")]))
    forms = [draw(st.sampled_from(list(USUAL))) for _ in names or [0]]
    sizes = draw(st.lists(st.integers(0, 20), min_size=20, max_size=80))
    changes = st.sampled_from([*UNUSUAL, "reversed", "extra", "bare", "fails"])
    unusual = draw(st.dictionaries(st.integers(0, len(sizes)), changes, max_size=3))
    documents = []
    for number, size in enumerate(sizes):
        values, change = np.arange(size) + 20 * number, unusual.get(number)
        fields = [USUAL[form](values + at) for at, form in enumerate(forms)]
        if change in UNUSUAL:
            fields[-1] = UNUSUAL[change](values)
        pairs = list(zip(names, fields, strict=False))
        pairs = {"reversed": pairs[::-1], "extra": [*pairs, ("more", values)]}.get(change, pairs)
        document = dict(pairs) if pairs and change != "bare" else fields[0]
        documents.append("fails" if change == "fails" else document)
    return documents


def checked(document):
    if isinstance(document, str):
        raise KeyError(document)
    return document


def exact(value):
    """A form that compares with ==, and has the types, the dtypes and the order of keys."""
    if isinstance(value, np.ndarray):
        return type(value), value.dtype.str, value.tolist()
    if isinstance(value, dict):
        return [(key, exact(part)) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(exact, value))
    if isinstance(value, Exception):
        return repr(value), getattr(value, "__notes__", None)
    return value


async def run(ds, stops):
    """The rows and errors, the state at each stop, from which it is restored, and the padding."""
    seen, state = [], None
    for count in [*stops, 10_000]:
        async with ds.open(state) as it:
            for _ in range(count):
                try:
                    seen.append(exact(await anext(it)))
                except StopAsyncIteration:
                    return [*seen, stage_named(it, "pack").padding_share]
                except Exception as error:
                    seen.append(exact(error))
            state = stored(await it.state_dict())
            seen.append(exact(pickle.loads(state["payload"])))
    raise AssertionError("it did not end")


@given(corpora(), st.integers(1, 40), st.integers(2, 30), st.lists(st.integers(0, 25), max_size=3))
async def test_rows_errors_and_states_are_those_of_one_document_at_a_time(
    documents, length, read, stops
):
    ds = ad.from_items(documents)
    if any(isinstance(each, str) for each in documents):
        ds = ds.map(checked, executor="inline")
    ds = ds.pack(length).with_options(ad.Options(max_read_ahead=1))
    with patch.object(PackStage, "_wanted", lambda *_: read):
        in_bulk = await run(ds, stops)
        with patch.object(InOrderStage, "_feed_many", PackStage._feed_many):
            assert in_bulk == await run(ds, stops)


def reference(documents, length):
    """For each token of each row: its value, its segment id and its position."""
    tokens = ((number, token) for number, each in enumerate(documents) for token in each)
    while some := list(islice(tokens, length)):
        row, before, segment, position = [], None, 0, 0
        for number, token in some:
            segment, position = (segment, position + 1) if number == before else (segment + 1, 0)
            row.append((token, segment, position))
            before = number
        yield row + [(0, 0, 0)] * (length - len(row))


@given(
    st.lists(st.integers(0, 30) | st.integers(0, 2), min_size=30, max_size=200),
    st.integers(1, 70),
    st.lists(st.integers(0, 30), max_size=3),
)
def test_rows_follow_the_definition_across_restores(sizes, length, stops):
    documents = [np.arange(size, dtype="u2") + 30 * at for at, size in enumerate(sizes)]
    ds, rows, state = ad.from_items(documents).pack(length), [], None
    for count in [*stops, None]:
        with ds.open_sync(state) as it:
            rows += islice(it, count)
            state = stored(it.state_dict())
    found = [list(zip(*(each.tolist() for each in row.values()), strict=True)) for row in rows]
    assert found == list(reference(documents, length))
    assert all([each.dtype for each in row.values()] == ["u2", "i4", "i4"] for row in rows)


@pytest.mark.parametrize("arguments", [{}, {"split": False}, {"split": False, "bins": 4}])
def test_each_array_of_each_row_can_be_written_to_alone(arguments):
    documents = [np.arange(size) for size in (8, 8, 3, 5, 8, 7) * 10]
    pairs = ad.from_items([{"ids": each, "labels": each} for each in documents])
    arrays = [each for row in pairs.pack(8, **arguments) for each in row.values()]
    assert all(each.flags.writeable and each.flags.aligned for each in arrays)
    assert not any(np.may_share_memory(*pair) for pair in combinations(arrays + documents, 2))


def test_a_kept_row_holds_only_its_own_memory():
    rows = ad.range(4000).map(lambda at: np.full(1000, at, "i4")).pack(2048)
    next(iter(rows))  # For what is imported or made once.
    tracemalloc.start()
    try:
        kept = list(islice(rows, 0, None, 20))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1.5 * sum(each.nbytes for row in kept for each in row.values())


@given(corpora(), st.integers(1, 12), st.integers(1, 5), st.lists(st.integers(0, 9), max_size=3))
async def test_batches_and_their_states_are_those_of_one_document_at_a_time(
    documents, length, size, stops
):
    ds = ad.from_items(documents).pack(length).batch(size)
    ds = ds.with_options(ad.Options(max_read_ahead=1))
    with patch.object(PackStage, "_wanted", lambda *_: 7):
        in_bulk = await run(ds, stops)
        with patch.object(InOrderStage, "_feed_many", PackStage._feed_many):
            assert in_bulk == await run(ds, stops)


def test_each_array_of_each_batch_has_memory_of_its_own_and_no_more():
    documents = [np.arange(size) for size in (8, 8, 3, 5, 8, 7) * 40]
    batches = ad.from_items(documents).pack(8).batch(3)
    arrays = [each for batch in batches for each in batch.values()]
    assert not any(np.may_share_memory(*pair) for pair in combinations(arrays, 2))
    for array in arrays:
        owner = array
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        assert array.flags.writeable and memoryview(owner).nbytes == array.nbytes


def test_most_batches_are_made_whole_and_need_no_stacking():
    batches = ad.from_items([np.arange(10)] * 4000).pack(16).batch(4)
    with (
        patch.object(PackStage, "_wanted", lambda *_: 100),
        patch("asyncdata._elements.arrays.stacked", wraps=arrays.stacked) as stacked,
    ):
        assert len(list(batches)) == 625
    assert 0 < stacked.call_count < 3 * 625 // 5
