import io
import tarfile

import pytest
from expected import as_json, load
from helpers import DATA, outcomes, resumed

import asyncdata as ad

FILES = load("webdataset")["files"]

pytestmark = pytest.mark.one_loop


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize("name", FILES)
async def test_reads_what_webdataset_reads(name):
    got = as_json(await outcomes(ad.read_webdataset(DATA / "webdataset" / name)))
    expected = [{"__key__": each["key"], **each["fields"]} for each in FILES[name]["samples"]]
    if name == "truncated_between_members.tar":  # webdataset gives a partial sample.
        assert got == [*expected[:-1], "DataLossError"]
    elif FILES[name]["error"]:
        assert got[: len(expected) + 1] == [*expected, "DataLossError"]
    else:
        assert got == expected


def test_the_dot_rule_can_be_overridden(tmp_path):
    names = ["v1.2/a.jpg", "v1.2/a.seg.png", "take 2.0.mp3"]
    path = write_tar(tmp_path / "a.tar", [(name, b"") for name in names])
    assert list(ad.read_webdataset(path)) == [
        {"__key__": "v1.2/a", "jpg": b"", "seg.png": b""},
        {"__key__": "take 2", "0.mp3": b""},
    ]
    at_last_dot = ad.read_webdataset(path, split_name=lambda name: name.rsplit(".", 1))
    assert list(at_last_dot)[-1] == {"__key__": "take 2.0", "mp3": b""}


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.TGZ", "w:gz")])
async def test_resumes_in_the_middle(tmp_path, name, mode):
    members = [
        (f"{'é' * 70}{i}.{field}", b"x" * (i * 37 % 3000)) for i in range(400) for field in "ab"
    ]
    path = write_tar(tmp_path / name, [*members, ("large.a", bytes(700_000))], mode)
    expected = await ad.read_webdataset(path).to_list()
    assert len(expected) == 401
    assert await resumed(lambda: ad.read_webdataset(path), [1, 150, 250]) == expected


async def test_a_member_over_the_limit_is_refused_by_its_header(tmp_path):
    info = tarfile.TarInfo("huge.bin")
    info.size = 2**40
    (tmp_path / "a.tar").write_bytes(info.tobuf(tarfile.GNU_FORMAT))
    with pytest.raises(ad.DataLossError, match="huge.bin.*max_record_bytes"):
        await ad.read_webdataset(tmp_path / "a.tar").first()


async def test_a_zeroed_part_is_noticed(tmp_path):
    path = write_tar(
        tmp_path / "a.tar", [(f"{i}.{field}", b"x") for i in range(10) for field in "abc"]
    )
    path.write_bytes(path.read_bytes()[:4096] + bytes(4096) + path.read_bytes()[8192:])
    assert (await outcomes(ad.read_webdataset(path)))[1:] == ["DataLossError"]
