import asyncio
import errno
import http.client
import os
import resource
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
from servers import serving

from asyncdata._storage.output_folder import checksum_of, output_folder, remote
from asyncdata._storage.stores import Storage

pytestmark = pytest.mark.one_loop
on_s3 = pytest.mark.parametrize("output", ["s3"], indirect=True)


def opened(path, options=None):
    return output_folder(path, Storage(options), asyncio.to_thread)


@pytest.fixture
def folder(output):
    return opened(output.url, output.options)


@contextmanager
def through(output, answer):
    """The folder, behind a proxy. `answer(request, forward)` gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                upstream = http.client.HTTPConnection("127.0.0.1", output.port)
                upstream.request(self.command, self.path, sent, dict(self.headers))
                response = upstream.getresponse()
                found = response.status, dict(response.getheaders()), response.read()
                upstream.close()
                return found

            status, headers, body = answer(self, forward)
            self.send_response_only(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with serving(Handler) as url:
        yield opened(output.url, {**output.options, "endpoint": url})


async def test_small_files(folder):
    assert (await folder.names(), await folder.names("_s"), await folder.read("a")) == (
        {},
        {},
        None,
    )
    await folder.remove("_s/absent")
    odd = "b é%20#+.x"
    for name in ("a", odd, "_s/c", "_s2/d"):
        await folder.replace(name, b"old")
    await folder.replace("a", b"")
    assert await folder.names() == {"a": 0, odd: 3}
    assert await folder.names("_s") == {"c": 3}
    assert (await folder.read("a"), await folder.read(odd)) == (b"", b"old")
    await folder.move(odd, f"_s/{odd}")
    await folder.remove("a")
    assert (await folder.names(), await folder.read(f"_s/{odd}")) == ({}, b"old")


async def test_a_file_is_created_once(folder):
    assert await folder.create("_s/a", b"first")
    assert not await folder.create("_s/a", b"second")
    assert await folder.create("_s/a", b"first")
    assert (await folder.read("_s/a"), await folder.names("_s")) == (b"first", {"a": 5})


@pytest.mark.parametrize("links", [True, False])
async def test_one_of_many_creates_a_local_file(tmp_path, monkeypatch, links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    folder = opened(tmp_path)
    for name in map(str, range(20)):
        won = await asyncio.gather(*(folder.create(name, b"%d" % i) for i in range(6)))
        assert sum(won) == 1
        assert await folder.read(name) == b"%d" % won.index(True)
    assert len(await folder.names()) == 20


@pytest.mark.parametrize("size", [0, 1000, 11 << 20])
async def test_a_draft_is_stored_and_moved(folder, size):
    data = os.urandom(size)
    file = folder.draft("_s/draft")
    file.write(data)
    checksum = checksum_of(file)
    await folder.store("_s/draft", file)
    assert file.closed
    await folder.replace("part", b"older")
    for _ in range(2):
        await folder.move("_s/draft", "part")
        assert (await folder.names(), await folder.names("_s")) == ({"part": size}, {})
    assert await folder.read("part") == data
    assert await folder.checksum("part") == checksum
    with pytest.raises(FileNotFoundError):
        await folder.move("_s/draft", "other")
    with pytest.raises(FileNotFoundError):
        await folder.checksum("other")


@pytest.mark.parametrize("output", ["az"], indirect=True)  # Its server is another process.
async def test_a_large_file_is_not_read_into_memory(folder):
    file = folder.draft("a")
    file.truncate(60 << 20)
    tracemalloc.start()
    try:
        await folder.store("a", file)
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()
    assert await folder.names() == {"a": 60 << 20}


@on_s3
async def test_an_object_too_large_to_copy_is_streamed(folder, monkeypatch):
    monkeypatch.setattr(remote, "_LARGEST_COPY", 100)
    await folder.replace("a", data := os.urandom(6 << 20))
    await folder.move("a", "b")
    assert (list(await folder.names()), await folder.read("b")) == (["b"], data)


@on_s3
@pytest.mark.parametrize("lost", range(16))
async def test_any_answer_may_be_lost(output, lost):
    log = []

    def answer(request, forward):
        log.append(forward())
        return (500, {}, b"") if len(log) == lost + 1 else log[-1]

    data = os.urandom(6 << 20)
    with through(output, answer) as folder:
        assert await folder.create("record", b"mine")
        assert not await folder.create("record", b"other")
        (file := folder.draft("_draft")).write(data)
        await folder.store("_draft", file)
        await folder.move("_draft", "part")
        assert await folder.read("part") == data
        assert await folder.names() == {"part": len(data), "record": 4}
        await folder.checksum("record")
        await folder.remove("record")
    assert len(log) > lost


@on_s3
async def test_a_conflict_with_a_put_that_then_fails_is_tried_again(output):
    refusals = [(409, {}, b"<Error><Code>ConditionalRequestConflict</Code></Error>")]
    with through(output, lambda _, forward: refusals.pop() if refusals else forward()) as folder:
        assert await folder.create("a", b"1")
        assert await folder.read("a") == b"1"


@on_s3
@pytest.mark.parametrize("how", ["ignores", "refuses", "disabled"])
async def test_a_store_without_conditional_puts(output, how):
    def answer(request, forward):
        del request.headers["If-None-Match"]
        return (501, {}, b"") if how == "refuses" else forward()

    if how == "disabled":
        output.options["conditional_put"] = "disabled"
    with through(output, answer) as folder, pytest.raises(OSError, match="conditional put"):
        await folder.create("a", b"1")


@on_s3
async def test_errors_hold_no_secret(output):
    def answer(request, _):
        return 403, {}, f"dummy-secret {request.headers['Authorization']}".encode()

    with through(output, answer) as folder, pytest.raises(PermissionError) as raised:
        await folder.create("a", b"1")
    assert "dummy" not in str(raised.value)
    assert raised.value.__context__ is None


@on_s3
async def test_a_missing_bucket_is_an_error(output):
    with pytest.raises(FileNotFoundError, match="NoSuchBucket"):
        await opened("s3://absent/out", output.options).names()


async def test_a_full_disk_leaves_no_partial_file(tmp_path):
    folder = opened(tmp_path)
    await folder.replace("old", b"old")
    (file := folder.draft("draft")).write(bytes(200))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        errors = await asyncio.gather(
            folder.create("new", bytes(200)),
            folder.replace("old", bytes(200)),
            folder.store("draft", file),
            return_exceptions=True,
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [os.path.basename(error.filename) for error in errors] == ["new", "old", "draft"]
    assert await folder.names() == {"old": 3}
    assert file.closed


async def test_a_local_lock_has_one_holder(tmp_path):
    folder = opened(tmp_path)
    with await folder.lock("_s/lock"):
        assert await folder.lock("_s/lock") is None
    with await folder.lock("_s/lock"):
        pass


HOLDER = """
import asyncio, os, sys
from asyncdata._storage.output_folder import output_folder
from asyncdata._storage.stores import Storage
lock = asyncio.run(output_folder(sys.argv[1], Storage(), asyncio.to_thread).lock("lock"))
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
os._exit(0)
"""


async def test_a_lock_ends_with_its_process_though_a_forked_child_lives(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], **pipes) as holder:
        assert holder.stdout.readline() == b"forked\n"
        assert await opened(tmp_path).lock("lock") is None
        holder.kill()
        holder.wait()
        with await opened(tmp_path).lock("lock"):
            pass


async def test_local_paths_are_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for path in ("a/b", "~/a/b/", tmp_path / "a/b", f"file://{tmp_path}/a/b"):
        assert opened(path).path("c") == f"{tmp_path}/a/b/c"
    await opened("a/b").make()
    assert (tmp_path / "a/b").is_dir()
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match="file"):
        await opened("file").make()


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1/a?sig=hidden",
        "hf://datasets/a/b",
        "s3://id:hidden@bucket/a",
        "az://bucket/a?sig=hidden",
        "s3:///a",
        "",
    ],
)
def test_what_cannot_be_written_to(url):
    with pytest.raises(ValueError, match="cannot write|credentials|bucket|empty") as raised:
        opened(url)
    assert "hidden" not in str(raised.value)
