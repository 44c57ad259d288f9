"""`shuffle_blocks` and `partition`."""

import gzip
import io
import json
import os
import pickle
import random
import tarfile
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import outcomes, resumed, take
from hypothesis import given
from hypothesis import strategies as st
from servers import WebServer, serving

import asyncdata as ad
from asyncdata._formats.tfrecord_writer import frame
from asyncdata._storage import requests

pytestmark = pytest.mark.one_loop

COUNTS = [700, 0, 40, 1500, 260, 1, 499]
TOTAL = sum(COUNTS)
ORDER = [
    [655, 177, 669, 548, 634, 531, 46, 52, 602, 508, 614,
     77, 4, 658, 260, 255, 466, 451, 631, 158, 170],
    [212, 128, 122, 134, 258, 423, 401, 473, 480],
]  # fmt: skip


def text(i):
    return random.Random(i).randbytes(20 + i % 60).hex()


def as_parquet(ids, rows_a_group):
    table = pa.table(
        {"id": pa.array(ids, pa.int64()), "text": pa.array(map(text, ids), pa.string())}
    )
    pq.write_table(
        table, file := io.BytesIO(), row_group_size=rows_a_group, write_statistics=["id"]
    )
    return file.getvalue()


def as_jsonl(ids):
    return "".join(json.dumps({"id": i, "text": text(i)}) + "\n" for i in ids).encode()


def as_tar(ids):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for i in ids:
            tar.addfile(tarfile.TarInfo(f"{i}.txt"))
    return file.getvalue()


def by_id(read):
    return read, lambda record: record["id"]


def as_csv(ids):
    return ("id,text\n" + "".join(f'{i},"{text(i)}\n"\n' for i in ids)).encode()


FORMATS = {
    "parquet": (lambda ids: as_parquet(ids, 25), *by_id(ad.read_parquet)),
    "one-group.parquet": (lambda ids: as_parquet(ids, 10**6), *by_id(ad.read_parquet)),
    "jsonl": (as_jsonl, *by_id(ad.read_jsonl)),
    "jsonl.gz": (lambda ids: gzip.compress(as_jsonl(ids)), *by_id(ad.read_jsonl)),
    "txt": (as_jsonl, ad.read_text, lambda line: json.loads(line)["id"]),
    "csv": (as_csv, ad.read_csv, lambda row: int(row["id"])),
    "tfrecord": (lambda ids: b"".join(frame(b"%99d" % i) for i in ids), ad.read_tfrecord, int),
    "tar": (as_tar, ad.read_webdataset, lambda sample: int(sample["__key__"])),
    "own": (as_jsonl, *by_id(lambda path: ad.read_records(path, lambda f: map(json.loads, f)))),
}


def write(folder, kind, counts=COUNTS):
    for at, (start, stop) in enumerate(pairwise(np.cumsum([0, *counts]).tolist())):
        (folder / f"{at:03}.{kind}").write_bytes(FORMATS[kind][0](range(start, stop)))
    return folder


class Data:
    def __init__(self, kind, folder):
        self.kind, self.folder = kind, folder
        _, read, self.id = FORMATS[kind]
        self.reader = read(folder)

    def ids(self, ds, epoch=0):
        with ds.open_sync(epoch=epoch) as it:
            return list(map(self.id, it))


@pytest.fixture(scope="module", params=FORMATS)
def data(request, tmp_path_factory):
    return Data(request.param, write(tmp_path_factory.mktemp("blocks"), request.param))


def shuffled(ds, **arguments):
    return ds.shuffle_blocks(**{"seed": 0, "block_bytes": 10_000, **arguments})


def test_every_record_comes_once_in_a_new_order_for_each_seed_epoch_and_pass(data):
    first = data.ids(shuffled(data.reader))
    twice = data.ids(shuffled(data.reader).repeat(2))
    others = [
        twice[TOTAL:],
        data.ids(shuffled(data.reader), 1),
        data.ids(shuffled(data.reader, seed=1)),
    ]
    assert twice[:TOTAL] == first
    for order in (first, *others):
        assert sorted(order) == list(range(TOTAL))
        assert sum(b == a + 1 for a, b in pairwise(order)) < TOTAL / 10
    assert len(set(map(tuple, [first, *others]))) == 4


