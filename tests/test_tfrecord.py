import os

import pytest
from expected import as_json, load
from helpers import DATA, BoomError, fail_on, outcomes

import asyncdata as ad

FOLDER = DATA / "tfrecord"
FILES = {name: file for name, file in load("tfrecord")["files"].items() if not file["compression"]}
MISSED_BY_TENSORFLOW = {"truncated_in_length.tfrecord"}

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize("name", FILES)
async def test_reads_what_tensorflow_reads(name):
    got = as_json(await outcomes(ad.read_tfrecord(FOLDER / name)))
    damaged = FILES[name]["error"] or name in MISSED_BY_TENSORFLOW
    expected = FILES[name]["records"] + ["DataLossError"] * bool(damaged)
    assert (got[: len(expected)] if damaged else got) == expected


async def test_damage_names_the_file_and_the_offset():
    with pytest.raises(ad.DataLossError, match=r"flipped_data\.tfrecord.* offset 235 "):
        await ad.read_tfrecord(FOLDER / "flipped_data.tfrecord").to_list()


async def test_records_of_any_size_come_back(tmp_path):
    records = [os.urandom(size) for size in [0, 1, 700_000, *range(3000), 3_000_000, 5]]
    paths = await ad.write_tfrecord(ad.from_items(records), tmp_path / "new" / "a.tfrecord")
    assert await ad.read_tfrecord(paths).to_list() == records


async def test_writes_the_bytes_that_tensorflow_writes(tmp_path):
    await ad.write_tfrecord(ad.read_tfrecord(FOLDER / "examples.tfrecord"), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (FOLDER / "examples.tfrecord").read_bytes()


async def test_shards_take_the_records_in_turn(tmp_path):
    records = ad.range(10).map(lambda x: b"%d" % x)
    paths = await ad.write_tfrecord(records, tmp_path / "a", num_shards=3)
    assert paths == [str(tmp_path / f"a-0000{i}-of-00003") for i in range(3)]
    files = ad.list_files(tmp_path / "a-*")
    assert await files.interleave(ad.read_tfrecord).to_list() == await records.to_list()


async def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(BoomError):
        await ad.write_tfrecord(ad.range(500).map(fail_on(400)).map(bytes), tmp_path / "a")
    with pytest.raises(TypeError, match="encode_example"):
        await ad.write_tfrecord(ad.from_items([{"a": 1}]), tmp_path / "a")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"old")]


async def test_list_files(tmp_path):
    names = ["a[1].x", "b é.x", *(f"c{i}.x" for i in range(9)), "deep/d.x"]
    (tmp_path / "deep").mkdir()
    for name in names:
        (tmp_path / name).touch()
    paths = [str(tmp_path / name) for name in names]
    assert await ad.list_files(tmp_path / "**" / "*.x").to_list() == paths
    assert await ad.list_files([paths[1], paths[0]]).to_list() == paths[:2]
    shuffled = ad.list_files(paths, shuffle=True, seed=0)
    assert sorted(first := list(shuffled)) == paths != first != list(shuffled)
    with pytest.raises(FileNotFoundError, match="no file matches.*nothing"):
        await ad.list_files(tmp_path / "nothing*").to_list()
