"""Against S3."""

import asyncio
import functools
import os
import time
import traceback
from http.server import SimpleHTTPRequestHandler

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from expected import as_json
from helpers import DATA, leftovers, outcomes, resumed, take, until
from servers import serving

import asyncdata as ad
from asyncdata._formats.tfrecord_writer import frame

pytestmark = pytest.mark.one_loop

RECORDS = [b"%10000d" % i for i in range(1000)]
SHARD = "s3://bucket/shard.tfrecord"


@pytest.fixture(scope="module", autouse=True)
def shard(s3):
    s3("shard.tfrecord", b"".join(map(frame, RECORDS)))


async def test_worker_processes_can_read_from_a_store_that_the_parent_has_used(proxy):
    records = ad.read_tfrecord(SHARD, storage_options=proxy.options).take(3)
    assert await records.to_list() == RECORDS[:3]
    there = ad.range(3).map(lambda at: list(records)[at], concurrency=2, executor="process")
    assert await there.to_list() == RECORDS[:3]


@pytest.mark.parametrize(
    ("reader", "file"),
    [
        (ad.read_tfrecord, "tfrecord/examples.tfrecord.gz"),
        (ad.read_tfrecord, "tfrecord/empty.tfrecord"),
        (ad.read_tfrecord, "tfrecord/truncated_in_data.tfrecord"),
        (ad.read_webdataset, "webdataset/pax.tar"),
        (ad.read_parquet, "parquet/nested.parquet"),
        (ad.read_jsonl, "conformance.jsonl"),
    ],
)
async def test_a_remote_file_reads_like_a_local_one(s3, proxy, reader, file):
    expected = as_json(await outcomes(reader(DATA / file)))
    url = s3(f"é [1] 100%#/{file}", (DATA / file).read_bytes())
    assert as_json(await outcomes(reader(url, storage_options=proxy.options))) == expected
    s3(file, (DATA / file).read_bytes())
    assert as_json(await outcomes(reader(f"{proxy.url}/bucket/{file}?signature=x"))) == expected
    assert not leftovers()


async def test_a_server_that_ignores_ranges(tmp_path):
    (tmp_path / "a b").write_bytes(b"".join(map(frame, RECORDS)))
    with serving(functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        assert await resumed(lambda: ad.read_tfrecord(f"{url}/a%20b"), [600]) == RECORDS
        assert await outcomes(ad.read_text(f"{url}/absent")) == ["FileNotFoundError"]


async def test_globs_over_a_paged_listing(s3, proxy):
    names = [*(f"many/{i:04}.txt" for i in range(1005)), "many/deep/er/x.txt"]
    urls = [s3(name, name.encode()) for name in names]
    s3("many/.hidden.txt", b"")
    s3("many-more/a.txt", b"")
    s3("many/deep/er/", b"")

    async def listed(pattern):
        return await ad.list_files(
            f"s3://bucket/{pattern}", storage_options=proxy.options
        ).to_list()

    assert await listed("many/*.txt") == urls[:-1]
    assert await listed("many/**/*.txt") == await listed("many/**") == urls
    assert await listed("many/000[1-2].tx?") == urls[1:3]
    with pytest.raises(FileNotFoundError, match="no file matches"):
        await listed("many/*.csv")
    files = ad.read_files("s3://bucket/many/000*", storage_options=proxy.options)
    assert await resumed(lambda: files, [3]) == [
        {"path": url, "bytes": name.encode()} for url, name in zip(urls[:10], names, strict=False)
    ]


async def test_retries_are_bounded_and_errors_hold_no_credentials(proxy):
    for url, status, kind in (
        (SHARD, 503, ConnectionError),
        (SHARD, 403, PermissionError),
        (f"{proxy.url}/bucket/a?signature=dummy-signature", 500, ConnectionError),
    ):
        proxy.faults += [status] * 20
        with pytest.raises(kind, match=str(status)) as raised:
            await ad.read_tfrecord(
                url, storage_options=proxy.options if url == SHARD else None
            ).first()
        assert 12 <= len(proxy.faults) < 19
        assert "dummy" not in "".join(traceback.format_exception(raised.value))
        proxy.faults.clear()


async def test_lapsed_credentials_are_looked_up_again(proxy, monkeypatch, tmp_path):
    def log_in(key):
        text = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n"
        (tmp_path / "credentials").write_text(text)

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    log_in("first")
    options = {"metadata_endpoint": proxy.url}  # Whatever happens, it stays on loopback.
    async with ad.read_tfrecord(SHARD, storage_options=options).open() as it:
        head = await take(it, 1)
        log_in("second")
        proxy.refused_key = "first"
        assert head + await outcomes(it) == RECORDS
    assert it.stats().stages[0].retries


async def test_a_pause_longer_than_the_timeouts_does_no_harm(proxy):
    options = {**proxy.options, "client_options": {"timeout": "400ms", "read_timeout": "400ms"}}
    async with ad.read_tfrecord(SHARD, storage_options=options).open() as it:
        head = await take(it, 150)
        time.sleep(0.6)
        assert head + await outcomes(it) == RECORDS


async def test_closing_does_not_wait_for_a_stalled_request(proxy, caplog):
    proxy.faults.append(("stall", 10))
    it = aiter(ad.read_tfrecord(SHARD, storage_options=proxy.options))
    reading = asyncio.ensure_future(outcomes(it))
    await until(proxy.stalled.is_set)
    await it.aclose()
    assert await reading == []
    assert not leftovers() and not [each for each in caplog.records if each.name == "asyncdata"]


async def test_only_the_columns_and_row_groups_needed_are_fetched(s3, proxy, tmp_path):
    table = pa.table({"id": range(2000), "blob": [os.urandom(5000) for _ in range(2000)]})
    pq.write_table(table, tmp_path / "a", row_group_size=100)
    url = s3("wide.parquet", (tmp_path / "a").read_bytes())
    assert (
        len(await ad.read_parquet(url, columns=["id"], storage_options=proxy.options).to_list())
        == 2000
    )
    await ad.read_parquet(url, storage_options=proxy.options).first()
    assert sum(sent for _, sent in proxy.log) < 2_000_000


def test_a_remote_tfds_dataset(s3, proxy):
    root = DATA / "tfds" / "data"
    for file in filter(os.path.isfile, (root / "scenes").rglob("*")):
        s3(f"tfds/{file.relative_to(root)}", file.read_bytes())
    remote = ad.read_tfds(
        "scenes", "all", data_dir="s3://bucket/tfds/", storage_options=proxy.options
    )
    assert as_json(list(remote)) == as_json(list(ad.read_tfds("scenes", "all", data_dir=root)))
