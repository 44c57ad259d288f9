"""What comes out equals what went in, or there is an error that names the field."""

import io
import os
import pickle
import threading
from collections import Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

import exactness
import numpy as np
import pyarrow as pa
import pytest
from exactness import (
    BIG,
    MAPPINGS,
    MASKED,
    ODD,
    REWRITTEN,
    Fields,
    columns,
    exact,
    leaves,
    sequences,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import asyncdata as ad

lengths = st.integers(0, 3)
alike = lengths.flatmap(lambda n: columns(*leaves(n), exactness.arrow_arrays(n)))
ragged = columns(lengths.flatmap(sequences))


@given(alike, st.sampled_from(MAPPINGS))
def test_batches_and_their_rows_are_exact(column, mapping):
    exactness.check_batch(column, mapping)


@given(ragged, st.sampled_from([None, 0, -100, 0.5, 2**40, ODD, "pad"]))
def test_padding_is_exact(column, value):
    exactness.check_padding(column, value)


@given(columns(lengths.flatmap(lambda n: sequences(n) | exactness.arrow_arrays(n))))
def test_packing_is_exact(column):
    exactness.check_pack(column)


@given(lengths.flatmap(lambda n: st.one_of(*leaves(n)[1:], exactness.arrow_arrays(n))))
def test_sources_are_exact(sequence):
    exactness.check_sources(sequence)


@given(alike, st.sampled_from(MAPPINGS))
def test_caches_are_exact(column, mapping):
    exactness.check_caches(column, mapping)


def batch_of(*items):
    [batch] = ad.from_items(items).batch(len(items))
    return batch


def padded(*items, value=None):
    [batch] = ad.from_items([{"x": x} for x in items]).padded_batch(9, padding_values=value)
    return batch["x"]


@pytest.mark.parametrize("length", [2, 40])
def test_integers_beyond_int64_stay_integers(length):
    rows = [[BIG] + [5] * (length - 1), [7] * length]
    for batch in (batch_of(*rows), padded(*rows), batch_of(*map(np.array, ([BIG], [7])))):
        assert (batch.dtype, batch[0, 0].item(), batch[1, 0].item()) == (np.uint64, BIG, 7)
    assert exact(list(ad.from_arrays([BIG, 5]))) == [BIG, 5]
    [row] = ad.from_items([[BIG], [7]]).pack(3)
    assert (row["tokens"].dtype, row["tokens"].tolist()) == (np.uint64, [BIG, 7, 0])


def test_numbers_that_no_dtype_holds():
    assert batch_of(ODD, 0.5) == [ODD, 0.5]
    assert batch_of([BIG], [-1]) == [[BIG], [-1]]
    assert padded([ODD], [0.5, 1]).tolist() == [[ODD, 0], [0.5, 1]]
    with pytest.raises(ValueError, match=r"\['tokens'\].*int64 and uint64"):
        list(ad.from_items([[BIG], [-1]]).pack(2))


def test_a_vectorized_function_gets_no_numbers_that_it_would_round():
    [batch] = ad.from_items([BIG, 5]).map(np.abs).batch(2).with_options(REWRITTEN)
    assert exact(batch) == [BIG, 5]


def test_large_arrays_are_exact_when_the_map_fills_the_batch():
    rows = [np.full(1 << 17, 0.5), np.full(1 << 17, ODD), np.ma.masked_all(1 << 17)]
    ds = ad.from_items([0, 1, 0, 2]).map(lambda at: Fields(x=rows[at]), concurrency=2)
    batches = list(ds.batch(2).with_options(REWRITTEN))
    assert [exact([row[0] for row in b["x"]]) for b in batches] == [[0.5, ODD], [0.5, MASKED]]
    assert {type(batch) for batch in batches} == {Fields}


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "c16", ">i4"])
@pytest.mark.parametrize("side", [4, 32, 128, 300])
def test_arrays_of_any_size_and_layout_are_stacked_exactly(dtype, side):
    plain = np.random.default_rng(0).integers(3, size=(side, side)).astype(dtype)
    for rows in ([plain, plain[::-1].copy()], [plain, plain.T], [plain[::-1], plain]):
        batch = batch_of(*rows)
        assert batch.tolist() == [row.tolist() for row in rows]
        assert batch.dtype.char == plain.dtype.char and batch.flags.writeable


