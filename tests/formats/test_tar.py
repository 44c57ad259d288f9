"""Archives as GNU tar, bsdtar and macOS write them. `data/tools/record.sh` made the recorded ones."""

import gzip
import io
import tarfile
import tracemalloc

import pytest
from helpers import DATA, outcomes, resumed

import asyncdata as ad
from asyncdata._formats.webdataset import _SeenKeys

pytestmark = pytest.mark.one_loop

TOOLS = DATA / "tools"
APPLE_DOUBLE = b"\0\5\x16\7\0\2\0\0Mac OS X        " + bytes(139)
SHORT = [
    {"__key__": "d/0", "jpg": b"one\n", "txt": b"two\n"},
    {"__key__": "d/caf\udce9", "txt": b"three\n"},
]
REGIONS = b"".join(str(i or "").encode().ljust(16384, b"\0") for i in range(31))
SPARSE = {
    "__key__": "d/" + "n" * 120,
    "bin": REGIONS.ljust(600_000, b"\0"),
    "hole": bytes(70_000),
    "txt": b"four\n",
}


def recorded(prefix):
    return sorted(path.name for path in TOOLS.glob(f"{prefix}-*"))


def member(name, data=b"x", format=tarfile.PAX_FORMAT, **attributes):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info.tobuf(format) + data + bytes(-len(data) % 512)


@pytest.fixture
def archive(tmp_path):
    def write(*members, name="a.tar"):
        (tmp_path / name).write_bytes(b"".join(members) + bytes(1024))
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", recorded("short") + recorded("all"))
async def test_reads_what_the_tools_write(name, caplog):
    expected = SHORT if name.startswith("short") else [*SHORT, SPARSE]
    assert await ad.read_webdataset(TOOLS / name).to_list() == expected
    assert await resumed(lambda: ad.read_webdataset(TOOLS / name), [1, 1, 1]) == expected
    assert not caplog.records


@pytest.mark.parametrize("name", recorded("all"))
async def test_a_sparse_member_is_limited_by_its_whole_size_and_can_be_passed_over(name):
    small = ad.read_webdataset(TOOLS / name, max_record_bytes=500_000)
    assert await outcomes(small) == [*SHORT, "DataLossError"]
    texts = ad.read_webdataset(
        TOOLS / name, split_name=lambda path: (path, "txt") if path.endswith("txt") else None
    )
    assert [each["txt"] for each in await texts.to_list()] == [b"two\n", b"three\n", b"four\n"]


@pytest.mark.parametrize("form", ["gnu", "pax-0.0", "pax-0.1", "pax-1.0"])
async def test_a_cut_in_a_sparse_member_or_its_map_is_an_error(form, tmp_path):
    data = gzip.decompress((TOOLS / f"all-gnu-{form}.tgz").read_bytes())
    for size in range(2048, 16_000, 256):
        (tmp_path / "a.tar").write_bytes(data[:size])
        *samples, error = await outcomes(ad.read_webdataset(tmp_path / "a.tar"))
        assert (samples, error) == (SHORT[: len(samples)], "DataLossError")


@pytest.mark.parametrize("name", recorded("volume"))
def test_the_rest_of_a_member_from_an_earlier_volume_is_no_sample(name, caplog):
    assert list(ad.read_webdataset(TOOLS / name)) == [{"__key__": "d/0", "txt": b"two\n"}]
    assert "earlier volume" in caplog.text


@pytest.mark.parametrize("top", ["", "./", "v1.0/", "é" * 80 + "/"])
@pytest.mark.parametrize("split_name", [None, lambda path: path.rsplit(".", 1)])
def test_what_macos_adds_is_passed_over(archive, top, split_name, caplog):
    members = [member(f"{top}._d", APPLE_DOUBLE), member(f"{top}d", b"", type=tarfile.DIRTYPE)]
    for name in ("0.jpg", "0.txt"):
        members += [
            member(f"{top}d/._{name}", APPLE_DOUBLE),
            member(f"{top}d/PaxHeader/{name}", b"20 mtime=1700000000\n"),
            member(f"{top}d/{name}", pax_headers={"SCHILY.xattr.com.apple.provenance": "\1\n="}),
        ]
    samples = ad.read_webdataset(archive(*members), split_name=split_name, max_record_bytes=9)
    assert list(samples) == [{"__key__": f"{top}d/0", "jpg": b"x", "txt": b"x"}]
    assert not caplog.records


def test_a_name_or_a_mark_alone_hides_nothing(archive):
    path = archive(member("d/._a", b"\0\5"), member("b.x", APPLE_DOUBLE), member("PaxHeader/c.x"))
    assert [each["__key__"] for each in ad.read_webdataset(path)] == ["d/", "b", "PaxHeader/c"]


def test_binary_sizes_and_signed_checksums(archive):
    header = bytearray(member("é.txt", b"abc", tarfile.GNU_FORMAT)[:512])
    header[124:136] = b"\x80" + (3).to_bytes(11)
    header[148:156] = b"%06o\0 " % tarfile.calc_chksums(header)[1]
    path = archive(header, b"abc".ljust(512, b"\0"))
    with tarfile.open(fileobj=io.BytesIO(path.read_bytes())) as standard:
        assert standard.extractfile("é.txt").read() == b"abc"
    assert list(ad.read_webdataset(path)) == [{"__key__": "é", "txt": b"abc"}]


def test_a_dump_of_a_huge_folder(archive):
    listing = {"GNU.dumpdir": "Y0000000000.jpg\0" * 1_100_000}
    path = archive(member("d" * 200 + "/", b"", pax_headers=listing), member("a.txt"))
    assert list(ad.read_webdataset(path)) == [{"__key__": "a", "txt": b"x"}]


def test_members_apart_give_halves_and_one_warning(archive, caplog):
    path = archive(*map(member, ["a.jpg", "b.jpg", "a.txt", "b.txt"]))
    halves = [{"__key__": key, field: b"x"} for field in ("jpg", "txt") for key in "ab"]
    assert list(ad.read_webdataset([path, path])) == halves * 2
    [record] = caplog.records
    assert "a.tar" in record.message and "'a'" in record.message and "--sort" in record.message


def test_repeated_samples_are_no_cause_for_a_warning(archive, caplog):
    path = archive(*map(member, ["a.jpg", "a.txt", "b.jpg", "b.txt"] * 2))
    assert len(list(ad.read_webdataset([path, path]))) == 8
    assert not caplog.records


@pytest.mark.parametrize("late", ["0", "99000"])
def test_keys_far_apart_are_noticed_in_bounded_memory(late):
    tracemalloc.start()
    try:
        keys = _SeenKeys()
        assert not any(keys.is_split(str(i), "jpg") for i in range(100_000))
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    assert keys.is_split(late, "txt")
