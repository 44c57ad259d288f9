import datetime as dt
import decimal
import sys

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from expected import as_json, load
from helpers import DATA, outcomes, resumed
from hypothesis import given
from hypothesis import strategies as st

import asyncdata as ad

FILES = load("parquet")["files"]

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize("name", FILES)
def test_reads_what_pyarrow_reads(name):
    assert as_json(list(ad.read_parquet(DATA / "parquet" / name))) == FILES[name]["rows"]


def test_columns_are_picked_and_an_unknown_one_is_named():
    path = DATA / "parquet" / "nested.parquet"
    assert list(next(iter(ad.read_parquet(path, columns=["point", "id"])))) == ["point", "id"]
    with pytest.raises(ValueError, match="'idd'.*'id'"):
        list(ad.read_parquet(path, columns=["idd"]))


async def test_resumes_and_goes_on_after_a_corrupt_row_group(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"x": range(9000)}), path, row_group_size=3000, write_page_checksum=True
    )
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(1).column(0).data_page_offset - 50] ^= 1
    path.write_bytes(data)
    expected = [
        *({"x": x} for x in range(3000)),
        "DataLossError",
        *({"x": x} for x in range(6000, 9000)),
    ]
    assert await resumed(lambda: ad.read_parquet(path), [1500, 1500, 1, 1200]) == expected
    path.write_bytes(data[:-9])
    assert await outcomes(ad.read_parquet(path)) == ["DataLossError"]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"pip install 'asyncdata\[parquet\]'"):
        ad.read_parquet("a.parquet")


async def test_odd_but_valid_files(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"t": pa.array([123456789], pa.timestamp("ns"))}), path)
    assert "123456789" in str(await ad.read_parquet(path).first())
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), path)
    assert await outcomes(ad.read_parquet(path)) == ["UnclearFileError"]
    repeated = pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 120_000])
    pq.write_table(pa.table({"a": repeated}), path, compression="zstd", store_schema=False)
    assert await outcomes(ad.read_parquet(path, max_record_bytes=1000)) == ["DataLossError"]


TABLE = pa.table(
    {
        "id": range(24),
        "score": [None if i % 5 == 0 else i % 7 / 2 for i in range(24)],
        "point": [{"x": i, "y": -i} for i in range(24)],
        "label": ["cat", "a/b é=1%", None] * 8,
        "year": [2025] * 12 + [2026] * 12,
    }
)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    out = tmp_path_factory.mktemp("spark") / "run=1" / "out"
    pq.write_to_dataset(TABLE, out, partition_cols=["year", "label"], row_group_size=2)
    for name in ("_SUCCESS", "_metadata", ".part.crc", "_temporary/0/part.parquet"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("no Parquet")
    return out


def by_pyarrow(path, columns=None, filters=None):
    filter = filters and pq.filters_to_expression(filters)
    dataset = pyarrow.dataset.dataset(path, partitioning="hive")
    return dataset.to_table(columns=columns, filter=filter).to_pylist()


async def test_folders_give_columns_as_in_pyarrow(spark):
    rows = by_pyarrow(spark)
    assert sorted(rows, key=lambda row: row["id"]) == TABLE.to_pylist()
    for path in (spark, f"{spark}/", f"{spark}/*", f"{spark}/**", f"{spark}/year=*/*/*.parquet"):
        ours = await resumed(lambda path=path: ad.read_parquet(path), [5])
        assert ours == rows and list(ours[0]) == list(rows[0])
    assert list(ad.read_parquet(spark / "year=2026")) == by_pyarrow(spark / "year=2026")
    assert list(ad.read_parquet(f"{spark}/year=2026/*")) == rows[12:]
    files = sorted(map(str, spark.glob("year=*/label=cat/*")))
    assert list(ad.read_parquet(files)) == by_pyarrow(files)
    assert list(ad.read_parquet(files[0])) == pq.ParquetFile(files[0]).read().to_pylist()
    for columns in (["label"], ["year", "id", "label"]):
        ours = list(ad.read_parquet(spark, columns=columns))
        assert ours == by_pyarrow(spark, columns) and list(ours[0]) == columns


def test_a_partitions_type_is_that_of_all_its_folders(tmp_path):
    for folder in ("a=007/b=1", "a=12/b=x", "a=3"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"x": [1]}), tmp_path / folder / "0.parquet")
    assert list(ad.read_parquet(tmp_path)) == by_pyarrow(tmp_path)


