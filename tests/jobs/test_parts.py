import dataclasses
import datetime as dt
import enum
import errno
import io
import json
import math
import os
import tarfile
import tracemalloc
import uuid
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asyncdata as ad
from asyncdata._jobs.parts import arrow_inference, parquet
from asyncdata._jobs.parts.jsonl import JsonlFormat, as_json
from asyncdata._jobs.parts.parquet import ParquetFormat
from asyncdata._jobs.parts.tar import TarFormat
from asyncdata._storage.compression import CODECS

NO_LIMIT = 1 << 60
NOON = dt.datetime(2026, 1, 2, 12, 0, 0, 500)


@dataclasses.dataclass
class Point:
    x: int
    y: float


class Pair(NamedTuple):
    x: int
    y: float


class Model(pydantic.BaseModel):
    x: int
    y: float


class Colour(enum.StrEnum):
    RED = "red"


def written(format, elements):
    """The file's bytes, and the errors by position."""
    part, errors, at = format.open(file := io.BytesIO()), {}, 0
    while at < len(elements):
        count, error = part.add(elements[at:], NO_LIMIT)
        at += count
        if error is not None:
            errors[at] = error
            at += 1
    part.finish()
    assert part.rows == len(elements) - len(errors)
    return file.getvalue(), errors


def table_of(format, rows):
    data, errors = written(format, rows)
    return pq.ParquetFile(pa.BufferReader(data)).read(), errors


def read_back(format, data, folder):
    (path := folder / f"part.{format.extension}").write_bytes(data)
    readers = {JsonlFormat: ad.read_jsonl, TarFormat: ad.read_webdataset}
    return list(readers.get(type(format), ad.read_parquet)(path))


def sample(i, format):
    text = f"{os.urandom(20).hex()} and some words that are in every row " * 2
    if isinstance(format, TarFormat):
        return {"__key__": f"{i:06d}", "txt": text.encode()}
    return {"id": i, "txt": text}


FORMATS = {
    **{f"jsonl-{codec}": lambda codec=codec: JsonlFormat(codec) for codec in (None, *CODECS)},
    **{f"tar-{codec}": lambda codec=codec: TarFormat(codec) for codec in (None, "gzip", "zstd")},
    "parquet": lambda: ParquetFormat(None, "zstd"),
    "parquet-given": lambda: ParquetFormat(pa.schema({"id": pa.int64(), "txt": pa.string()}), None),
}


@pytest.fixture(params=FORMATS)
def format(request):
    return FORMATS[request.param]()


def test_elements_come_back_and_bad_ones_leave_no_trace(format, tmp_path):
    good = [sample(i, format) for i in range(50)]
    bad = {**sample(99, format), "extra": b"1" if isinstance(format, TarFormat) else 1}
    bad["txt"] = object()
    data, errors = written(format, [bad, *good[:10], bad, bad, *good[10:], bad])
    assert list(errors) == [0, 11, 12, 53]
    assert all("'txt'" in str(error) for error in errors.values())
    assert data == written(format, good)[0]
    assert read_back(format, data, tmp_path) == good


@pytest.mark.parametrize("limit", [10_000, 300_000])
def test_a_part_stops_near_its_limit(format, limit):
    part = format.open(file := io.BytesIO())
    count, error = part.add([sample(i, format) for i in range(20_000)], limit)
    assert (count, error) == (part.rows, None)
    assert part.nbytes >= limit
    assert part.add([sample(-1, format), sample(-2, format)], 1) == (1, None)
    part.finish()
    assert 0.6 * limit < file.tell() < 1.6 * limit


def test_an_error_of_the_file_is_raised(format):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    def write():
        assert part.add([sample(i, format) for i in range(3000)], NO_LIMIT) == (3000, None)
        part.finish()

    part = format.open(file := Full())
    with pytest.raises(OSError, match="No space"):
        write()
    file.close()
    part.discard()


def test_an_element_may_change_once_it_is_added():
    row = {"list": [1], "array": np.zeros(1)}
    part = ParquetFormat().open(file := io.BytesIO())
    part.add([row], NO_LIMIT)
    row["list"][0] = row["array"][0] = 7
    part.finish()
    assert pq.ParquetFile(file).read().to_pylist() == [{"list": [1], "array": [0.0]}]


