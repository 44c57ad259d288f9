import asyncio
import gzip
import io
import pickle
import struct
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
from helpers import outcomes, resumed, take
from servers import serving

import asyncdata as ad

COUNT = 100_000


def numbers(file):
    while data := file.read(4):
        yield struct.unpack("<i", data)[0]


@pytest.fixture
def folder(tmp_path):
    data = np.arange(COUNT, dtype="<i4").tobytes()
    (tmp_path / "a.bin").write_bytes(data)
    (tmp_path / "b.bin.gz").write_bytes(gzip.compress(data))
    return tmp_path


async def test_globs_decompression_and_resuming_come_with_it(folder):
    got = await resumed(lambda: ad.read_records(folder / "*.bin*", numbers), [1, 70_000, 60_000])
    assert got == [*range(COUNT)] * 2


async def test_a_url_is_read(folder):
    with serving(partial(SimpleHTTPRequestHandler, directory=folder)) as url:
        assert await ad.read_records(f"{url}/b.bin.gz", numbers).to_list() == [*range(COUNT)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_libraries_that_seek_can_read_the_file(tmp_path, pack):
    def write(save):
        save(buffer := io.BytesIO())
        path = tmp_path / ("data" if pack is bytes else "data.gz")
        path.write_bytes(pack(buffer.getvalue()))
        return path

    path = write(lambda file: np.savez(file, x=np.arange(COUNT)))
    assert list(ad.read_records(path, lambda f: np.load(f)["x"].tolist())) == [*range(COUNT)]
    assert list(ad.read_records(path, lambda f: zipfile.ZipFile(f).namelist())) == ["x.npy"]
    path = write(lambda file: np.save(file, np.arange(5)))
    needs_descriptor = np.lib.NumpyVersion(np.__version__) < "1.25.0"
    load = (lambda file: np.load(io.BytesIO(file.read()))) if needs_descriptor else np.load
    assert list(ad.read_records(path, load)) == [*range(5)]
    assert list(ad.read_records(write(partial(pickle.dump, [1, 2])), pickle.load)) == [1, 2]
    path = write(lambda file: file.write("é\r\nb".encode()))
    assert list(ad.read_records(path, partial(io.TextIOWrapper, encoding="utf-8"))) == ["é\n", "b"]


async def test_an_error_comes_after_the_good_records_and_ends_only_its_file(tmp_path):
    (tmp_path / "a").write_bytes(bytes(9))
    (tmp_path / "b").write_bytes(b"\1\0\0\0")
    ds = ad.read_records(tmp_path / "*", numbers)
    for stop in range(5):
        assert await resumed(lambda: ds, [stop]) == [0, 0, "error", 1]
    with pytest.raises(struct.error, match=r"while decoding .*a, after 2 records"):
        await ds.to_list()


async def test_an_async_decoder_works(folder):
    async def each(file):
        yield file.read(1)
        yield None

    async def whole(file):
        return [file.read(1)]

    assert await ad.read_records(folder / "a.bin", each).to_list() == [b"\0", None]
    assert await ad.read_records(folder / "a.bin", whole).to_list() == [b"\0"]


@pytest.mark.parametrize("result", [None, b"bytes", {"x": 1}])
def test_a_decoder_that_returns_one_record_is_refused(folder, result):
    with pytest.raises(TypeError, match="decode must yield records"):
        list(ad.read_records(folder / "a.bin", lambda _: result))


async def test_a_decoder_that_now_ends_earlier_is_refused(folder):
    def make(count):
        return ad.read_records(folder / "a.bin", lambda _: range(count))

    async with make(10**5).open() as it:
        await take(it, 50_000)
        state = await it.state_dict()
    assert await outcomes(make(5).open(state)) == ["StateError"]


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "lines").write_text("a\n" * 20)
    return tmp_path / "lines"


@pytest.mark.parametrize("value", [{"a": 1}, b"abc", "abc", 3])
def test_an_async_decoder_that_returns_one_record_is_refused(lines, value):
    async def decode(file):
        return value

    with pytest.raises(TypeError, match="must yield records"):
        list(ad.read_records(lines, decode))


def test_an_async_generator_finishes_its_cleanup(lines):
    cleaned = []

    async def decode(file):
        try:
            while True:
                await asyncio.sleep(0.001)
                yield 1
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    assert list(ad.read_records(lines, decode).take(1)) == [1]
    assert cleaned


async def test_records_do_not_wait_for_a_decoder_that_pauses(lines):
    go_on = threading.Event()

    def decode(file):
        yield from range(5)
        assert go_on.wait(60)
        yield from range(5, 9)

    ds = ad.read_records(lines, decode)
    async with ds.open() as it:
        assert await take(it, 4) == [0, 1, 2, 3]
        state = await it.state_dict()
        go_on.set()
        assert await outcomes(it) == [4, 5, 6, 7, 8]
    assert await outcomes(ds.open(state)) == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("left", [1, 5])
async def test_a_restore_notices_a_decoder_that_now_ends_early(lines, left):
    count = [20]
    ds = ad.read_records(lines, lambda file: range(count[0]))
    async with ds.open() as it:
        await take(it, 10)
        state = await it.state_dict()
    count[0] = left
    assert await outcomes(ds.open(state)) == ["StateError"]


def test_a_record_that_is_reused_gets_a_warning(lines, caplog):
    def decode(file):
        array = np.zeros(2)
        for _ in file:
            array += 1
            yield array

    list(ad.read_records(lines, decode))
    assert "Give a copy" in caplog.text