def test_a_files_own_column_wins_over_its_folder(tmp_path):
    (tmp_path / "code=007").mkdir()
    pq.write_table(pa.table({"code": ["007"]}), tmp_path / "code=007/0.parquet")
    assert list(ad.read_parquet(tmp_path, filters=[("code", "=", "007")])) == [{"code": "007"}]


def condition(name, values):
    one = st.tuples(st.just(name), st.sampled_from(["=", "!=", "<", ">="]), st.sampled_from(values))
    some = st.lists(st.sampled_from(values), min_size=1)
    return one | st.tuples(st.just(name), st.sampled_from(["in", "not in"]), some)


CONDITIONS = st.one_of(
    condition("id", [0, 7, 13, 30]),
    condition(("point", "x"), [3, 20]),
    condition("score", [0.5, 2.0]),
    condition("year", [2024, 2025, 2026]),
    condition("label", ["cat", "dog"]),
)


@given(
    st.lists(st.lists(CONDITIONS, min_size=1, max_size=3), min_size=1, max_size=2),
    st.sampled_from([None, ["id"], ["label"], ["score", "year"]]),
)
def test_filters_keep_the_rows_that_pyarrow_keeps(spark, filters, columns):
    whole = pa.Table.from_pylist(by_pyarrow(spark))
    kept = whole.filter(pq.filters_to_expression(filters)).select(columns or whole.column_names)
    assert list(ad.read_parquet(spark, columns=columns, filters=filters)) == kept.to_pylist()


async def test_a_filtered_read_resumes_and_fits_no_other_filter(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": range(9000), "y": [1, 2, 3] * 3000}), path, row_group_size=2500)
    ds = ad.read_parquet(path, columns=["x"], filters=[("y", "in", {1, 3}), ("x", ">", 2600)])
    expected = [{"x": x} for x in range(2601, 9000) if x % 3 != 1]
    assert await resumed(lambda: ds, [1, 900, 900, 1500]) == expected
    async with ds.open() as it:
        state = await it.state_dict()
    with pytest.raises(ad.StateError):
        ad.read_parquet(path, columns=["x"], filters=[("x", ">", 2600)]).open(state)


@pytest.mark.parametrize(
    ("filters", "words"),
    [
        ("id > 3", "must be a list"),
        ([], "must be a list"),
        ([("id", ">")], "must be a list"),
        ([("id", "like", 3)], "'like' is not one of"),
        ([("label", "in", "cat")], "needs a list of values"),
        ([("idd", ">", 3)], "'idd'.*'id'"),
        ([("id", ">", "three")], "'id'.* do not fit"),
        ([("year", "=", "2025")], "'year'.*another type, such as 2025"),
    ],
)
def test_a_bad_filter_is_named(spark, filters, words):
    with pytest.raises((TypeError, ValueError), match=words):
        list(ad.read_parquet(spark, filters=filters))


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(as_lists, value))
    return value.tolist() if isinstance(value, np.ndarray) else value


