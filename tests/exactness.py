"""The rule that no operator changes a value, as checks, and strategies for values to try it on."""

import tempfile
from collections import Counter, OrderedDict, UserDict, defaultdict
from collections.abc import Mapping
from functools import partial
from types import MappingProxyType

import numpy as np
import pyarrow as pa
from helpers import rewriting
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import asyncdata as ad

BIG = 2**63 + 12345
ODD = 2**53 + 1  # The first integer that float64 rounds.
MASKED = ("masked",)
NANOSECONDS = {"D": 86400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
REWRITTEN = rewriting("map_and_batch_fusion", "parallel_batch", "map_vectorization")


class Fields(UserDict):
    pass


def exact(value):
    """Python values that are equal only if the given ones are, whatever holds those."""
    if value is np.ma.masked:
        return MASKED
    if isinstance(value, np.ma.MaskedArray) and not value.ndim:
        return MASKED if value.recordmask else exact(value.data[()])
    if isinstance(value, np.ndarray):
        return [exact(row) for row in value] if value.ndim else exact(value[()])
    if isinstance(value, np.datetime64 | np.timedelta64):
        unit = NANOSECONDS[np.datetime_data(value.dtype)[0]]
        return value.dtype.kind, None if np.isnat(value) else int(value.astype("i8")) * unit
    if isinstance(value, np.void) and value.dtype.names:
        return {name: exact(value[name]) for name in value.dtype.names}
    if isinstance(value, Mapping):
        return {key: exact(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(exact, value))
    if isinstance(value, pa.Scalar):
        return exact(value.as_py())
    if isinstance(value, pa.Array | pa.ChunkedArray) or hasattr(value, "iloc"):
        return list(map(exact, value))
    if type(value).__name__ == "NAType":
        return ("NA",)
    if hasattr(value, "tolist") and not isinstance(value, str | bytes | np.longdouble):
        return exact(value.tolist())
    return ("NaN",) if value != value else value


def memmap_of(array):
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, array.dtype, "w+", shape=array.shape)
    mapped[...] = array
    return mapped


EDGES = [0, 1, -1, 255, 2049, 2**24 + 1, ODD, -ODD, 2**63 - 1, -(2**63), BIG, 2**64 - 1]
ints = st.sampled_from([*EDGES, 2**64, 10**30, 10**400]) | st.integers(-3, 3)
numbers = ints | st.floats() | st.booleans() | st.sampled_from([0.5, 1j])
texts = st.sampled_from(["", "a", "1", "a\0", b"a", b"a\0"])
NUMBER_DTYPES = "? i1 u1 i2 i4 u4 i8 u8 f2 f4 f8 c8 c16 >i4 >u8 >f8".split()  # noqa: SIM905
OTHER_DTYPES = [
    "U1",
    "U3",
    "S2",
    "M8[D]",
    "M8[s]",
    "M8[ns]",
    "m8[D]",
    "m8[ns]",
    "O",
    "i8,f4",
    "f8,f4",
]


@st.composite
def numpy_arrays(draw, shape, dtypes=(*NUMBER_DTYPES, *OTHER_DTYPES)):
    dtype, elements = np.dtype(draw(st.sampled_from(dtypes))), None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        elements = st.sampled_from([x for x in EDGES if limits.min <= x <= limits.max])
    elif dtype.kind == "O":
        elements = numbers | texts
    array = draw(hnp.arrays(dtype, shape, elements=elements))
    form = draw(st.sampled_from(["plain", "plain", "masked", "memmap", "strided"]))
    if form == "masked" and not dtype.names:
        return np.ma.array(array, mask=draw(hnp.arrays(bool, shape)))
    if form == "memmap" and array.size and array.ndim and not dtype.hasobject:
        return memmap_of(array)
    return array[::-1] if form == "strided" and array.ndim else array


@st.composite
def arrow_arrays(draw, length):
    kind, values = draw(
        st.sampled_from(
            [
                (pa.int64(), st.sampled_from([1, ODD])),
                (pa.uint64(), st.just(BIG)),
                (pa.float64(), st.floats()),
                (pa.string(), st.sampled_from(["a", "a\0"])),
                (pa.list_(pa.int64()), st.lists(st.sampled_from([ODD, None]), max_size=2)),
                (pa.struct({"a": pa.int64()}), st.sampled_from([{"a": ODD}, {"a": None}])),
            ]
        )
    )
    array = pa.array(draw(lists(values | st.none(), length)), kind)
    return draw(st.sampled_from([array, pa.chunked_array([array[:1], array[1:]])]))


def lists(values, length):
    return st.lists(values, min_size=length, max_size=length)


scalars = st.one_of(
    numbers,
    texts,
    numpy_arrays(()),
    numpy_arrays((1,)).map(lambda array: array[0]),
    st.just(np.ma.masked),
)


def sequences(length):
    """Those with one axis."""
    of_python = lists(ints, length) | lists(numbers, length) | lists(scalars, length)
    return of_python | numpy_arrays((length,)) | numpy_arrays((length,), NUMBER_DTYPES)


def leaves(length):
    tables = lists(sequences(2), length + 1) | numpy_arrays((length + 1, 2))
    return [scalars, sequences(length), tables]


def columns(*strategies):
    """Lists of values that could be one field of a few elements."""
    return st.one_of([st.lists(each, min_size=1, max_size=3) for each in strategies])


MAPPINGS = [dict, Fields, OrderedDict, Counter, MappingProxyType, partial(defaultdict, list)]


def result_of(ds, field="['x']"):
    """The elements, or None after an error that names the field."""
    try:
        return list(ds)
    except (ValueError, TypeError, OverflowError) as error:
        assert field in str(error)
        return None


def check_batch(column, mapping):
    elements = [mapping({"x": value}) for value in column]
    ds, size = ad.from_items(elements), len(column)
    same = ds.map(lambda element: element, vectorized=True, concurrency=2)
    for batches in (ds.batch(size), same.batch(size).with_options(REWRITTEN)):
        [batch] = batches
        assert type(batch) is type(elements[0])
        assert exact(batch["x"]) == exact(column)
    rows = list(ds.batch(size).unbatch())
    assert type(rows[0]) is type(elements[0])
    assert exact(rows) == exact(elements)
    assert exact(list(ds.batch(size).rebatch(1))) == [{"x": [exact(value)]} for value in column]


def check_padding(column, value):
    ds, size = ad.from_items([{"x": row} for row in column]), len(column)
    longest = max(map(len, column))
    for padded in (
        ds.padded_batch(size, padding_values=value),
        ds.bucket_by_sequence_length(lambda _: 0, [], [size], padding_values=value),
    ):
        if (batches := result_of(padded)) is None:
            continue
        for row, given in zip(exact(batches[0]["x"]), exact(column), strict=True):
            assert row[: len(given)] == given
            if value is not None and isinstance(column[0], list | np.ndarray):
                assert len(row) == longest or isinstance(batches[0]["x"], list)
                padding = [each for each in row[len(given) :] if not isinstance(each, tuple | dict)]
                assert padding == [value] * len(padding)


def check_pack(column):
    rows = result_of(ad.from_items(column).pack(4, padding_value=1), "['tokens']")
    if rows is not None:
        tokens = [token for row in rows for token in exact(row["tokens"])]
        given = [token for document in exact(column) for token in document]
        assert tokens == given + [1] * (-len(given) % 4)


def check_sources(sequence):
    given = exact(sequence)
    assert exact(list(ad.from_items(sequence))) == given
    assert exact(list(ad.from_source(sequence))) == given
    assert exact(list(ad.from_items([sequence]).unbatch())) == given
    assert exact([row["x"] for row in ad.from_arrays({"x": sequence})]) == given
    shuffled = ad.from_arrays((np.arange(len(given)), sequence)).global_shuffle(seed=0)
    assert exact([row for _, row in sorted(shuffled, key=lambda pair: pair[0])]) == given


def check_caches(column, mapping):
    elements = [mapping({"x": value}) for value in column]
    ds = ad.range(len(elements)).map(lambda at: elements[at])
    with tempfile.TemporaryDirectory() as folder:
        for cached in (ds.cache(), ds.cache(folder)):
            got = list(cached.repeat(2))
            assert exact(got) == exact(elements) * 2
            assert type(got[-1]) is type(elements[-1])
    assert exact(list(ad.range(0).pad_to(2, elements[0]))) == exact([elements[0]] * 2)
