import errno
import fcntl
import hashlib
import io
import os
import random
import resource
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import resumed

import asyncdata as ad
from asyncdata._storage import file_cache

pytestmark = pytest.mark.one_loop

SIZE = 200_000


def cached(ds, folder, max_bytes=10**9):
    return ds.with_options(ad.Options(file_cache=ad.FileCache(folder, max_bytes)))


def shards(web, count, name="a"):
    return [web.put(f"{name}{i}", f"{name}{i}".encode().ljust(SIZE)) for i in range(count)]


def words(ds, epoch=0):
    with ds.open_sync(epoch=epoch) as it:
        return sorted(line.strip() for line in it)


def entries(folder):
    return sorted(Path(folder).glob("*/objects/*/*"))


def used(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


READERS = {
    "reader": ad.read_text,
    "interleave": lambda urls: ad.from_items(urls).interleave(ad.read_text, concurrency=4),
    "read_files": lambda urls: ad.read_files(urls).map(lambda file: file["bytes"].decode()),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("ranges", [True, False])
def test_a_second_epoch_fetches_no_data(web, tmp_path, reader, ranges):
    web.ranges = ranges
    ds = cached(READERS[reader](shards(web, 4)), tmp_path)
    assert words(ds) == ["a0", "a1", "a2", "a3"] and web.fetched()
    assert words(ds, 1) == ["a0", "a1", "a2", "a3"] and not web.fetched()


def test_an_inner_dataset_can_have_the_cache(web, tmp_path):
    ds = ad.from_items(shards(web, 2)).flat_map(lambda url: cached(ad.read_text(url), tmp_path))
    assert words(ds) == ["a0", "a1"] and web.fetched()
    assert words(ds) == ["a0", "a1"] and not web.fetched()


async def test_other_ranges_are_put_together_from_what_it_has(web, tmp_path):
    lines = [f"{i:0999}" for i in range(6000)]
    ds = cached(ad.read_text(web.put("a", "\n".join(lines).encode())), tmp_path)
    assert await ds.to_list() == lines and web.fetched()
    assert await resumed(lambda: ds, [700, 2500, 2000]) == lines and not web.fetched()
    table = pa.table({name: [os.urandom(1000) for _ in range(900)] for name in "abc"})
    pq.write_table(table, file := io.BytesIO(), row_group_size=300)
    url = web.put("a.parquet", file.getvalue())
    await cached(ad.read_parquet(url, columns=["b"]), tmp_path).to_list()
    assert await cached(ad.read_parquet(url), tmp_path).to_list() == table.to_pylist()
    assert web.fetched() <= len(file.getvalue())


@pytest.mark.parametrize("passes", ["epochs", "one run", "a run for each file"])
def test_half_of_the_data_stays_however_it_is_shuffled(web, tmp_path, passes):
    urls, room = shards(web, 12), 6 * (SIZE + 8192)
    files = ad.from_items(urls).shuffle(12, seed=0)
    if passes == "one run":
        words(cached(files.repeat(5).flat_map(ad.read_text), tmp_path, room))
        assert web.fetched() <= (12 + 4 * 6) * SIZE
        return
    for epoch in range(5):
        if passes == "epochs":
            words(cached(files.interleave(ad.read_text, concurrency=3), tmp_path, room), epoch)
        for url in random.Random(epoch).sample(urls, 12) if passes != "epochs" else ():
            words(cached(ad.read_text(url), tmp_path, room))
        assert web.fetched() <= (6 if epoch else 12) * SIZE
        assert used(tmp_path) <= room


def test_new_data_displaces_old_data_and_old_data_comes_back(web, tmp_path):
    old, new = (cached(ad.read_text(shards(web, 4, name)), tmp_path, 5 * SIZE) for name in "ab")
    words(old), words(new), web.fetched()
    assert words(new) == ["b0", "b1", "b2", "b3"] and not web.fetched()
    words(old), words(old), words(old), web.fetched()
    assert words(old) == ["a0", "a1", "a2", "a3"] and not web.fetched()
    words(new.repeat(5))
    assert web.fetched() <= 2 * 4 * SIZE


def test_it_shrinks_to_a_smaller_limit(web, tmp_path):
    urls = shards(web, 9)
    words(cached(ad.read_text(urls[:8]), tmp_path))
    words(cached(ad.read_text(urls), tmp_path, 3 * SIZE))
    assert used(tmp_path) <= 3 * SIZE


@pytest.mark.parametrize("e_tags", [True, False])
def test_a_changed_object_is_never_served(web, tmp_path, e_tags):
    web.e_tags = e_tags
    ds = cached(ad.read_text(web.put("a", b"one")), tmp_path)
    assert words(ds) == ["one"] and len(entries(tmp_path)) == 1
    web.modified = formatdate(time.time() + 60, usegmt=True)  # The same for both changes.
    for text in ("two", "six"):
        web.put("a", text.encode())
        assert words(ds) == [text]
    assert len(entries(tmp_path)) == e_tags
    del web.files["/a"]
    with pytest.raises(FileNotFoundError):
        words(ds)


def test_a_query_tells_objects_apart_but_a_signature_does_not(web, tmp_path):
    web.e_tags = False
    web.answer = lambda request: web.file(request, request.path[-1:].encode())

    def read(signature, number):
        url = f"{web.url}/get?X-Amz-Signature={signature}&id={number}"
        return words(cached(ad.read_text(url), tmp_path)), web.fetched()

    assert [read("a", 1), read("a", 2), read("b", 1)] == [(["1"], 1), (["2"], 1), (["1"], 0)]
    for number in "12":  # Part of a signature elsewhere, but this URL has none.
        assert words(cached(ad.read_text(f"{web.url}/get?st={number}"), tmp_path)) == [number]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:9] + b"x" + b[10:], lambda b: b + b"x"]
)
def test_a_damaged_entry_is_fetched_again(web, tmp_path, damage):
    ds = cached(ad.read_text(shards(web, 2)), tmp_path)
    words(ds), web.fetched()
    for path in filter(Path.is_file, list(tmp_path.rglob("*"))):
        path.write_bytes(damage(path.read_bytes()))
    assert words(ds) == ["a0", "a1"] and web.fetched() == 2 * SIZE
    assert words(ds) == ["a0", "a1"] and not web.fetched()