async def test_lists_of_numbers_as_arrays(tmp_path):
    big = 2**63 - 1
    columns = {
        "tokens": pa.array([[1, 2], [], None, [3]], pa.list_(pa.uint16())),
        "large": pa.array([[big, None], [1], [None], None], pa.large_list(pa.int64())),
        "fixed": pa.array([[0.5, 1]] * 4, pa.list_(pa.float32(), 2)),
        "mask": [[True], [False, None], [], [True, False]],
        "nested": [[[1], [2, 3]], [None], None, []],
        "struct": [{"a": [1], "b": "x"}, None, {"a": None, "b": None}, {"a": [2], "b": "y"}],
        "map": pa.array(
            [[("a", [1])], [], None, [("b", [2])]], pa.map_(pa.string(), pa.list_(pa.int8()))
        ),
        "words": [["a"], [], None, ["b"]],
        "price": [[decimal.Decimal("1.5")]] * 4,
        "id": range(4),
    }
    table = pa.concat_tables([pa.table(columns)] * 600)
    pq.write_table(table, path := tmp_path / "a.parquet")
    rows = await resumed(lambda: ad.read_parquet(path, numpy=True), [1, 1026])
    assert as_lists(rows) == table.to_pylist()
    first = await ad.read_parquet(path, numpy=True).first()
    dtypes = {name: str(getattr(value, "dtype", "")) for name, value in first.items()}
    assert list(dtypes.values())[:4] == ["uint16", "int64", "float32", "bool"]
    assert first["nested"][1].shape == (2,) and first["struct"]["a"].dtype == np.int64
    assert first["map"][0][1].dtype == np.int8 and type(first["words"]) is list
    assert first["tokens"].flags.writeable
    odd = ad.read_parquet(path, numpy=True, filters=[("id", "in", [1, 3])])
    assert as_lists(list(odd)) == table.to_pylist()[1::2]


def test_keeping_a_few_arrays_does_not_keep_the_whole_file(tmp_path):
    tokens = pa.ListArray.from_arrays(range(0, 2_000_001, 100), np.arange(2_000_000))
    pq.write_table(pa.table({"tokens": tokens}), tmp_path / "a", row_group_size=100)
    before = pa.total_allocated_bytes()
    rows = ad.read_parquet(tmp_path / "a", numpy=True).filter(
        lambda r: r["tokens"][0] % 10_000 == 0
    )
    kept = [row["tokens"] for row in rows]
    assert pa.total_allocated_bytes() - before < tokens.nbytes / 3
    assert [each.tolist() for each in kept] == tokens.to_pylist()[::100]


def test_a_tensor_column_keeps_its_shape(tmp_path):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    table = pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    pq.write_table(table, tmp_path / "a")
    rows = ad.read_parquet(tmp_path / "a", numpy=True)
    assert [row["image"].tolist() for row in rows] == images.tolist()


def test_int96_holds_any_year_and_every_digit(tmp_path):
    times = [
        dt.datetime(9999, 12, 31),
        dt.datetime(1, 1, 1),
        None,
        dt.datetime(2020, 1, 2, 3, 4, 5, 6),
    ]
    times.append(dt.datetime(1960, 1, 2, 3, 4, 5, 6))
    table = pa.table({"t": times, "many": [[t] for t in times], "s": [{"t": t} for t in times]})
    pq.write_table(table, path := tmp_path / "a", flavor="spark", store_schema=False)
    assert pq.read_metadata(path).schema.column(0).physical_type == "INT96"
    rows = list(ad.read_parquet(path))
    assert rows == table.to_pylist() and {type(row["t"]) for row in rows} == {
        dt.datetime,
        type(None),
    }
    late = ad.read_parquet(path, columns=["s.t"], filters=[("t", ">", dt.datetime(3000, 1, 1))])
    assert list(late) == [{"s": {"t": times[0]}}]
    fine = pa.array([[1_000_000_001, -1]], pa.list_(pa.timestamp("ns")))
    pq.write_table(pa.table({"t": fine}), path, flavor="spark")
    assert list(ad.read_parquet(path)) == [
        {"t": [np.datetime64(n, "ns") for n in (1_000_000_001, -1)]}
    ]


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.timestamp("ns", "UTC"), pa.duration("ns")])
def test_a_columns_type_does_not_depend_on_its_values(tmp_path, kind):
    counts = [1000, None, 2000, 1_700_000_000_123_456_789]
    column = pa.array(counts, kind)
    table = pa.table({"t": column, "many": pa.ListArray.from_arrays(range(5), column)})
    pq.write_table(table, path := tmp_path / "a", row_group_size=2)
    rows = list(ad.read_parquet(path))
    for values in ([row["t"] for row in rows], [row["many"][0] for row in rows]):
        assert values.pop(1) is None and len(set(map(type, values))) == 1
        exact = [each.value if hasattr(each, "value") else each.astype(int) for each in values]
        assert exact == [counts[0], *counts[2:]]


