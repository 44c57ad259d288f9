"""`write_tfrecord` in stores, and with a kill or an error at each step."""

import asyncio
import errno
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BoomError, fail_on

import asyncdata as ad
from asyncdata._storage.output_folder import output_folder
from asyncdata._storage.output_folder.remote import RemoteFolder
from asyncdata._storage.stores import Storage

pytestmark = pytest.mark.one_loop

# It kills itself before its nth change to a folder, or after its nth request.
WRITER = """
import asyncio, errno, json, os, sys
import asyncdata as ad
from asyncdata._storage.requests import Requests

path, options, left, links = json.loads(sys.argv[1])

def step():
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), 9)

def audit(event, arguments):
    if event in ("os.link", "os.symlink") and not links:
        raise OSError(errno.ENOTSUP, "Operation not supported")
    if event in ("os.link", "os.symlink", "os.rename", "os.remove") and "://" not in path:
        step()

async def send(*arguments, real=Requests.send):
    answer = await real(*arguments)
    step()
    return answer

Requests.send = send
sys.addaudithook(audit)
ds = ad.from_items([b"new"] * 6)
asyncio.run(ad.write_tfrecord(ds, path, num_shards=3, storage_options=options))
"""


def write(output, ds, name="a", shards=3):
    ds = ad.from_items([ds] * 6) if isinstance(ds, bytes) else ds
    path = f"{output.url}/{name}"
    return ad.write_tfrecord(ds, path, num_shards=shards, storage_options=output.options)


async def seen(output, pattern="a-*"):
    """What a reader of all the shards gets."""
    try:
        ds = ad.read_tfrecord(f"{output.url}/{pattern}", storage_options=output.options)
        records = await ds.to_list()
    except FileNotFoundError:
        return "nothing"
    except ad.DataLossError as error:
        return "unfinished" if "write_tfrecord has not finished" in str(error) else str(error)
    return records[0].decode() if records == records[:1] * 6 else records


async def all_names(output, name="a"):
    if output.kind == "local":
        assert not any(path.is_symlink() for path in Path(output.url).iterdir())
        return sorted(os.listdir(output.url))
    folder = output_folder(output.url, Storage(output.options), asyncio.to_thread)
    return sorted([*await folder.names(), *await folder.names(f".{name}.part")])


SHARDS = [f"a-0000{i}-of-00003" for i in range(3)]


@pytest.mark.parametrize(("name", "shards"), [("a", 1), ("a.gz", 3)])
async def test_records_come_back(output, name, shards):
    records = [os.urandom(size) for size in (0, 5, 6 << 20)]
    for _ in range(2):
        paths = await write(output, ad.from_items(records), name, shards)
    assert await ad.read_tfrecord(paths, storage_options=output.options).to_list() == records
    assert [f"{output.url}/{each}" for each in await all_names(output, name)] == paths


async def test_a_failing_dataset_leaves_the_old_shards(output):
    await write(output, b"old")
    with pytest.raises(BoomError):
        await write(output, ad.range(500).map(fail_on(400)).map(bytes))
    assert (await seen(output), await all_names(output)) == ("old", SHARDS)


@pytest.mark.parametrize(
    ("output", "links", "before", "expected"),
    [
        ("local", True, "old", ["old", "new"]),
        ("local", True, "nothing", ["nothing", "new"]),
        ("local", False, "old", ["old", "unfinished", "new"]),
        ("s3", True, "old", ["old", "unfinished", "new"]),
    ],
    indirect=["output"],
)
async def test_a_kill_at_each_step(output, links, before, expected):
    states, root = [], output.url
    for step in itertools.count():
        output.url = f"{root}/{step}"
        if before == "old":
            await write(output, b"old")
        argument = json.dumps([f"{output.url}/a", output.options, step, links])
        writer = await asyncio.to_thread(
            subprocess.run, [sys.executable, "-B", "-c", WRITER, argument]
        )
        states.append(await seen(output))
        if writer.returncode != -signal.SIGKILL:
            break
        readable = (
            await ad.read_tfrecord(
                [f"{output.url}/{name}" for name in SHARDS], storage_options=output.options
            )
            .ignore_errors()
            .to_list()
        )
        assert len(set(readable)) <= 1
        with pytest.raises(BoomError):  # It cleans up, and what a reader sees stays the same.
            await write(output, ad.range(1).map(fail_on(0)))
        assert await seen(output) == states[-1]
        assert set(await all_names(output)) <= set(SHARDS)
        await write(output, b"next")
        assert (await seen(output), await all_names(output)) == ("next", SHARDS)
    assert writer.returncode == 0
    assert [state for state, _ in itertools.groupby(states)] == expected


@pytest.mark.parametrize("output", ["local"], indirect=True)
async def test_a_full_disk_while_the_shards_are_replaced(output, monkeypatch):
    real = os.symlink
    for step in range(5):
        await write(output, b"old")
        calls = itertools.count()

        def symlink(*arguments, step=step, calls=calls):
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, "No space left on device")
            real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(os, "symlink", symlink)
            with pytest.raises(OSError, match="No space"):
                await write(output, b"new")
        assert (await seen(output), await all_names(output)) == ("old", SHARDS)


@pytest.mark.parametrize("output", ["s3"], indirect=True)
async def test_a_cancelled_upload_leaves_the_old_shards_and_no_draft(output, monkeypatch):
    await write(output, b"old")
    stored = []

    async def store(*arguments, real=RemoteFolder.store):
        stored.append(await real(*arguments))
        if len(stored) == 3:
            task.cancel()

    monkeypatch.setattr(RemoteFolder, "store", store)
    task = asyncio.ensure_future(write(output, b"new"))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await seen(output), await all_names(output)) == ("old", SHARDS)


@pytest.mark.parametrize("output", ["local"], indirect=True)
async def test_only_the_drafts_of_dead_writers_are_removed(output):
    async def record(_):
        Path(output.url, ".a-00001-of-00003.0123abcd.part").touch()
        await write(output, b"inner")
        return b"outer"

    await write(output, ad.range(6).map(record))
    assert (await seen(output), await all_names(output)) == ("outer", SHARDS)


@pytest.mark.parametrize("url", ["s3://bucket", "s3://bucket/a/", "http://127.0.0.1/a"])
async def test_a_url_that_names_no_file_to_write(url):
    with pytest.raises(ValueError, match="file's name|cannot write"):
        await ad.write_tfrecord(ad.from_items([b"a"]), url)


async def test_a_local_path_that_names_no_file_to_write(tmp_path):
    with pytest.raises(ValueError, match="file's name"):
        await ad.write_tfrecord(ad.from_items([b"a"]), f"{tmp_path}/out/")
    assert not list(tmp_path.iterdir())