@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.parametrize("order", ["alone", "shuffle first", "partition first"])
def test_parts_hold_each_record_once_and_are_about_equal(data, count, order):
    def part(index, epoch):
        ds = shuffled(data.reader) if order == "shuffle first" else data.reader
        ds = ds.partition(count, index)
        return data.ids(shuffled(ds) if order == "partition first" else ds, epoch)

    parts = [part(index, 0) for index in range(count)]
    assert sorted(i for each in parts for i in each) == list(range(TOTAL))
    assert all(0.65 < len(each) * count / TOTAL < 1.35 for each in parts)
    again = part(0, 1)
    if order == "alone":
        assert again == parts[0] == sorted(again)
    elif order == "partition first":
        assert again != parts[0] and sorted(again) == data.ids(data.reader.partition(count, 0))
    elif count > 1:
        assert len({frozenset(each) for each in (parts[0], again, part(0, 2), part(0, 3))}) > 1


@pytest.mark.parametrize("form", ["shuffled", "dealt", "part"])
async def test_the_state_is_a_position(data, form):
    ds = data.reader if form == "part" else shuffled(data.reader)
    ds = (ds if form == "shuffled" else ds.partition(3, 1)).repeat(2).prefetch(300)
    expected = await outcomes(ds.open(epoch=0))
    for stop in (0, 1, 333, len(expected) // 2, len(expected) - 1):
        async with ds.open(epoch=0) as it:
            await take(it, stop)
            state = await it.state_dict()
        assert len(pickle.dumps(state)) < 3000
        assert await outcomes(ds.open(state)) == expected[stop:]


async def test_a_changed_file_is_named_at_a_restore(tmp_path):
    ds = shuffled(ad.read_jsonl(write(tmp_path, "jsonl")))
    async with ds.open() as it:
        await anext(it)
        state = await it.state_dict()
    path = tmp_path / "003.jsonl"
    path.write_bytes(path.read_bytes().replace(b"a", b"b"))
    with pytest.raises(ad.StateError, match="has changed"):
        await anext(ds.open(state))


def test_a_file_that_changes_in_mid_run_ends_the_iterator(tmp_path):
    ds = shuffled(ad.read_jsonl(write(tmp_path, "jsonl"))).repeat(3).ignore_errors()
    with ds.open_sync() as it, pytest.raises(ad.DataLossError, match="003.jsonl"):
        next(it)
        os.truncate(tmp_path / "003.jsonl", 5000)
        list(it)


PIECES = st.sampled_from([b"\n", b"\r", b"\r\n", b"a", "é".encode(), b"long" * 60, b"\xef\xbb\xbf"])


@given(st.lists(PIECES, max_size=30).map(b"".join), st.integers(1, 40), st.integers(1, 9))
def test_a_file_can_be_cut_at_any_byte(tmp_path, contents, block_bytes, count):
    (path := tmp_path / "a.txt").write_bytes(contents)
    lines = list(ad.read_text(path))
    assert Counter(shuffled(ad.read_text(path), block_bytes=block_bytes)) == Counter(lines)
    assert [x for at in range(count) for x in ad.read_text(path).partition(count, at)] == lines


async def test_a_bad_record_is_one_error_in_its_place(tmp_path):
    lines = [b"%d" % i for i in range(400)]
    lines[7], lines[100], lines[200], lines[300] = b"{", b"\xff", b"1" * 5000, b" \t"
    (tmp_path / "a.jsonl").write_bytes(b"\r\n".join(lines))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(b"400\n{\n401\n")[:-4])
    ds = shuffled(ad.read_jsonl(tmp_path, max_record_bytes=1000), block_bytes=200)
    found = await outcomes(ds.open(epoch=0))
    assert Counter(x for x in found if isinstance(x, str)) == {
        "DataLossError": 4,
        "UnclearFileError": 1,
    }
    assert sorted(x for x in found if isinstance(x, int)) == sorted(
        {*range(402)} - {7, 100, 200, 300}
    )
    fresh = ad.read_jsonl(tmp_path, max_record_bytes=1000)
    assert await resumed(lambda: shuffled(fresh, block_bytes=200).prefetch(50), [37] * 10) == found


