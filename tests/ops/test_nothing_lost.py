"""No example is lost, repeated, overwritten or left out without an error or a warning."""

import asyncio
import dataclasses
import os
import random

import numpy as np
import pytest
from helpers import LAZY, outcomes, plain, resumed, run_program, stored, take

import asyncdata as ad

UNCHECKED = ad.Options(check_replay=False)


@pytest.fixture
def three_files(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(f"{name}\n")
    return ad.list_files(tmp_path / "*.txt")


@pytest.mark.parametrize(
    "before",
    [
        lambda files: files,
        lambda files: files.filter(bool),
        lambda files: files.global_shuffle(seed=0),
    ],
    ids=["counted", "uncounted", "shuffled"],
)
@pytest.mark.parametrize("mixed", [False, True])
async def test_a_shard_with_no_file_is_warned_about(three_files, before, mixed, caplog):
    ds = before(three_files).shard(4, 3).interleave(ad.read_text).repeat()
    ds = ad.mix([ds, ad.range(2)], seed=0) if mixed else ds
    assert await ds.to_list() == [0, 1] * mixed
    [warning] = caplog.messages
    assert "shard(4, 3)" in warning and "shard the records" in warning


async def test_an_empty_shard_that_is_shuffled_is_warned_about(caplog):
    assert await ad.range(3).shard(4, 3).global_shuffle().repeat().to_list() == []
    assert "shard(4, 3)" in caplog.text


async def test_shards_with_elements_and_inner_shards_are_not_warned_about(three_files, caplog):
    assert await three_files.shard(3, 2).interleave(ad.read_text).to_list() == ["c"]
    assert await ad.range(1, 4).flat_map(lambda n: ad.range(n).shard(2, 1)).to_list() == [1, 1]
    assert not caplog.messages


async def test_an_endless_repeat_that_ends_says_why(caplog):
    assert await ad.range(3).map(lambda _: 1 / 0).ignore_errors().repeat().to_list() == []
    assert "pass was empty" in caplog.text


@dataclasses.dataclass
class Sample:
    index: int


FORMS = {
    "int": int,
    "text": str,
    "array": lambda x: np.full(5000, x),
    "scalar": np.int64,
    "dict": lambda x: {"id": x, "blob": b"a" * 999},
    "list": lambda x: [x, x],
    "object": Sample,
    "mixed": lambda x: x if x % 3 else (x,),
}


def reopened(kind, make):
    async def asynchronously():
        for each in make():
            yield each

    if kind == "inner":
        return ad.range(1).flat_map(lambda _: iter(make()))
    return ad.from_iterable(make if kind == "sync" else asynchronously)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["sync", "async", "inner"])
async def test_a_source_that_reopens_in_another_order_is_refused(kind, form):
    def make():
        return map(FORMS[form], random.sample(range(500), 500))

    ds = reopened(kind, make).ignore_errors().with_options(LAZY)
    async with ds.open() as it:
        await take(it, 20)
        state = stored(await it.state_dict())
    async with ds.open(state) as it:
        with pytest.raises(ad.StateError, match="check_replay=False"):
            await anext(it)
    assert len([x async for x in ds.with_options(UNCHECKED).open(state)]) == 480


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["sync", "async", "inner"])
async def test_a_source_that_reopens_alike_is_restored_again_and_again(kind, form):
    def make():
        return reopened(kind, lambda: map(FORMS[form], range(300)))

    assert await resumed(make, [1, 70, 0, 33, 150]) == await outcomes(make())


@pytest.mark.parametrize("form", FORMS)
async def test_a_row_that_was_removed_just_before_the_position_is_noticed(form):
    rows = list(range(400))
    ds = ad.from_iterable(lambda: map(FORMS[form], rows)).with_options(LAZY)
    async with ds.open() as it:
        await take(it, 300)
        state = await it.state_dict()
    rows.remove(298)
    async with ds.open(state) as it:
        with pytest.raises(ad.StateError, match="the 300 that it gave"):
            await anext(it)


async def test_a_later_stage_that_works_in_place_does_not_upset_the_check():
    def add_one(row):
        row += 1
        return row

    def make():
        return ad.from_iterable(lambda: (np.full(2, x) for x in range(9))).map(add_one)

    assert await resumed(make, [4]) == [[x, x] for x in range(1, 10)]


class AlwaysResumes:
    start = at = 0

    def __iter__(self):
        for at in range(self.start + 1, 11):
            self.at = at
            yield at

    def state_dict(self):
        return self.at

    def load_state_dict(self, state):
        self.start = state


async def test_a_loaded_state_that_holds_for_every_pass_is_warned_about(caplog):
    async with ad.from_iterable(AlwaysResumes()).with_options(LAZY).open() as it:
        await take(it, 7)
        state = await it.state_dict()
    ds = ad.from_iterable(AlwaysResumes())
    assert await outcomes(ds.open(state)) == [8, 9, 10] and not caplog.messages
    await outcomes(ds)
    assert "load_state_dict" in caplog.text


def refilling(wrap=lambda array: array, buffers=1):
    arrays = [np.zeros(1, int) for _ in range(buffers)]
    for x in range(8):
        arrays[x % buffers][:] = x
        yield wrap(arrays[x % buffers])


async def refilling_asynchronously():
    for array in refilling():
        yield array


class RefillingRows:
    def __init__(self):
        self.row = np.zeros(1, int)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.row[:] = index
        return self.row