def test_arguments_are_checked():
    for make in (JsonlFormat, TarFormat, lambda codec: ParquetFormat(None, codec)):
        with pytest.raises(ValueError, match="compression must be one of"):
            make("zip")
    with pytest.raises(TypeError, match="pyarrow.Schema"):
        ParquetFormat({"a": int})
    for fields in ([], [("a", pa.struct([]))], [("a", pa.int8()), ("a", pa.int8())]):
        with pytest.raises(ValueError, match="schema"):
            ParquetFormat(pa.schema(fields))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, "é\u2028"), '[1,"é\\u2028"]'),
        ([1e308, 1e308], "[1e+308,1e+308]"),
        ([Point(1, 2.0), Pair(1, 2.0)], '[{"x":1,"y":2.0},{"x":1,"y":2.0}]'),
        (Model(x=1, y=2), '{"x":1,"y":2.0}'),
        (np.arange(4).reshape(2, 2), "[[0,1],[2,3]]"),
        ([np.float32(0.5), np.bool_(True), np.str_("a"), np.array(3)], '[0.5,true,"a",3]'),
        (np.ma.array([1, 2], mask=[False, True]), "[1,null]"),
        (np.array([(1, 2.0)], [("a", "i4"), ("b", "f4")]), '[{"a":1,"b":2.0}]'),
        (np.array([1, "NaT"], "M8[ns]"), '["1970-01-01T00:00:00.000000001",null]'),
        ([NOON, NOON.date()], '["2026-01-02T12:00:00.000500","2026-01-02"]'),
        ([dt.timedelta(seconds=-90.5), np.timedelta64(2, "m")], '["-PT90.5S","PT120S"]'),
        ({Colour.RED: Colour.RED}, '{"red":"red"}'),
        ([Decimal("0.10"), Path("a/b"), {2, 1}], '["0.10","a/b",[1,2]]'),
        (uuid.UUID(int=0), '"00000000-0000-0000-0000-000000000000"'),
    ],
)
def test_json_forms(value, expected):
    assert as_json(value) == expected


@pytest.mark.parametrize(
    "value",
    [
        b"a",
        {1: 2},
        "\ud800",
        {"\udc80": 1},
        1 << 64,
        [1, 1 << 64],
        1j,
        np.array([b"a"]),
        print,
        math.nan,
        [0.5, math.inf],
        np.float32("nan"),
        Model(x=1, y=math.nan),
    ],
    ids=ascii,
)
def test_what_json_cannot_hold(value):
    with pytest.raises((TypeError, ValueError), match=r"field 'a\[1\]\.b"):
        as_json({"a": [0, {"b": value}]})


def test_an_element_that_holds_itself():
    row = {"a": []}
    row["a"].append(row)
    for format in (JsonlFormat(), ParquetFormat()):
        assert "nested too deeply" in str(written(format, [row, {"a": [1]}])[1][0])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(without_nulls, value))
    return str(value) if isinstance(value, bool) else value  # Or else True would equal 1.


@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES, min_size=1), max_size=6))
def test_no_value_changes(rows):
    data, errors = written(JsonlFormat(), rows)
    kept = [row for at, row in enumerate(rows) if at not in errors]
    assert list(map(json.loads, data.decode().splitlines())) == kept
    try:
        table, errors = table_of(ParquetFormat(), rows)
    except ValueError as error:
        if "pass schema" not in str(error):
            raise
        return
    kept = [row for at, row in enumerate(rows) if at not in errors]
    assert without_nulls(table.to_pylist()) == without_nulls(kept)


@pytest.mark.parametrize("chunk", [1, 200, 1 << 20])
def test_the_whole_first_part_decides_the_schema(monkeypatch, chunk):
    monkeypatch.setattr(parquet, "_CHUNK_BYTES", chunk)
    early = {"text": None, "number": 1, "nested": {}, "list": [], "array": np.ones(1, "i1")}
    late = {"text": "a", "number": 0.5, "nested": {"k": 1}, "list": [[1]], "array": [0.5], "new": 1}
    table, errors = table_of(format := ParquetFormat(), [early] * 20 + [late])
    assert not errors
    filled = {**early, "nested": {"k": None}, "array": [1.0], "new": None}
    assert table.to_pylist() == [filled] * 20 + [late]
    (resumed := ParquetFormat()).resume(format.schema)
    for each in (format, resumed):
        second, errors = table_of(each, [{"number": 2}, {"other": 1}, {"new": 0.5}])
        assert (second.schema, list(errors)) == (table.schema, [1, 2])