def test_a_time_that_datetime_cannot_hold_changes_no_other(tmp_path):
    columns = {"t": pa.timestamp("us"), "day": pa.date32(), "clock": pa.time64("ns")}
    counts = {"t": 10**18, "day": 10**7, "clock": 1001}
    table = pa.table({name: pa.array([0, counts[name]], kind) for name, kind in columns.items()})
    pq.write_table(table, path := tmp_path / "a")
    assert [list(row.values()) for row in ad.read_parquet(path)] == [
        [dt.datetime(1970, 1, 1), dt.date(1970, 1, 1), dt.time()],
        [np.datetime64(10**18, "us"), np.datetime64(10**7, "D"), np.timedelta64(1001, "ns")],
    ]


def test_files_with_no_rows_or_only_nulls_fit_any_filter(tmp_path):
    tables = [{}, {"x": pa.array([], pa.float64())}, {"x": [None]}, {"x": ["a", "b"]}]
    for at, columns in enumerate(tables):
        pq.write_table(pa.table(columns), tmp_path / f"{at}.parquet")
    assert list(ad.read_parquet(tmp_path, columns=["x"], filters=[("x", "in", ["a"])])) == [
        {"x": "a"}
    ]
    (tmp_path / "LICENSE").write_text("text")
    with pytest.raises(ad.DataLossError, match=r"use a glob such as \*\*/\*.parquet"):
        list(ad.read_parquet(tmp_path))


def test_odd_folder_names(tmp_path):
    (tmp_path / "_k=100%ff/day=1").mkdir(parents=True)
    pq.write_table(pa.table({"day": [1.5]}), tmp_path / "_k=100%ff/day=1/a.parquet")
    for path in (tmp_path, tmp_path / "*/*/*"):
        assert list(ad.read_parquet(path)) == [{"day": 1.5, "_k": "100%ff"}]
    assert list(ad.read_parquet(tmp_path, filters=[("day", "=", 1)])) == []


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="it cannot write string_view")
def test_a_filter_beside_a_column_that_pyarrow_cannot_take_from(tmp_path):
    table = pa.table({"x": [1, 2, 3], "text": pa.array(["a", "b", "c"], pa.string_view())})
    pq.write_table(table, tmp_path / "a")
    assert list(ad.read_parquet(tmp_path / "a", filters=[("x", "!=", 2)])) == table.to_pylist()[::2]


@pytest.mark.parametrize("kind", [iter, np.array, set, dict.fromkeys])
def test_columns_may_be_any_collection_of_names(tmp_path, kind):
    pq.write_table(pa.table({name: [1] for name in "abcdefghi"}), path := tmp_path / "a.parquet")
    names = list("abcdefgh")
    ds = ad.read_parquet(path, columns=kind(names))
    assert [list(row) for row in ds] == [names]
    with ad.read_parquet(path, columns=names).open_sync() as it:
        state = it.state_dict()
    with ds.open_sync(state) as it:
        assert len(list(it)) == 1


@pytest.mark.parametrize(
    "arguments",
    [{"columns": each} for each in (5, "id", [1], [], iter([]))] + [{"filters": [((), ">", 1)]}],
)
def test_bad_columns_and_filters_are_named_when_the_reader_is_built(arguments):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(arguments))} must"):
        ad.read_parquet("a.parquet", **arguments)


def test_running_out_of_memory_is_not_taken_for_damage(tmp_path, monkeypatch):
    def iter_batches(*_, **__):
        raise pa.ArrowMemoryError("malloc failed")

    pq.write_table(pa.table({"x": [1, 2]}), path := tmp_path / "a.parquet")
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", iter_batches)
    with pytest.raises(MemoryError):
        list(ad.read_parquet(path).ignore_errors(ad.DataLossError))
