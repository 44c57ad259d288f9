import bz2
import gzip
import lzma
import random
import subprocess
import sys
import tracemalloc

import pytest
from helpers import DATA, outcomes, resumed

import asyncdata as ad
from asyncdata._storage.compression import compressor

pytestmark = pytest.mark.one_loop

RECORDED = sorted(path.name for path in (DATA / "tools").glob("*.txt.*"))
LINES = [f"1000{i % 100:02}" if i > 9 else str(i) for i in range(1, 30_001)]
SUFFIXES = {"gzip": "gz", "zlib": "zz", "zstd": "zst", "xz": "xz", "bz2": "bz2"}


def packed(codec, data):
    packer = compressor(codec)
    return packer.compress(data) + packer.flush()


@pytest.mark.parametrize("name", RECORDED)
async def test_reads_what_the_tools_write(name, tmp_path):
    path = DATA / "tools" / name
    assert await resumed(lambda: ad.read_text(path), [1, 20_000]) == LINES
    (tmp_path / "unnamed").write_bytes(path.read_bytes())
    codec = {"zst": "zstd"}.get(path.suffix[1:], path.suffix[1:])
    with pytest.raises(ad.DataLossError, match=f'try compression="{codec}"'):
        await ad.read_text(tmp_path / "unnamed").first()
    assert await ad.read_jsonl(tmp_path / "unnamed", compression=codec).to_list() == list(
        map(int, LINES)
    )


@pytest.mark.parametrize("codec", SUFFIXES)
def test_joined_empty_and_padded_streams(codec, tmp_path):
    noise = random.Random(0).randbytes(100_000).hex().encode()
    parts = [b"", b"a\nb", b"", b"c\n", noise]
    path = tmp_path / f"a.{SUFFIXES[codec]}"
    for padding in (0, 4, 70_000):
        path.write_bytes(b"".join(packed(codec, part) + bytes(padding) for part in parts))
        assert list(ad.read_text(path)) == ["a", "bc", noise.decode()]
        assert list(ad.read_records(path, lambda file: [file.read()])) == [b"".join(parts)]


@pytest.mark.parametrize("codec", SUFFIXES)
async def test_every_cut_is_an_error_after_the_streams_before_it(codec, tmp_path):
    path, second = tmp_path / f"a.{SUFFIXES[codec]}", packed(codec, b"c\nd\n")
    for tail in [second[:size] for size in range(1, len(second))] + [b"not compressed"]:
        path.write_bytes(packed(codec, b"a\nb\n") + tail)
        *lines, error = await outcomes(ad.read_text(path))
        assert (lines, error) == (list("abcd")[: max(2, len(lines))], "DataLossError")


@pytest.mark.parametrize(
    ("suffix", "compress", "at"),
    [("gz", gzip.compress, -6), ("bz2", bz2.compress, -3), ("xz", lzma.compress, -26)],
)
async def test_a_wrong_checksum_comes_after_the_records(suffix, compress, at, tmp_path):
    data = bytearray(compress("".join(f"{line}\n" for line in LINES).encode()))
    data[at] ^= 1
    (path := tmp_path / f"a.{suffix}").write_bytes(data)
    assert await outcomes(ad.read_text(path)) == [*LINES, "DataLossError"]


@pytest.mark.parametrize("codec", ["xz", "bz2", "zstd"])
def test_a_bomb_is_refused_in_little_memory(codec, tmp_path):
    (path := tmp_path / "bomb").write_bytes(packed(codec, b"a" * 50_000_000) * 100)
    tracemalloc.start()
    try:
        with pytest.raises(ad.DataLossError, match="max_record_bytes"):
            list(ad.read_text(path, compression=codec, max_record_bytes=1_000_000))
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("suffix", "module"), [("xz", lzma), ("bz2", bz2)])
async def test_the_standard_library_reads_what_is_written(suffix, module, tmp_path):
    records = ad.from_items([b"a", b"bc"])
    await ad.write_tfrecord(records, tmp_path / "plain")
    [path] = await ad.write_tfrecord(records, tmp_path / f"a.{suffix}")
    with module.open(path) as file:
        assert file.read() == (tmp_path / "plain").read_bytes()


def test_a_python_without_lzma_and_bz2_reads_other_files(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n"))
    program = (
        "import sys; sys.modules['lzma'] = sys.modules['bz2'] = None; import asyncdata as ad; "
        "print(list(ad.read_text(sys.argv[1])))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.gz"], text=True)
    assert output == "['a']\n"