def test_masks_are_kept():
    row = np.ma.masked_equal([1.0, -9999.0], -9999.0)
    batch = batch_of(np.ones(2), row)
    assert batch.filled().tolist() == [[1, 1], [1, -9999]]
    assert batch.tolist() == [[1, 1], [1, None]]
    assert padded(row, [1, 2, 3]).tolist() == [[1, None, 0], [1, 2, 3]]
    assert padded([1], [1, 2], value=np.ma.masked).tolist() == [[1, None], [1, 2]]
    assert batch_of(np.ma.masked, ODD).tolist() == [None, ODD]
    assert batch_of([1] * 40, [1] * 39 + [np.ma.array(2, mask=True)]).count() == 79


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("u1", -100),
        ("?", -100),
        ("i8", 0.5),
        ("i8", np.nan),
        ("f2", 1e10),
        ("f2", 1e-10),
        ("f4", 1j),
        ("f4", "1"),
        ("U1", 0),
        ("M8[D]", np.datetime64("2020-01-01T12")),
        ("u1,f4", -1),
    ],
)
def test_a_padding_value_that_would_change_is_refused(dtype, value):
    with pytest.raises(ValueError, match=r"field \['x'\].*does not fit"):
        padded(np.zeros(1, dtype), np.zeros(2, dtype), value=value)


def test_padding_values_that_fit():
    assert padded(np.ones(0, "f4"), np.ones(1, "f4"), value=0.1)[0, 0] == np.float32(0.1)
    assert padded(np.ones(0, "f2"), np.ones(1, "f2"), value=-np.inf)[0, 0] == -np.inf
    assert padded(np.array(["a"]), np.array(["b", "c"]), value="<pad>")[0, 1] == "<pad>"
    assert padded(np.ones(1, bool), np.ones(1, bool), value=-100).tolist() == [[True], [True]]
    assert padded([], [], value="<pad>") == [[], []]


def test_a_list_of_unlike_fields_is_told_to_be_a_tuple():
    element = {"x": [np.ones((2, 2)), 1]}
    for ds in (ad.from_items([element]).batch(1), ad.from_items([element]).padded_batch(1)):
        with pytest.raises(ValueError, match=r"field \['x'\].*Use a tuple"):
            list(ds)


class Measured(UserDict):
    def __init__(self, unit, data):
        super().__init__(data)
        self.unit = unit


class Doubling(OrderedDict):
    def __init__(self, data):
        super().__init__({key: 2 * value for key, value in data.items()})


def test_a_mapping_with_its_own_constructor_is_rebuilt_where_that_is_possible():
    batch = batch_of(Measured("km", {"x": 1}), Measured("km", {"x": 2}))
    assert (type(batch), batch.unit, exact(batch)) == (Measured, "km", {"x": [1, 2]})
    assert type(batch_of(Measured("km", {"x": 1}), Measured("m", {"x": 2}))) is dict
    batch = batch_of(Doubling({"x": 1}))
    assert (type(batch), exact(batch)) == (Doubling, {"x": [2]})
    assert batch_of(defaultdict(list, x=1)).default_factory is list


@pytest.mark.parametrize("mapping", [Counter, lambda data: defaultdict(int, data)])
def test_a_missing_key_is_not_made_up(mapping):
    with pytest.raises(ValueError, match=r"keys \['a'\].*keys \['b'\]"):
        batch_of(mapping({"a": 1}), mapping({"b": 1}))


@pytest.mark.parametrize("make", [pa.Table, pa.RecordBatch])
def test_the_rows_of_an_arrow_table_are_dicts(make):
    rows = [{"id": ODD, "name": "a"}, {"id": None, "name": "b"}, {"id": 3, "name": None}]
    table = make.from_pydict({name: [row[name] for row in rows] for name in rows[0]})
    for source in (ad.from_items, ad.from_source, ad.from_arrays):
        assert list(source(table)) == rows
        assert sorted(source(table).global_shuffle(seed=1), key=rows.index) == rows
    assert list(ad.from_items([table]).unbatch()) == rows
    assert [batch["id"] for batch in ad.from_items([table]).rebatch(3)] == [[ODD, None, 3]]
    with pytest.raises(ValueError, match=r"field \['a'\] names 2 columns"):
        ad.from_items(make.from_arrays([pa.array([1]), pa.array([2])], names=["a", "a"]))


