"""Long lists of numbers from shuffled Parquet blocks, which are copied without Arrow's help."""

import pickle
import tempfile
import tracemalloc
from itertools import combinations, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import stored
from hypothesis import given
from hypothesis import strategies as st

import asyncdata as ad
from asyncdata._elements.list_rows import ListRows
from asyncdata._formats.parquet.long_lists import LongLists

pytestmark = pytest.mark.one_loop

ROWS = 40


@st.composite
def columns(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    dtype = np.dtype(draw(st.sampled_from(["i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8", "?"])))
    form = draw(st.sampled_from(["list", "large", "fixed", "short", "null", "null item", "number"]))
    if form == "number":
        return pa.array(np.arange(ROWS).astype(dtype))
    sizes = np.full(ROWS, 70) if form == "fixed" else rng.choice([0, 1, 150, 333], ROWS)
    offsets = np.append(0, (sizes % 7 if form == "short" else sizes).cumsum())
    missing = np.arange(offsets[-1]) == (200 if form == "null item" else -1)
    items = pa.array(rng.integers(0, 3, offsets[-1]).astype(dtype), mask=missing)
    if form == "fixed":
        return pa.FixedSizeListArray.from_arrays(items, 70)
    lists = (pa.LargeListArray if form == "large" else pa.ListArray).from_arrays(offsets, items)
    return lists.take([None if form == "null" and at == 9 else at for at in range(ROWS)])


def exact(row):
    return [
        (name, type(value), value.dtype, value.tolist(), value.flags.writeable)
        if isinstance(value, np.ndarray)
        else (name, type(value), value)
        for name, value in row.items()
    ]


def rows_and_state(unshuffled, part, stop):
    ds = unshuffled.shuffle_blocks(seed=0, block_bytes=2000).partition(*part)
    with ds.open_sync() as it:
        rows, state = list(islice(it, stop)), stored(it.state_dict())
    with ds.open_sync(state) as it:
        return list(map(exact, [*rows, *it])), pickle.loads(state["payload"])


@given(
    st.lists(columns(), min_size=1, max_size=3),
    st.sampled_from([{}, {"filters": [("id", ">", 4)]}, {"columns": ["k", "c0"]}]),
    st.sampled_from([7, ROWS]),
    st.sampled_from([(1, 0), (3, 1)]),
    st.integers(0, ROWS),
)
def test_rows_and_states_are_those_that_arrow_gives(arrays, arguments, group, part, stop):
    table = pa.table({f"c{at}": each for at, each in enumerate(arrays)})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k=1").mkdir()
        table = table.add_column(1, "id", pa.array(range(ROWS)))
        pq.write_table(table, Path(folder, "k=1", "a.parquet"), row_group_size=group)
        rows = ad.read_parquet(folder, numpy=True, **arguments)
        found = rows_and_state(rows, part, stop)
        with patch.object(LongLists, "of", lambda _: None):
            assert found == rows_and_state(rows, part, stop)
        in_order = list(map(exact, rows))
        assert all(row in in_order for row in found[0])


@pytest.fixture
def documents(tmp_path):
    tokens = pa.array([np.full(1000, at, "i4") for at in range(2000)])
    pq.write_table(pa.table({"tokens": tokens}), tmp_path / "a.parquet", row_group_size=250)
    return ad.read_parquet(tmp_path, numpy=True).shuffle_blocks(seed=0)


def test_writing_to_a_row_changes_no_other(documents):
    arrays = [row["tokens"] for row in documents.take(100)]
    assert all(each.flags.writeable and each.flags.aligned for each in arrays)
    assert not any(np.may_share_memory(*pair) for pair in combinations(arrays, 2))


def test_a_kept_row_holds_only_its_own_memory(documents):
    next(iter(documents))  # For what is imported or made once.
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        kept = [row["tokens"] for row in islice(documents, 0, None, 10)]
        held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()
    assert held < 1.5 * sum(each.nbytes for each in kept)


@given(st.lists(columns(), min_size=1, max_size=2), st.booleans(), st.integers(0, 9))
def test_pack_makes_the_same_of_views_as_of_copies(arrays, split, stop):
    @patch("asyncdata._formats.blocks.windows._RUN_BYTES", 1)  # A window's first run is of copies.
    def packed(documents):
        ds = documents.pack(200, split=split, truncate=not split).ignore_errors()
        with ds.open_sync() as it:
            rows, state = list(islice(it, stop)), stored(it.state_dict())
        with ds.open_sync(state) as it:
            return list(map(exact, [*rows, *it]))

    with tempfile.TemporaryDirectory() as folder:
        table = pa.table({f"c{at}": each for at, each in enumerate(arrays)})
        pq.write_table(table, Path(folder, "a.parquet"), row_group_size=7)
        rows = ad.read_parquet(folder, numpy=True)
        documents = rows.shuffle_blocks(seed=0, block_bytes=3000, window=2).repeat(2)
        assert packed(documents) == packed(documents.map(lambda row: row))


def documents_of(sizes, dtype="i4", names=("tokens", "labels")):
    lists = [np.arange(at, at + size).astype(dtype) for at, size in enumerate(sizes)]
    return {name: pa.array(lists) for name in names}


SIZES = [0, 3, 90, 700, 1, 200, 0, 400] * 40
SECOND_FILES = {
    "alike": documents_of(SIZES),
    "another dtype": documents_of(SIZES, "i8"),
    "fields in another order": documents_of(SIZES, names=("labels", "tokens")),
    "other fields": documents_of(SIZES, names=("ids",)),
    "unequal fields": documents_of(SIZES) | documents_of([4, *SIZES[1:]], names=("labels",)),
    "short lists": documents_of([2, 5] * 100),
}


@pytest.mark.parametrize("second", SECOND_FILES)
@pytest.mark.parametrize("length", [64, 200, 50_000])
def test_whole_windows_are_packed_as_their_documents_are(tmp_path, monkeypatch, second, length):
    def packed(documents):
        errors = []
        ds = documents.pack(length).ignore_errors(on_error=lambda e, _: errors.append(str(e)))
        with ds.batch(3).open_sync() as it:
            rows, state = list(islice(it, 1)), stored(it.state_dict())
        with ds.batch(3).open_sync(state) as it:
            return list(map(exact, [*rows, *it])), errors

    for name, fields in {"a": documents_of(SIZES), "b": SECOND_FILES[second]}.items():
        pq.write_table(pa.table(fields), tmp_path / f"{name}.parquet", row_group_size=30)
    documents = ad.read_parquet(tmp_path, numpy=True)
    documents = documents.shuffle_blocks(seed=0, block_bytes=20_000, window=2).repeat(2)
    monkeypatch.setattr("asyncdata._formats.blocks.windows._RUN_BYTES", 1)
    with patch.object(
        ListRows, "__getitem__", autospec=True, side_effect=ListRows.__getitem__
    ) as used:
        found = packed(documents)
    assert used.called
    assert found[0] == packed(documents.map(lambda row: row))[0]
    assert bool(found[1]) == (second in ("other fields", "unequal fields"))


@pytest.mark.parametrize("split", [True, False])
def test_a_packed_row_holds_none_of_the_decoded_data(documents, split):
    before = pa.total_allocated_bytes()
    kept = list(islice(documents.pack(1000, split=split), 0, None, 100))
    assert len(kept) == 20
    assert pa.total_allocated_bytes() - before < 100_000


def test_under_a_tight_budget_pack_keeps_no_second_window(documents, tmp_path):
    tight = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=2**20))
    rows = ad.read_parquet(tmp_path, numpy=True).shuffle_blocks(seed=0, block_bytes=1, window=2)
    before, seen = pa.total_allocated_bytes(), []
    real = LongLists.of

    def watching(columns):
        seen.append(pa.total_allocated_bytes() - before)
        return real(columns)

    def peak(ds):
        seen.clear()
        with patch.object(LongLists, "of", watching):
            sum(1 for _ in ds.pack(7500).with_options(tight))
        return max(seen)

    assert peak(rows) < 1.3 * peak(rows.map(lambda row: row))