def test_a_full_disk_only_turns_it_off(web, tmp_path, caplog):
    ds = cached(ad.read_text(shards(web, 3)), tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE // 2, limits[1]))  # The write fails halfway.
    try:
        found = words(ds)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found == ["a0", "a1", "a2"] and used(tmp_path) < 100
    (warning,) = [each.message for each in caplog.records if each.name == "asyncdata"]
    assert os.strerror(errno.EFBIG) in warning and str(tmp_path) in warning


def test_a_path_that_is_no_folder_only_turns_it_off(web, tmp_path, caplog):
    (tmp_path / "file").write_text("mine")
    assert words(cached(ad.read_text(shards(web, 2)), tmp_path / "file")) == ["a0", "a1"]
    assert "file cache" in caplog.text and (tmp_path / "file").read_text() == "mine"


def test_a_file_system_without_locks_only_turns_it_off(web, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert words(cached(ad.read_text(shards(web, 2)), tmp_path)) == ["a0", "a1"]
    assert "No locks available" in caplog.text
    still_open = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert not [path for path in still_open if path.startswith(str(tmp_path))]


def test_a_stopped_process_with_the_lock_stops_no_other(web, tmp_path, monkeypatch):
    monkeypatch.setattr(file_cache, "_LOCK_SECONDS", 0.01)
    urls = shards(web, 3)
    words(cached(ad.read_text(urls[0]), tmp_path))
    with next(tmp_path.glob("*/usage")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert words(cached(ad.read_text(urls), tmp_path)) == ["a0", "a1", "a2"]


READER = """
import itertools, sys, asyncdata as ad
options = ad.Options(file_cache=ad.FileCache(sys.argv[1], int(sys.argv[2])))
for turn in itertools.count():
    names = [f"{sys.argv[4]}{turn % 50 * 3 + i}" for i in range(6)]
    lines = ad.read_text([f"{sys.argv[3]}/{name}" for name in names]).with_options(options)
    assert [line.strip() for line in lines] == names
    print(flush=True)
"""


def test_processes_share_it_and_can_be_killed_at_any_moment(web, tmp_path):
    web.answer = lambda request: web.file(request, request.path[1:].encode().ljust(SIZE))
    room, rng = 8 * SIZE, random.Random(0)
    for name in "abcd":
        command = [sys.executable, "-c", READER, tmp_path, str(room), web.url, name]
        readers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        for reader in readers:
            with reader:
                assert reader.stdout.readline()
                time.sleep(rng.random() / 5)
                assert reader.poll() is None
                reader.kill()
        assert used(tmp_path) <= room
    ds = cached(ad.read_text([f"{web.url}/z{i}" for i in range(7)]), tmp_path, room)
    words(ds), web.fetched()
    assert words(ds) == [f"z{i}" for i in range(7)] and not web.fetched()


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ((1, 1), TypeError),
        (("s3://a", 1), ValueError),
        (("a", 0), ValueError),
        (("a", "1"), TypeError),
    ],
)
def test_bad_arguments(arguments, kind):
    with pytest.raises(kind):
        ad.FileCache(*arguments)


def test_an_entry_that_version_0_2_wrote_is_used(web, tmp_path):
    """Never change the entry. Its folder is named here, since that depends on the server's port."""
    url = web.put("a", b"first\nsecond\n")
    identity = hashlib.sha256(f"('{url}', ())".encode()).hexdigest()[:32]
    (folder := tmp_path / "ranges-1" / "objects" / identity).mkdir(parents=True)
    (folder / "26270a02e17fd33e21154a15cbc8b59b-0-13").write_bytes(b'\xcd\xa4"^first\nsecond\n')
    assert list(cached(ad.read_text(url), tmp_path)) == ["first", "second"]
    assert web.fetched() == 0
