"""One suite, on S3, GCS, Azure and HTTP."""

import io
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import outcomes, resumed, take

import asyncdata as ad
from asyncdata._cli.main import main
from asyncdata._formats.tfrecord_writer import frame
from asyncdata._service.ray.splitting import _file_by_file

pytestmark = pytest.mark.one_loop

RECORDS = [b"%10000d" % i for i in range(1000)]
SHARD = b"".join(map(frame, RECORDS))
listable = pytest.mark.parametrize("store", ["s3", "gs", "az"], indirect=True)


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=10)
    return file.getvalue()


async def test_files_of_every_size_read_whole(store):
    for size in (0, 1, 2**20, 2**20 + 1):
        url = store.put(f"{size}.txt", b"x" * size)
        lines = await ad.read_text(url, storage_options=store.options).to_list()
        assert lines == ["x" * size][:size]
        file = await ad.read_files(url, storage_options=store.options).first()
        assert file == {"path": url, "bytes": b"x" * size}
    missing = ad.read_text(f"{store.root}/absent", storage_options=store.options)
    assert await outcomes(missing) == ["FileNotFoundError"]


async def test_parquet_is_read_by_ranges(store):
    url = store.put("a.parquet", parquet(x=range(50)))
    ds = ad.read_parquet(url, filters=[("x", ">=", 12)], storage_options=store.options)
    assert await resumed(lambda: ds, [3, 20]) == [{"x": x} for x in range(12, 50)]


async def test_a_restore_seeks_and_the_state_holds_no_credentials(store):
    ds = ad.read_tfrecord(store.put("shard", SHARD), storage_options=store.options)
    async with ds.open() as it:
        await take(it, 900)
        state = await it.state_dict()
    for secret in (b"dummy", b"ZHVtbXkg"):
        assert secret not in pickle.dumps(state) + repr(ds).encode()
    store.proxy.log.clear()
    assert await outcomes(ds.open(state)) == RECORDS[900:]
    assert min(start for start, sent in store.proxy.log if sent) > 8_000_000


async def test_faults_are_retried_from_the_offset_and_counted(store):
    url, proxy = store.put("shard", SHARD), store.proxy
    proxy.faults += [502, 500, ("reset", 6_000_000), ("reset", 6_100_000), ("stall", 6_200_000)]
    options = {**store.options, "client_options": {"read_timeout": "2s"}}
    async with ad.read_tfrecord(url, storage_options=options).open() as it:
        assert await outcomes(it) == RECORDS
    assert it.stats().stages[0].retries >= 5
    assert sum(sent for _, sent in proxy.log) < 11_000_000
    assert max(sent for _, sent in proxy.log) <= 4 << 20


async def test_a_replaced_object_is_an_error_in_mid_read_and_at_a_restore(store):
    ds = ad.read_tfrecord(store.put("shard", SHARD), storage_options=store.options)
    async with ds.open() as it:
        await anext(it)
        state = await it.state_dict()
        store.put("shard", b"".join(map(frame, RECORDS[::-1])))
        with pytest.raises(ad.DataLossError, match="replaced"):
            async for record in it:
                assert record in RECORDS[:800]
    assert await outcomes(ds.open(state)) == ["StateError"]


async def test_a_file_cache_serves_the_second_epoch_but_no_changed_object(store, tmp_path):
    url = store.put("a.txt", b"one\n")
    cache = ad.Options(file_cache=ad.FileCache(tmp_path, 10**6))
    ds = ad.read_text(url, storage_options=store.options).with_options(cache)
    assert await ds.to_list() == ["one"]
    store.proxy.log.clear()
    assert await ds.to_list() == ["one"]
    assert not any(sent for _, sent in store.proxy.log)
    store.put("a.txt", b"two\n")
    assert await ds.to_list() == ["two"]


@listable
async def test_globs_braces_and_folders(store):
    names = ["train/a.txt", "train/b.txt", "train/deep/c.txt", "val/a.txt"]
    urls = [store.put(name, name.encode()) for name in names]
    for other in ("train/_SUCCESS", "train/.a.crc", "train/_temporary/0/x.txt", "train-2/a.txt"):
        store.put(other, b"other")

    async def lines(*paths):
        paths = [f"{store.root}/{path}" for path in paths]
        ds = ad.read_text(paths, storage_options=store.options)
        return await resumed(lambda: ds, [1, 1])

    assert await lines("train/*.txt") == names[:2]
    assert await lines("train") == await lines("train/") == names[:3]
    assert await lines("val/a.txt", "train", "val") == [names[3], *names]
    assert await lines("{val,train}/a.txt") == [names[3], names[0]]
    assert await lines("{train,val}") == names
    assert await lines("{train/de*,val}") == names[2:]
    for path in ("train", "train/"):
        files = ad.list_files(f"{store.root}/{path}", storage_options=store.options)
        assert await resumed(lambda files=files: files, [1]) == urls[:3]
    files = ad.read_files(f"{store.root}/val", storage_options=store.options)
    assert await files.to_list() == [{"path": urls[3], "bytes": b"val/a.txt"}]
    for path in ("absent/", "*.csv"):
        with pytest.raises(FileNotFoundError, match="no file matches"):
            await ad.list_files(f"{store.root}/{path}", storage_options=store.options).first()