REFILLING = {
    "generator": lambda: ad.from_iterable(refilling),
    "async generator": lambda: ad.from_iterable(refilling_asynchronously),
    "views": lambda: ad.from_iterable(lambda: refilling(lambda array: array[:])),
    "in a tuple": lambda: ad.from_iterable(lambda: refilling(lambda array: (array,))),
    "two buffers": lambda: ad.from_iterable(lambda: refilling(buffers=2)),
    "inner": lambda: ad.range(1).flat_map(lambda _: refilling()),
    "from_source": lambda: ad.from_source(RefillingRows()),
}


@pytest.mark.parametrize("name", REFILLING)
async def test_a_refilled_array_is_safe_to_copy_without_read_ahead(name, caplog):
    batches = await REFILLING[name]().map(np.copy).batch(4).with_options(LAZY).to_list()
    assert [batch.ravel().tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert not caplog.messages


@pytest.mark.parametrize("name", REFILLING)
@pytest.mark.parametrize("copied", [True, False])
async def test_a_refilled_array_is_warned_about_with_read_ahead(name, copied, caplog):
    ds = REFILLING[name]()
    await (ds.map(np.copy).batch(4) if copied else ds.batch(4).with_options(LAZY)).to_list()
    [warning] = caplog.messages
    assert "Give a copy" in warning


async def test_a_refilled_dict_is_warned_about(caplog):
    def rows():
        row = {}
        for row["x"] in range(8):
            yield row

    await ad.from_iterable(rows).to_list()
    assert "Give a copy" in caplog.text


async def test_a_constant_or_a_sliding_view_is_no_reuse(caplog):
    mask, data = np.ones(3), np.arange(20)
    rows = ad.from_iterable(lambda: ({"mask": mask, "x": data[at : at + 3]} for at in range(9)))
    assert len(await rows.map(dict).to_list()) == 9
    assert not caplog.messages


@pytest.mark.parametrize("trouble", ["no folder", "full", "damaged"])
async def test_a_cache_that_cannot_be_used_costs_no_element(trouble, tmp_path, monkeypatch, caplog):
    folder = tmp_path / "cache"
    ds = ad.range(3).map(bytes).map(lambda x: x * 300_000).with_options(LAZY).cache(folder)
    if trouble == "no folder":
        folder.write_text("Unlike permissions, a file in its place stops root too.")
    elif trouble == "full":
        monkeypatch.setattr(os, "fsync", no_space)
    else:
        await ds.to_list()
        [file] = folder.iterdir()
        data = bytearray(file.read_bytes())
        data[-1000] ^= 1
        file.write_bytes(data)
    got = await ad.zip(ds.map(len), ad.range(9)).ignore_errors().repeat().take(6).to_list()
    assert got == [(0, 0), (300_000, 1), (600_000, 2)] * 2
    [warning] = caplog.messages
    assert "the cache cannot be used" in warning


def no_space(_):
    raise OSError(28, "No space left on device")


def test_a_read_only_cache_costs_no_element(tmp_path):
    (tmp_path / "cache").mkdir(0o555)
    program = """
        import os, sys, asyncdata as ad
        os.chdir(sys.argv[1])
        list(ad.range(1).cache("warm").ignore_errors())  # Imports all that it needs, as root.
        if not os.geteuid():
            os.seteuid(65534)
        sys.stderr = sys.stdout
        print(list(ad.range(3).cache("cache").ignore_errors().repeat().take(7)))
    """
    output = run_program(program, tmp_path)
    assert "PermissionError" in output and output.endswith("[0, 1, 2, 0, 1, 2, 0]\n")


WITH_FEW_DESCRIPTORS = """
    import asyncio, resource, sys, asyncdata as ad

    def lines(path):
        with open(path) as file:
            yield from file

    resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
    read = ad.read_text if sys.argv[2] == "reader" else lines
    ds = ad.list_files(sys.argv[1]).interleave(read, int(sys.argv[3]), concurrency=2)
    try:
        print(sum(1 for _ in ds.ignore_errors()))
    except OSError as error:
        print(error)
"""


@pytest.mark.parametrize("reader", ["reader", "generator"])
def test_look_ahead_keeps_within_the_limit_on_open_files(reader, tmp_path):
    for number in range(64):
        (tmp_path / f"{number}.txt").write_text(("x" * 999 + "\n") * 1000)
    assert run_program(WITH_FEW_DESCRIPTORS, tmp_path / "*", reader, 16) == "64000\n"
    assert "Too many open files" in run_program(WITH_FEW_DESCRIPTORS, tmp_path / "*", reader, 60)


def test_an_indexed_object_is_iterated_up_to_its_length():
    class Cyclic:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return index % 3

    assert plain(list(ad.from_iterable(Cyclic()).take(9))) == [0, 1, 2]


def blocking(x):
    asyncio.get_event_loop()
    return [x]


@pytest.mark.parametrize(
    "apply",
    [
        lambda ds: ds.map(blocking, concurrency=16).unbatch(),
        lambda ds: ds.map(blocking, concurrency=16, timeout=60).unbatch(),
        lambda ds: ds.interleave(blocking, concurrency=16),
    ],
    ids=["map", "timed", "interleave"],
)
async def test_a_blocking_function_that_asks_for_the_loop_is_warned_about_once(apply, caplog):
    assert await apply(ad.range(50)).to_list() == list(range(50))
    [warning] = caplog.messages
    assert "blocking" in warning and "Make it async" in warning


async def test_a_plain_function_that_returns_a_future_is_not_warned_about(caplog):
    ds = ad.range(50).map(
        lambda x: asyncio.get_running_loop().create_task(asyncio.sleep(0, x)), concurrency=16
    )
    assert await ds.to_list() == list(range(50))
    assert not caplog.messages


def test_a_stop_iteration_in_getitem_does_not_end_the_pass():
    class Rows:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return next(iter([]))

    with pytest.raises(RuntimeError, match="StopIteration"):
        list(ad.from_iterable(Rows()))
