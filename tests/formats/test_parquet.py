import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from expected import as_json, load
from helpers import DATA, outcomes, resumed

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
