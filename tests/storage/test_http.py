"""What web servers and stores answer, apart from the file."""

import asyncio
import gzip
import io
import os
import socket
import ssl
import subprocess
import threading
import time
import zipfile
from email.utils import formatdate
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import outcomes, resumed
from servers import WebServer, serving

import asyncdata as ad
from asyncdata._storage import requests

pytestmark = pytest.mark.one_loop

LINES = [f"{i:0999}" for i in range(3000)]
TEXT = "\n".join(LINES).encode()
KEYS = {"access_key_id": "dummy-key-id", "secret_access_key": "dummy-secret"}


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), compression="none", **options)
    return file.getvalue()


def blobs(rows, size=10_000):
    return pa.table({"id": range(rows), "blob": [os.urandom(size) for _ in range(rows)]})


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, which take no time."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(requests, "asyncio", SimpleNamespace(sleep=sleep))
    return asked


@pytest.mark.parametrize("head", [(403, {}, b""), (404, {}, b""), (501, {}, b""), (200, {}, b"")])
@pytest.mark.parametrize("ranges", [True, False])
async def test_a_server_that_does_not_answer_head(web, head, ranges):
    web.answer = lambda request: head if request.command == "HEAD" else None
    web.ranges = ranges
    table = blobs(50)
    url = web.put("a.parquet", parquet(table, row_group_size=10)) + "?X-Amz-Signature=dummy"
    assert await resumed(lambda: ad.read_parquet(url), [15]) == table.to_pylist()
    url = web.put("a.txt", TEXT) + "?X-Amz-Signature=dummy"
    assert await resumed(lambda: ad.read_text(url), [1500]) == LINES
    assert await ad.read_text(web.put("empty.txt", b"")).to_list() == []
    assert await outcomes(ad.read_parquet(f"{web.url}/absent")) == ["FileNotFoundError"]


async def test_a_server_without_ranges_sends_a_parquet_file_once(web):
    web.ranges, table = False, blobs(600)
    url = web.put("a.parquet", parquet(table, row_group_size=100))
    assert await ad.read_parquet(url).to_list() == table.to_pylist()
    asked = [each.headers["Range"] for each in web.log if each.method == "GET"]
    assert len(asked) == 2 and asked[1] is None  # The first is dropped at its headers.


async def test_a_decoder_can_seek_on_a_server_without_ranges(web):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for i in range(8):
            archive.writestr(str(i), bytes([i]) * 2**20)

    def backwards(file):
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist()[::-1]:
                yield set(archive.read(name))

    web.ranges = False
    url = web.put("a.zip", file.getvalue())
    assert await ad.read_records(url, backwards).to_list() == [{i} for i in range(7, -1, -1)]
    assert len([each for each in web.log if each.method == "GET"]) <= 4


async def test_a_server_that_shortens_ranges(web):
    def answer(request):
        if request.headers["Range"]:
            request.headers.replace_header("Range", "bytes=0-99")

    web.answer = answer
    assert await ad.read_text(web.put("a.txt", TEXT)).to_list() == LINES


async def test_the_ranges_of_a_large_row_group_are_fetched_together(web):
    table = blobs(300, 100_000)
    url = web.put("a.parquet", parquet(table, write_batch_size=4))
    together, count = threading.Event(), []

    def answer(request):
        first, last = map(int, (request.headers["Range"] or "=0-0").split("=")[1].split("-"))
        if last - first > 2**20:
            count.append(first)
            if len(count) == 6:
                together.set()
            assert together.wait(30)

    web.answer, web.e_tags = answer, False
    async with ad.read_parquet(url).open() as it:
        assert await outcomes(it) == table.to_pylist()
    assert not it.stats().stages[0].retries
    assert web.fetched() < 1.01 * len(web.files["/a.parquet"])


async def test_a_row_group_over_the_budget_is_fetched_once_and_not_all_ahead(web):
    table = pa.table({name: blobs(200, 100_000)["blob"] for name in "ab"})
    url = web.put("a.parquet", parquet(table, write_batch_size=4))
    web.e_tags = False
    small = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=2**24))
    ds = ad.read_parquet(url).with_options(small)
    await ds.first()
    assert web.fetched() < 20 * 2**20
    assert await ds.to_list() == table.to_pylist()


async def test_a_filter_fetches_only_the_row_groups_that_can_match(web):
    data = parquet(blobs(1000), row_group_size=100)
    ds = ad.read_parquet(web.put("a.parquet", data), filters=[("id", ">=", 300), ("id", "<", 400)])
    assert [row["id"] for row in await ds.to_list()] == list(range(300, 400))
    assert web.fetched() < 0.15 * len(data)


async def test_urls_of_one_origin_share_a_connection(web):
    urls = [web.put(f"é {i}/a+b.txt", b"%d" % i) for i in range(50)]
    urls[0] = urls[0].replace("é ", "%C3%A9%20")
    assert await ad.read_text(urls).to_list() == list(map(str, range(50)))
    assert web.connections <= 3