@pytest.mark.parametrize(
    ("values", "kind", "refused"),
    [
        ([1, "a"], pa.int64(), [1]),
        ([True, 1], pa.bool_(), [1]),
        ([(1 << 53) + 1, 0.5], pa.int64(), [1]),
        ([0.5, (1 << 53) + 1], pa.float64(), [1]),
        ([1, 1 << 63, -1], pa.uint64(), [2]),
        ([-1, 1 << 63], pa.int64(), [1]),
        ([np.int8(1), 1000], pa.int64(), []),
        ([np.float32(0.1), 0.1], pa.float64(), []),
        ([np.float16(0.1)], pa.float32(), []),
        ([b"a", "a"], pa.binary(), [1]),
        ([NOON, NOON.replace(tzinfo=dt.UTC), NOON.date(), 5], pa.timestamp("us"), [1, 2, 3]),
        ([NOON.astimezone(ZoneInfo("Asia/Tokyo")), NOON], pa.timestamp("us", "UTC"), [1]),
        ([NOON.date(), NOON, np.datetime64("2026-01-01")], pa.date32(), [1]),
        ([dt.timedelta(1), np.timedelta64(5, "s")], pa.duration("us"), []),
        ([Decimal("1.5"), Decimal("1e-30")], pa.decimal128(38, 18), [1]),
        ([Colour.RED, np.str_("a"), "\ud800"], pa.string(), [2]),
    ],
)
def test_inferred_types(values, kind, refused):
    table, errors = table_of(ParquetFormat(), [{"a": value} for value in values])
    assert (table.schema.types, list(errors)) == ([kind], refused)
    assert table["a"].to_pylist() == [x for at, x in enumerate(values) if at not in refused]


def test_arrays_keep_their_type():
    row = {
        "vector": np.arange(6, dtype="f4")[::2],
        "matrix": np.arange(4, dtype=">i2").reshape(2, 2).T,
        "flags": np.array([True]),
        "words": np.array(["a"]),
        "empty": np.zeros(0, "u1"),
    }
    table, _ = table_of(format := ParquetFormat(), [row])
    assert table.to_pylist() == [{name: array.tolist() for name, array in row.items()}]
    items = [pa.float32(), pa.list_(pa.int16()), pa.bool_(), pa.string(), pa.uint8()]
    assert table.schema.types == list(map(pa.list_, items))
    assert list(table_of(format, [{"vector": [0.5, math.nan]}, {"vector": [0.1]}])[1]) == [1]


def test_ever_new_keys_ask_for_a_map(monkeypatch):
    monkeypatch.setattr(arrow_inference, "_MOST_CHANGES", 3)
    _, errors = table_of(ParquetFormat(), [{"a": {key: 1}} for key in "abcda"])
    assert list(errors) == [3]
    assert "makes it a map" in str(errors[3])


def test_nanoseconds_are_kept():
    table, _ = table_of(ParquetFormat(), [{"a": np.datetime64(1, "ns")}, {"a": NOON}])
    assert table["a"].to_numpy().astype(str).tolist() == [
        "1970-01-01T00:00:00.000000001",
        "2026-01-02T12:00:00.000500000",
    ]


def test_objects_as_rows():
    rows = [Point(1, 2.0), Pair(1, 2.0), Model(x=1, y=2.0), (1, 2.0), None]
    table, errors = table_of(ParquetFormat(), rows)
    assert table.to_pylist() == [{"x": 1, "y": 2.0}] * 3
    assert ["a row must be a dict" in str(error) for error in errors.values()] == [True, True]


@pytest.mark.parametrize(
    ("value", "name"), [(None, "'a'"), ([], r"'a\[\]'"), ({}, "'a'"), ({"b": None}, "'a.b'")]
)
def test_a_column_of_nulls_asks_for_a_schema(value, name):
    with pytest.raises(ValueError, match=f"{name}.*pass schema"):
        written(format := ParquetFormat(), [{"id": 1, "a": value}])
    assert format.schema is None