async def test_damaged_parquet_loses_only_what_is_damaged(tmp_path):
    pq.write_table(
        pa.table({"id": range(900)}),
        path := tmp_path / "a",
        row_group_size=300,
        write_page_checksum=True,
    )
    contents = bytearray(path.read_bytes())
    contents[pq.read_metadata(path).row_group(1).column(0).data_page_offset - 50] ^= 1
    path.write_bytes(contents)
    (tmp_path / "b").write_bytes(b"")
    found = [
        x for at in range(3) for x in await outcomes(ad.read_parquet(tmp_path).partition(3, at))
    ]
    assert found.count("DataLossError") == 2
    assert sorted(x["id"] for x in found if x != "DataLossError") == [*range(300), *range(600, 900)]


def test_parquets_arguments_hold(tmp_path):
    table = pa.table(
        {"id": range(600), "tokens": [[i, i] for i in range(600)], "k": [0, 1, 2] * 200}
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["k"], row_group_size=20)
    for columns in (["k"], ["tokens", "k"]):
        ds = ad.read_parquet(
            tmp_path, columns=columns, filters=[("k", ">", 0), ("id", "<", 450)], numpy=True
        )
        parts = [list(shuffled(ds, block_bytes=500).partition(2, at)) for at in range(2)]
        assert sorted(map(repr, parts[0] + parts[1])) == sorted(map(repr, ds)) and all(parts)


def test_an_endless_repeat_outlasts_a_pass_in_which_its_part_is_empty(tmp_path):
    (tmp_path / "a").write_text("one\ntwo\n")
    assert len(list(shuffled(ad.read_text(tmp_path)).partition(6, 0).repeat().take(20))) == 20
    assert list(shuffled(ad.read_text(tmp_path)).filter(lambda _: False).repeat()) == []


@pytest.fixture
def web():
    server = WebServer()
    with serving(server.handler()) as server.url:
        yield server


def served(web, folder):
    return [web.put(path.name, path.read_bytes()) for path in sorted(folder.iterdir())]


@pytest.mark.parametrize(
    ("kind", "counts"),
    [
        ("jsonl", COUNTS),
        ("parquet", [3000, 9000]),
        ("jsonl.gz", [300] * 16),
        ("one-group.parquet", [3000] * 16),
    ],
)
def test_all_parts_together_fetch_the_data_once(web, tmp_path, kind, counts):
    if kind == "parquet":
        for at, count in enumerate(counts):
            (tmp_path / f"{at}").write_bytes(as_parquet(range(count), 400))
    ds = FORMATS[kind][1](
        served(web, tmp_path if kind == "parquet" else write(tmp_path, kind, counts))
    )
    assert sum(len(list(shuffled(ds).partition(8, at))) for at in range(8)) == sum(counts)
    assert web.fetched() < 1.15 * sum(map(len, web.files.values()))
    assert "the 8 parts together read 1.00 times the data" in shuffled(ds).partition(8, 0).explain()


@pytest.mark.parametrize("kind", ["jsonl.gz", "one-group.parquet"])
def test_explain_and_a_warning_give_the_cost_of_sharing_a_file(tmp_path, kind, caplog):
    ds = FORMATS[kind][1](write(tmp_path, kind, [1000])).partition(4, 0)
    assert "read 4.00 times the data, since some share" in ds.explain()
    assert len(list(ds)) == pytest.approx(250, abs=2) and "4.00 times" in caplog.text


async def test_a_restore_fetches_one_window(web, tmp_path):
    ds = shuffled(ad.read_jsonl(served(web, write(tmp_path, "jsonl", [9000]))))
    async with ds.open() as it:
        await take(it, 7000)
        state = await it.state_dict()
    web.fetched()
    async with ds.open(state) as it:
        await anext(it)
    assert web.fetched() < 2 * 4.5 * 10_000  # With the next, which it begins to load.