@listable
async def test_a_restore_notices_a_new_file_in_a_folder(store):
    store.put("out/b.txt", b"1\n2\n")
    ds = ad.read_text(f"{store.root}/out", storage_options=store.options)
    async with ds.open() as it:
        await anext(it)
        state = await it.state_dict()
    store.put("out/a.txt", b"0\n")
    assert await outcomes(ds.open(state)) == ["StateError"]


@listable
async def test_an_empty_folders_marker_is_no_file_but_an_empty_file_is(store):
    urls = [store.put("a/empty.txt", b""), store.put("a/full.txt", b"x")]
    for marker in ("a/", "a/nothing/", "a/nothing.d/"):
        store.put(marker, b"")
    for path in ("**", "a/**", "a/", "a/*"):
        files = ad.list_files(f"{store.root}/{path}", storage_options=store.options)
        assert await files.to_list() == urls


@listable
async def test_a_folder_that_is_also_an_empty_object(store):
    store.put("out", b"")  # As Hadoop's driver and Azure's hierarchical accounts have it.
    store.put("out/a.txt", b"1\n")
    assert await ad.read_text(f"{store.root}/out", storage_options=store.options).to_list() == ["1"]


@listable
async def test_an_object_whose_name_has_braces(store):
    url = store.put("{a,b}.txt", b"1\n")
    assert await ad.read_text(url, storage_options=store.options).to_list() == ["1"]


@listable
def test_a_spark_folder(store, capsys):
    for year in (2025, 2026):
        store.put(f"out.parquet/year={year}/part-0.parquet", parquet(x=[year - 2025]))
    store.put("out.parquet/_SUCCESS", b"")
    rows = [{"x": 0, "year": 2025}, {"x": 1, "year": 2026}]
    for path in ("out.parquet", "out.parquet/", "out.parquet/*", "out.parquet/**"):
        assert list(ad.read_parquet(f"{store.root}/{path}", storage_options=store.options)) == rows
    years = f"{store.root}/out.parquet/year={{2025,2026}}"
    assert list(ad.read_parquet(years, storage_options=store.options)) == rows
    two = ad.read_parquet([f"{store.root}/out.parquet"] * 2, storage_options=store.options)
    assert list(ad.Dataset(_file_by_file(two._node))) == rows * 2  # As `distribute` splits it.
    flags = [f"--storage-option={name}={value}" for name, value in store.options.items()]
    assert main(["inspect", f"{store.root}/out.parquet", *flags]) == 0
    output = capsys.readouterr().out
    assert "files: 2" in output and "from folders: [2025, 2026]" in output
    store.put("out.parquet/year=2025/part-0.parquet", b"never fetched")
    wanted = [("year", "=", 2026)]
    ds = ad.read_parquet(f"{store.root}/out.parquet", filters=wanted, storage_options=store.options)
    assert list(ds) == rows[1:]


@pytest.mark.parametrize("store", ["az"], indirect=True)
async def test_azures_own_urls_and_connection_strings(store, monkeypatch):
    key = store.put("a b.txt", b"1\n").removeprefix("az://").replace(" ", "%20")
    url = f"https://one.blob.core.windows.net/{key}"  # The endpoint keeps it on loopback.
    assert await ad.read_text(url, storage_options=store.options).to_list() == ["1"]
    parts = "AccountName={account_name};AccountKey={account_key};BlobEndpoint={endpoint};"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", parts.format(**store.options))
    assert await ad.read_text(f"{store.root}/*.txt").to_list() == ["1"]


@listable
async def test_a_file_that_two_paths_name_is_listed_once(store):
    urls = [store.put(name, b"x") for name in ("a.txt", "b.txt")]
    files = ad.list_files([urls[1], f"{store.root}/*.txt"], storage_options=store.options)
    assert await resumed(lambda: files, [1]) == urls