STRICT = pa.struct([pa.field("k", pa.int8(), nullable=False)])


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (pa.int8(), [-128, np.int64(3), None], [128, 1.0, True, "1", np.timedelta64(1, "s")]),
        (pa.float32(), [0.5, 3, math.inf], [1e300, (1 << 24) + 1, 10**400, True, "1"]),
        (pa.float16(), [0.5], [1e6]),
        (pa.large_string(), ["é"], [b"a", 1, ["a"]]),
        (pa.binary(2), [b"ab"], [b"a", "ab"]),
        (pa.list_(pa.string()), [["a", None], []], ["ab", {"a": 1}, [1]]),
        (pa.list_(pa.uint8()), [[0, 255]], [[-1], np.array([256]), np.ones(1), [True], b"a"]),
        (pa.list_(pa.float32(), 2), [[0.5, 1]], [[0.5], [1e300, 0.5], np.ones((2, 1))]),
        (STRICT, [{"k": 1}, None], [{}, {"k": None}, {"k": 1, "j": 1}, [1]]),
        (pa.map_(pa.int8(), pa.string()), [[(1, "a")]], [{"a": "a"}, {None: "a"}, [1]]),
        (pa.dictionary(pa.int32(), pa.string()), ["a", "b", "a"], [1]),
        (pa.timestamp("ms"), [NOON.replace(microsecond=0)], [NOON, 1, "2026-01-02"]),
        (pa.decimal128(4, 2), [Decimal("1.25"), 3], [Decimal("1.255"), 100, 0.5]),
        (pa.null(), [None], [1]),
    ],
    ids=lambda each: str(each) if isinstance(each, pa.DataType) else "",
)
def test_a_given_schema(kind, good, bad):
    format = ParquetFormat(pa.schema({"a": kind, "absent": pa.int8()}))
    table, errors = table_of(format, [{"a": value} for value in bad + good])
    assert list(errors) == list(range(len(bad)))
    assert all("field 'a" in str(error) for error in errors.values())
    assert table.to_pylist() == [{"a": value, "absent": None} for value in good]


def test_a_null_in_a_column_of_fixed_size_lists_never_spoils_the_file():
    rows = [{"a": [1, 2]}, {"a": None}, {}, {"a": [3, 4]}]
    table, errors = table_of(ParquetFormat(pa.schema({"a": pa.list_(pa.int8(), 2)})), rows)
    kept = [row.get("a") for at, row in enumerate(rows) if at not in errors]
    assert table["a"].to_pylist() == kept


def test_a_given_schema_may_round_floats():
    format = ParquetFormat(pa.schema({"a": pa.float32(), "b": pa.list_(pa.float32())}))
    rounded = float(np.float32(0.1))
    table, _ = table_of(format, [{"a": 0.1, "b": [0.1]}])
    assert table.to_pylist() == [{"a": rounded, "b": [rounded]}]


def test_a_given_schema_must_be_that_of_the_earlier_run():
    earlier = ParquetFormat(pa.schema({"a": pa.int8()})).schema
    ParquetFormat(pa.schema({"a": pa.int8()})).resume(earlier)
    with pytest.raises(ad.StateError, match="a: int8"):
        ParquetFormat(pa.schema({"a": pa.int16()})).resume(earlier)


@pytest.mark.parametrize("schema", [None, pa.schema({"a": pa.binary()})], ids=["inferred", "given"])
def test_memory_is_bounded_by_a_row_group(tmp_path, monkeypatch, schema):
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 4 << 20)
    with (tmp_path / "a").open("w+b") as file:
        part, before = ParquetFormat(schema).open(file), pa.total_allocated_bytes()
        tracemalloc.start()
        try:
            for _ in range(640):
                part.add([{"a": os.urandom(100_000)}], NO_LIMIT)
                assert pa.total_allocated_bytes() - before < 16 << 20
            assert part.nbytes == pytest.approx(64e6, rel=0.05)
            part.finish()
            assert tracemalloc.get_traced_memory()[1] < 24 << 20
        finally:
            tracemalloc.stop()
        metadata = pq.read_metadata(file)
    assert (metadata.num_rows, metadata.num_row_groups) == (640, 16)


def test_tar_names_come_back(tmp_path):
    keys = ["a", "./b", "v1.0/c", "é" * 200, "caf\udce9", "a"]
    samples = [{"__key__": key, "seg.png": b"", "bin": os.urandom(700)} for key in keys]
    data, errors = written(TarFormat(), samples)
    assert (read_back(TarFormat(), data, tmp_path), errors) == (samples, {})
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert {(m.mtime, m.uid, m.uname, m.mode) for m in tar} == {(0, 0, "", 0o644)}


@pytest.mark.parametrize(
    "bad",
    [
        *(
            {"__key__": key, "x": b""}
            for key in ("a.b", "", "/a", "../a", "a/../../b", "a\0", "\ud800", "__a__/b", "k", 1)
        ),
        *({"__key__": "a", field: b""} for field in ("JPG", "x/y", "__url__", 1)),
        {"__key__": "a", "x": "text"},
        {"__key__": "a"},
        {"x": b""},
        b"a",
    ],
    ids=ascii,
)
def test_samples_that_would_not_come_back(bad, tmp_path):
    good = [{"__key__": "k", "x": b"1"}, {"__key__": "a", "x": b"2"}]
    data, errors = written(TarFormat(), [good[0], bad, good[1]])
    assert isinstance(errors[1], TypeError | ValueError)
    assert read_back(TarFormat(), data, tmp_path) == good
