"""A damaged file gives right records or a clear error: never a hang, a crash or a wrong record."""

import contextlib
import gzip
import os
import random
import subprocess
import sys

import pytest
from helpers import DATA, outcomes

import asyncdata as ad
from asyncdata._formats.tfrecord_writer import frame

pytestmark = pytest.mark.one_loop

ERRORS = ("DataLossError", "UnclearFileError")


def mutations(data, count=150):
    rng = random.Random(0)
    for _ in range(count):
        at, size = rng.randrange(len(data)), rng.choice([1, 4, 100])
        yield rng.choice(
            [
                data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
                data[:at],
                data[:at] + data[at + size :],
                data[:at] + rng.randbytes(size) + data[at:],
            ]
        )


async def results(reader, name, data, tmp_path):
    """Yields the intact file's records, and then each mutation's records and whether it failed."""
    for each in (data, *mutations(data)):
        (tmp_path / name).write_bytes(each)
        got = await outcomes(reader(tmp_path / name))
        errors = [x for x in got if isinstance(x, str) and x.endswith("Error")]
        assert set(errors) <= set(ERRORS)
        yield [x for x in got if x not in errors], bool(errors), each


@pytest.mark.parametrize(
    "name", ["examples.tfrecord", "examples.tfrecord.gz", "examples.tfrecord.zlib", "even"]
)
async def test_tfrecord(name, tmp_path):
    source = DATA / "tfrecord" / name
    if name == "even":
        [source] = await ad.write_tfrecord(
            ad.range(2500).map(b"%200d".__mod__), tmp_path / "source"
        )
    with open(source, "rb") as file:
        runs = results(ad.read_tfrecord, name, data := file.read(), tmp_path)
    intact, _, _ = await anext(runs)
    async for records, failed, mutated in runs:
        remaining = iter(intact)
        assert all(record in remaining for record in records)
        assert failed or records == intact or data.startswith(mutated)


@pytest.mark.parametrize("name", ["pax.tar", "gnu.tar", "compressed.tar.gz"])
async def test_tar(name, tmp_path):
    def outline(samples):  # Tar has no checksum for data, nor for long names.
        return [list(map(len, sample.values())) for sample in samples]

    runs = results(ad.read_webdataset, name, (DATA / "webdataset" / name).read_bytes(), tmp_path)
    intact, _, _ = await anext(runs)
    async for samples, failed, _ in runs:
        assert failed or sum(map(len, outline(samples))) >= sum(map(len, outline(intact))) - 2
        assert len(samples) <= len(intact) + 2


@pytest.mark.parametrize("reader", [ad.read_text, ad.read_jsonl, ad.read_csv])
async def test_compressed_text(reader, tmp_path):
    data = gzip.compress(b"".join(b'["\xc3\xa9", %d]\n' % i for i in range(300)))
    runs = results(reader, "a.gz", data, tmp_path)
    intact, _, _ = await anext(runs)
    async for records, failed, mutated in runs:
        assert failed or records == intact or not mutated


async def test_csv(tmp_path):
    data = b"id,text\n" + b"".join(b'%d,"a, b"\n' % i for i in range(100))
    async for rows, failed, mutated in results(ad.read_csv, "a.csv", data, tmp_path):
        assert failed or data.startswith(mutated) or len(rows) >= 88


def test_examples():
    def parsed(records, at):
        with contextlib.suppress(ad.DataLossError):
            return {
                key: list(map(repr, rows[at])) for key, rows in ad.parse_example()(records).items()
            }

    for record in ad.read_tfrecord(DATA / "tfrecord" / "examples.tfrecord"):
        for mutated in mutations(record or b"x", 20):
            singly = parsed([mutated], 0)
            assert parsed([mutated] * 9, 8) == singly
            with contextlib.suppress(ValueError):  # A feature may have changed its type.
                among_others = parsed([record] * 8 + [mutated], 8)
                assert (among_others is None) == (singly is None)
                assert singly is None or all(among_others[key] == singly[key] for key in singly)


@pytest.mark.parametrize("entry", [b"\n\0", b"\n\2\x08\1", b"\n\4\n\0\x12\0"])
@pytest.mark.parametrize("count", [1, 9])
def test_an_entry_with_neither_a_name_nor_a_value_is_no_feature(entry, count):
    record = ad.encode_example({"n": 7}) + bytes([10, len(entry)]) + entry
    parsed = ad.parse_example()([record] * count)
    assert {key: rows.tolist() for key, rows in parsed.items()} == {"n": [[7]] * count}


def test_records_of_a_few_lengths_parse_as_they_do_singly():
    rng = random.Random(0)
    examples = [
        {"n": [rng.choice([1, 300, -1]), 5], "x": [rng.random()], "s": [rng.randbytes(3), b""]}
        for _ in range(200)
    ]
    batch = ad.parse_example()(list(map(ad.encode_example, examples)))
    assert batch["n"].tolist() == [each["n"] for each in examples]
    assert batch["s"] == [each["s"] for each in examples]
    assert batch["x"][:, 0] == pytest.approx([each["x"][0] for each in examples])


async def test_records_inside_records_are_not_mistaken_for_records(tmp_path):
    records = [frame(b"%d" % i) * (i % 3) + bytes(i % 20) for i in range(9000)]
    paths = await ad.write_tfrecord(ad.from_items(records), tmp_path / "nested")
    assert await ad.read_tfrecord(paths).to_list() == records


def test_a_name_that_is_not_utf8_with_protobuf_in_pure_python():
    record = ad.encode_example({"name": 1}).replace(b"name", b"\x80ame")
    command = [sys.executable, "-c", f"import asyncdata as ad; ad.parse_example()({record})"]
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "DataLossError: the record is not a valid Example" in done.stderr
