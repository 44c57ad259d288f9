"""A damaged file gives right records or a clear error: never a hang, a crash or a wrong record."""

import contextlib
import gzip
import random

import pytest
from helpers import DATA, outcomes

import asyncdata as ad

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
    parse = ad.parse_example()
    for record in ad.read_tfrecord(DATA / "tfrecord" / "intact.tfrecord"):
        for mutated in mutations(record or b"x", 30):
            singly = merged = None
            with contextlib.suppress(ad.DataLossError):
                singly = {key: list(map(repr, values)) for key, values in parse(mutated).items()}
            with contextlib.suppress(ad.DataLossError):
                merged = {
                    key: list(map(repr, rows[8])) for key, rows in parse([mutated] * 9).items()
                }
            assert singly == merged
