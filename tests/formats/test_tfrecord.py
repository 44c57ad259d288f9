import os

import pytest
from expected import as_json, load
from helpers import DATA, BoomError, fail_on, outcomes, resumed

import asyncdata as ad
from asyncdata._base.crc32c import value as crc32c
from asyncdata._formats.tfrecord import masked

FOLDER = DATA / "tfrecord"
FILES = load("tfrecord")["files"]
MISSED_BY_TENSORFLOW = {"truncated_in_length.tfrecord", "truncated_trailer.tfrecord.gz"}

pytestmark = pytest.mark.one_loop


@pytest.mark.parametrize("name", FILES)
async def test_reads_what_tensorflow_reads(name):
    got = as_json(await outcomes(ad.read_tfrecord(FOLDER / name)))
    damaged = FILES[name]["error"] or name in MISSED_BY_TENSORFLOW
    expected = FILES[name]["records"] + ["DataLossError"] * bool(damaged)
    if damaged and FILES[name]["compression"]:  # How much comes first depends on buffering.
        expected = [*FILES["intact.tfrecord"]["records"][: len(got) - 1], "DataLossError"]
    assert (got[: len(expected)] if damaged else got) == expected


async def test_skipping_damage_counts_it_and_reads_the_next_file():
    names = [
        "intact.tfrecord",
        "flipped_data.tfrecord",
        "truncated_in_data.tfrecord",
        "intact.tfrecord.gz",
    ]
    async with ad.read_tfrecord([FOLDER / name for name in names]).ignore_errors().open() as it:
        assert len(await outcomes(it)) == 14 + 13 + 4 + 14
    assert (it.stats().stages[-1].dropped, it.stats().stages[-1].truncated) == (1, 1)


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [("gzip", "GZ"), ("zlib", "zlib"), ("zstd", "zst"), ("xz", "xz"), ("bz2", "bz2")],
)
async def test_compressed_shards_come_back_and_resume(tmp_path, codec, suffix):
    records = [b"%100d" % i for i in range(20_000)]
    source = ad.from_items(records)
    paths = await ad.write_tfrecord(
        source, tmp_path / f"a.{suffix}", num_shards=2, compression=codec
    )
    assert (
        await resumed(lambda: ad.read_tfrecord(paths), [7000, 7000]) == records[::2] + records[1::2]
    )
    with pytest.raises(ad.DataLossError, match=f'compression="{codec}"'):
        await ad.read_tfrecord(paths, compression=None).first()


async def test_a_record_over_the_limit_is_refused_by_its_header(tmp_path):
    length = (2**40).to_bytes(8, "little")
    (tmp_path / "huge").write_bytes(length + masked(crc32c(length)).to_bytes(4, "little"))
    with pytest.raises(ad.DataLossError, match="offset 0.*max_record_bytes=1073741824"):
        await ad.read_tfrecord(tmp_path / "huge").first()
    paths = await ad.write_tfrecord(ad.from_items([b"12", b"123"]), tmp_path / "small")
    assert await outcomes(ad.read_tfrecord(paths, max_record_bytes=2)) == [b"12", "DataLossError"]


async def test_a_file_that_changed_since_the_save_is_refused(tmp_path):
    paths = await ad.write_tfrecord(ad.from_items([b"a"] * 50), tmp_path / "a")
    async with ad.read_tfrecord(paths).open() as it:
        await anext(it)
        state = await it.state_dict()
    await ad.write_tfrecord(ad.from_items([b"b"] * 50), tmp_path / "a")
    assert (await outcomes(ad.read_tfrecord(paths).open(state)))[-1] == "StateError"


async def test_sequence_examples_are_what_tensorflow_parses():
    name = "sequence_examples.tfrecord"
    parsed = await ad.read_tfrecord(FOLDER / name).map(ad.parse_sequence_example()).to_list()
    for (context, lists), expected in zip(parsed, FILES[name]["parsed"], strict=True):
        assert as_json(context) == {
            key: each["values"] for key, each in expected["context"].items()
        }
        steps = expected["feature_lists"]
        assert as_json(lists) == {key: [step["values"] for step in steps[key]] for key in steps}
    described = ad.parse_sequence_example({}, {"absent": ad.FixedLenFeature([2], "int64")})
    assert (await ad.read_tfrecord(FOLDER / name).map(described).first())[1]["absent"].shape == (
        0,
        2,
    )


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


def test_brackets_in_a_folder_and_numbered_ranges(tmp_path):
    (tmp_path / "[x]").mkdir()
    for number in (8, 9, 10):
        (tmp_path / "[x]" / f"{number:02}.bin").write_bytes(b"%d" % number)
    for pattern in ("*.bin", "{08..10}.bin"):
        assert [file["bytes"] for file in ad.read_files(tmp_path / "[x]" / pattern)] == [
            b"8",
            b"9",
            b"10",
        ]


@pytest.mark.parametrize("name", ["a.tfrecord.gz", "a.ZST", "a.zlib"])
@pytest.mark.parametrize("shards", [1, 2])
async def test_the_writer_compresses_as_the_reader_will_infer(tmp_path, name, shards):
    paths = await ad.write_tfrecord(ad.from_items([b"a", b"b"]), tmp_path / name, num_shards=shards)
    assert await ad.read_tfrecord(paths).to_list() == [b"a", b"b"]


async def test_a_long_file_resumes_anywhere_though_its_blocks_grow(tmp_path):
    records = [b"%d" % i * (50 + i % 90) for i in range(10_000)]
    [path] = await ad.write_tfrecord(ad.from_items(records), tmp_path / "long")
    ds = ad.read_tfrecord(path)
    for stop in (700, 2500, 4900, 9999):
        async with ds.open() as it:
            head = [await anext(it) for _ in range(stop)]
            state = await it.state_dict()
        assert head + await outcomes(ds.open(state=state)) == records