def test_an_arrow_time_keeps_its_zone():
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    assert list(ad.from_arrays(pa.array([noon]))) == [noon]


@dataclass
class Record:
    values: list


class Box:
    def __init__(self):
        self.values = [0]
        self.itself = self
        self.lock = threading.Lock()


class Slotted:
    __slots__ = ("unset", "values")

    def __init__(self):
        self.values = [0]


class Tokens(list):
    pass


def objects(value):
    return np.fromiter([value], object)


@pytest.mark.parametrize(
    ("make", "inside"),
    [
        (lambda: exactness.memmap_of(np.zeros((1, 1)))[0], lambda x: x),
        (lambda: np.ma.zeros(1), lambda x: x),
        (lambda: np.zeros(1, "i4,i4")[0], lambda x: x),
        (lambda: objects([0]), lambda x: x[0]),
        (lambda: Fields(x=[0]), lambda x: x["x"]),
        (lambda: Tokens([[0]]), lambda x: x[0]),
        (lambda: UserList([0]), lambda x: x),
        (lambda: deque([[0]]), lambda x: x[0]),
        (lambda: SimpleNamespace(values=[0]), lambda x: x.values),
        (lambda: (Record([0]),), lambda x: x[0].values),
        (Box, lambda x: x.itself.values),
        (Slotted, lambda x: x.values),
        (lambda: io.BytesIO(b"\0"), lambda x: x.getbuffer()),
    ],
)
def test_working_in_place_leaves_the_next_epoch_alone(make, inside):
    def add_one(element):
        inside(element)[0] += 1
        return int(inside(element)[0])

    assert list(ad.from_items([make()]).cache().map(add_one).repeat(3)) == [1, 1, 1]
    assert list(ad.range(0).pad_to(3, make()).map(add_one)) == [1, 1, 1]


class Row(tuple):
    """As Spark's: each value is an argument, and the names are an attribute."""

    def __new__(cls, *values):
        return super().__new__(cls, values)


def test_a_cached_tuple_of_another_type_keeps_its_values_and_attributes():
    def make(_):
        row = Row(1, [2])
        row.names = ["a", "b"]
        return row

    def change(row):
        row[1].append(3)
        row.names.append("c")
        return row

    rows = list(ad.range(1).map(make).cache().map(change).repeat(3))
    assert [(type(row), row, row.names) for row in rows] == [(Row, (1, [2, 3]), list("abc"))] * 3


def test_a_cached_stat_result_keeps_the_fields_that_are_not_its_items():
    status = os.stat(__file__)
    cached = ad.range(1).map(lambda _: status).cache().repeat(2)
    assert [each.st_mtime_ns for each in cached] == [status.st_mtime_ns] * 2


def test_a_cached_image_is_copied_with_its_format():
    def add_one(image):
        image.putpixel((0, 0), image.getpixel((0, 0)) + 1)
        return image.getpixel((0, 0)), image.format, dict(image.getexif())

    Image.new("L", (1, 1)).save(file := io.BytesIO(), "PNG")
    ds = ad.from_items([file]).map(Image.open).cache().map(add_one)
    assert list(ds.repeat(3)) == [(1, "PNG", {})] * 3


def test_what_is_not_data_is_not_copied():
    class Model:
        def __init__(self):
            self.weights = np.ones(3)

        def __call__(self):
            pass

    class Marker:
        pass

    tools = [Model(), Marker(), object(), threading.Event(), iter([1]), ad.range(1), np, Model]
    *_, replayed = ad.from_items([tools]).cache().repeat(2)
    assert replayed is not tools
    assert list(map(id, replayed)) == list(map(id, tools))


def test_a_disk_cache_keeps_what_an_array_would_drop(tmp_path):
    values = [np.str_("a\0"), np.bytes_(b"a\0"), np.ones(1, np.dtype("f4", metadata={"unit": "m"}))]
    *_, got = ad.from_items([values]).cache(tmp_path).repeat(2)
    assert (got[:2], got[2].dtype.metadata) == (["a\0", b"a\0"], {"unit": "m"})


def test_a_plan_over_a_table_can_be_pickled():
    for source in (ad.from_source, ad.from_arrays):
        assert list(pickle.loads(pickle.dumps(source(pa.table({"a": [1]}))))) == [{"a": 1}]