@pytest.mark.parametrize(
    "path", ["/a%2Fb", "/a%2Bb", "/a//b", "/a/", "/100%", "/%ff", "/a?b={1,2}"]
)
async def test_a_path_reaches_the_server_as_it_was_written(web, path):
    web.answer = lambda request: web.file(request, request.path.encode())
    assert await ad.read_text(web.url + path).to_list() == [path]


async def test_braces_in_an_http_url(web):
    web.put("train.txt", b"1"), web.put("val.txt", b"2")
    assert await ad.read_text(web.url + "/{train,val}.txt").to_list() == ["1", "2"]


@pytest.mark.parametrize("kind", ["http", "s3"])
@pytest.mark.parametrize("as_date", [False, True])
async def test_it_waits_as_long_as_it_is_told_to(web, waits, kind, as_date):
    def answer(request):
        told = formatdate(time.time() + 31, usegmt=True) if as_date else "30"
        return (429, {"Retry-After": told}, b"") if len(waits) < 10 else None

    web.answer, url = answer, web.put("bucket/a.txt", b"1")
    options = {"endpoint": web.url, **KEYS} if kind == "s3" else None
    ds = ad.read_text("s3://bucket/a.txt" if options else url, storage_options=options)
    assert await ds.to_list() == ["1"]
    assert len(waits) == 10 and all(25 < each < 32 for each in waits)


@pytest.mark.parametrize(
    "answer",
    [
        *[
            (429, {"Retry-After": told}, b"")
            for told in ("0", "-1", "1", "30", "1e9", "86400", "x")
        ],
        (503, {"Retry-After": "9" * 400}, b""),
        (302, {"Location": "/a"}, b""),
        (301, {}, b""),
        (206, {"Content-Range": "bytes 0-9/10"}, b""),
        (416, {}, b""),
    ],
    ids=repr,
)
@pytest.mark.parametrize("read", [ad.read_text, ad.read_parquet])
async def test_no_answer_makes_a_loop_without_end_or_pause(web, waits, answer, read):
    web.answer = lambda request: answer
    (outcome,) = await outcomes(read(f"{web.url}/a"))
    assert outcome.endswith("Error")
    assert sum(waits) < 620 and all(waits)
    assert len(web.log) <= 2 * len(waits) + 25


@pytest.mark.parametrize("status", [301, 400])
async def test_s3_is_followed_to_the_buckets_region(web, status):
    def answer(request):
        if "/eu-west-3/" not in request.headers.get("Authorization", ""):
            return status, {"x-amz-bucket-region": "eu-west-3"}, b""

    web.answer = answer
    for name in "ab":
        web.put(f"bucket/{name}.txt", name.encode())
    options = {"endpoint": web.url, "aws_region": "us-east-1", **KEYS}
    assert await ad.read_text("s3://bucket/a.txt", storage_options=options).to_list() == ["a"]
    web.log.clear()
    assert await ad.read_text("s3://bucket/b.txt", storage_options=options).to_list() == ["b"]
    assert len(web.log) == 1


async def test_regions_that_point_at_each_other_are_an_error(web):
    web.answer = lambda request: (301, {"x-amz-bucket-region": f"eu-west-{len(web.log)}"}, b"")
    with pytest.raises(ConnectionError, match="region"):
        await ad.read_text("s3://bucket/a", storage_options={"endpoint": web.url, **KEYS}).first()
    assert len(web.log) < 10


async def test_a_refused_connection_is_named(waits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="the connection was refused"):
            await ad.read_text(f"http://127.0.0.1:{unused.getsockname()[1]}/a").first()
    assert len(waits) == 2


async def test_an_untrusted_certificate_is_named_and_can_be_trusted(tmp_path, waits, monkeypatch):
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert {subject}"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    web = WebServer()
    with serving(web.handler(), tls) as web.url:
        ds = ad.read_text(web.put("a", b"1"))
        with pytest.raises(ConnectionError, match="certificate is not trusted.*SSL_CERT_FILE"):
            await ds.first()
        assert not waits
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert await ds.to_list() == ["1"]


@pytest.mark.parametrize("length", [{"Content-Length": None}, {}])
async def test_a_gcs_object_that_is_decompressed_in_transit_is_named(web, waits, length):
    def answer(request):
        stored = {"Last-Modified": web.modified, "ETag": '"1"'}
        if request.headers["Accept-Encoding"] == "gzip":
            return web.file(request, gzip.compress(b"1\n2\n", mtime=0))
        return 200, {**stored, "x-goog-stored-content-encoding": "gzip", **length}, b"1\n2\n"

    web.answer, options = answer, {"base_url": web.url, "skip_signature": True}
    with pytest.raises(ConnectionError, match="Content-Encoding: gzip"):
        await ad.read_text("gs://bucket/a.txt", storage_options=options).first()
    assert not waits
    options["client_options"] = {"default_headers": {"Accept-Encoding": "gzip"}}
    ds = ad.read_text("gs://bucket/a.txt", compression="gzip", storage_options=options)
    assert await ds.to_list() == ["1", "2"]


async def test_a_stores_options_on_an_http_url_are_named(web):
    with pytest.raises(ValueError, match="need a URL like s3://"):
        await ad.read_text(web.put("a", b"1"), storage_options=KEYS).first()