def test_a_failure_of_storage_is_never_ignored(web, tmp_path, monkeypatch):
    monkeypatch.setattr(requests, "BACKOFF", 0.001)
    ds = shuffled(ad.read_jsonl(served(web, write(tmp_path, "jsonl"))))
    web.answer = lambda request: (
        (500, {}, b"") if request.command == "GET" and "004" in request.path else None
    )
    with pytest.raises(ConnectionError, match="004.jsonl"):
        list(ds.ignore_errors())


def test_a_part_that_stays_is_served_by_a_file_cache(web, tmp_path):
    ds = shuffled(ad.read_parquet(served(web, write(tmp_path, "parquet"))).partition(3, 0))
    ds = ds.with_options(ad.Options(file_cache=ad.FileCache(tmp_path / "cache", 10**8)))
    first = sorted(row["id"] for row in ds)
    assert web.fetched() and sorted(row["id"] for row in ds) == first and not web.fetched()


def test_the_order_never_changes(tmp_path):
    """Saved states rely on it. The files are made without compression, so their sizes are fixed."""
    (tmp_path / "a.txt").write_text("".join(f"{i:9}\n" for i in range(500)))
    (tmp_path / "b.txt").write_text("".join(f"{i:9}\n" for i in range(500, 700)))
    for at in range(5):
        numbers = range(100 * at, 100 * at + 20 * (at + 1))
        (tmp_path / f"{at}.rec").write_bytes(b"".join(frame(b"%9d" % i) for i in numbers))
    found = [
        list(map(int, shuffled(ds, block_bytes=300, window=2).partition(3, 1).repeat(2)))[::23]
        for ds in (ad.read_text(tmp_path / "*.txt"), ad.read_tfrecord(tmp_path / "*.rec"))
    ]
    assert found == ORDER


@pytest.mark.parametrize("source", [ad.range, lambda n: ad.from_source(list(range(n))).map(int)])
async def test_parts_by_index(source):
    parts = [await source(11).partition(4, at).to_list() for at in range(4)]
    assert parts == [[0, 1], [2, 3, 4], [5, 6, 7], [8, 9, 10]]
    assert source(11).partition(4, 1).cardinality() == 3
    assert sorted(await source(11).partition(4, 1).global_shuffle().to_list()) == [2, 3, 4]
    dealt = [await source(11).global_shuffle(seed=0).partition(4, at).to_list() for at in range(4)]
    assert sum(dealt, []) == await source(11).global_shuffle(seed=0).to_list()  # noqa: RUF017
    assert await resumed(lambda: source(11).partition(2, 1), [2]) == [5, 6, 7, 8, 9, 10]


def test_only_the_part_is_looked_up():
    asked = []

    class Source:
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return asked.append(index) or index

    assert list(ad.from_source(Source()).partition(3, 1)) == sorted(asked) == [3, 4, 5]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda ds: ds.shuffle_blocks().partition(2, 0), "no seed"),
        (lambda ds: ds.shuffle_blocks().shard(2, 0), "no seed"),
        (lambda ds: ad.range(9).global_shuffle().partition(2, 0), "no seed"),
        (lambda ds: ds.partition(2, 2), "index must be below count"),
        (lambda ds: ds.partition(0, 0), "count"),
        (lambda ds: ds.map(str).partition(2, 0), r"not map\(str\)"),
        (lambda ds: ad.range(9).shuffle(3, seed=0).partition(2, 0), "not shuffle"),
        (lambda ds: ds.repeat().shuffle_blocks(), "not repeat"),
        (lambda ds: ds.partition(2, 0).partition(2, 0), "one partition"),
        (lambda ds: ds.shuffle_blocks(window=0), "window"),
    ],
)
def test_a_mistake_is_named(build, words):
    with pytest.raises(ValueError, match=words):
        build(ad.read_text("a.txt"))
