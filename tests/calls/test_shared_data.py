import gc
import os
import pickle
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from helpers import mapped_from

import asyncdata as ad
from asyncdata._calls.processes import shared_copies
from asyncdata._calls.processes.sharing import pickled

SIZE = 1 << 16


@pytest.fixture
def pool():
    with ad.ProcessPool() as pool:
        yield pool


def in_worker(fn, pool, **arguments):
    [result] = ad.range(1).map(lambda _, *held: fn(*held), executor=pool, **arguments)
    return result


def memmap(path, mode="r", **arguments):
    np.arange(SIZE).tofile(path)
    return np.memmap(path, np.int64, mode, **arguments)


def test_arrays_arrive_the_same_and_stay_out_of_the_pickle(pool):
    numbers = np.arange(SIZE).reshape(256, -1)
    fixed = numbers.copy()
    fixed.flags.writeable = False
    arrays = [numbers, numbers.T, numbers[::-1, ::2], numbers[:, :9], numbers[7:], fixed]
    arrays += [numbers.astype(kind) for kind in ("?", ">i4", "M8[s]", "U6", "i2,f4")]
    arrays += [np.broadcast_to(numbers[0, :4], (SIZE, 4)), numbers.view("u1").ravel()[3:]]
    assert len(pickled(arrays).data) < 4000
    arrays += [numbers.astype(object), np.ma.masked_equal(numbers, 1), numbers[:0], numbers[0, :2]]

    def describe():
        return [
            (type(a), a.dtype.str, a.flags.writeable, a.flags.aligned, a.tolist()) for a in arrays
        ]

    assert in_worker(describe, pool) == describe()


def test_views_and_other_functions_use_one_copy():
    array = np.ones(1 << 22)
    first = pickled({"all": array, "train": array[:-100], "test": [array[100:]]})
    [copy] = first.sources
    assert os.fstat(copy.file).st_size < array.nbytes + 64
    assert copy in pickled((np.zeros(SIZE), array)).sources


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_mapped_file_is_not_copied(pool, tmp_path, mode):
    whole = memmap(tmp_path / "a b", mode, offset=8 * 1001)
    arrays = [whole, whole[5000:], np.asarray(whole)[::-50]]
    where = mapped_from()
    got = in_worker(lambda: [(type(a), where(a.ctypes.data), a.tolist()) for a in arrays], pool)
    assert got == [(type(a), str(tmp_path / "a b"), a.tolist()) for a in arrays]


def test_a_mapped_file_that_differs_from_the_array_is_not_used(pool, tmp_path):
    written, removed = memmap(tmp_path / "a", "c"), memmap(tmp_path / "b")
    replaced = memmap(tmp_path / "c")
    written[9] = -1
    (tmp_path / "b").unlink()
    np.zeros(SIZE).tofile(tmp_path / "new")
    (tmp_path / "new").replace(tmp_path / "c")
    assert in_worker(lambda: [written[9], removed[9], replaced[9]], pool) == [-1, 9, 9]


def test_a_file_that_goes_before_a_worker_has_it_is_named(tmp_path):
    array = memmap(tmp_path / "data")

    def remove_and_die(x):
        if not x:
            (tmp_path / "data").unlink()
            os._exit(1)
        return array[x]

    ds = ad.range(2).map(remove_and_die, executor="process").ignore_errors(ad.WorkerDiedError)
    with pytest.raises(FileNotFoundError, match="data has been removed or replaced"):
        list(ds)


def test_arrow_tables_are_shared(pool, tmp_path):
    table = pa.Table.from_batches(pa.table({"x": np.arange(SIZE)}).to_batches(1000))
    with pa.ipc.new_file(str(tmp_path / "t"), table.schema) as writer:
        writer.write(table)
    tables = table, pa.ipc.open_file(pa.memory_map(str(tmp_path / "t"))).read_all()
    where = mapped_from()
    got = in_worker(lambda: [where(t["x"].chunk(3).buffers()[1].address) for t in tables], pool)
    assert got[0].endswith("(deleted)") and got[1] == str(tmp_path / "t")
    for each in tables:
        assert list(ad.from_source(each, executor=pool).skip(SIZE - 1)) == [{"x": SIZE - 1}]


def test_a_resource_shares_its_arrays_and_follows_their_changes(pool):
    array, where = np.zeros(SIZE), mapped_from()

    def look(held):
        return held[0], where(held.ctypes.data).endswith("(deleted)")

    for array[0] in (1, 2):
        assert in_worker(look, pool, resource=partial(nullcontext, array)) == (array[0], True)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_write_stays_in_its_worker(tmp_path, in_file):
    array = memmap(tmp_path / "data", "r+") if in_file else np.arange(SIZE)
    (folder := tmp_path / "written").mkdir()

    def write(_):
        array[0] = os.getpid()
        (folder / str(os.getpid())).touch()
        while len(os.listdir(folder)) < 2:
            time.sleep(0.001)
        return array[0] == os.getpid()

    assert list(ad.range(2).map(write, concurrency=2, executor="process")) == [True, True]
    assert array[0] == 0


@pytest.mark.parametrize("in_file", [False, True])
def test_a_change_between_iterators_reaches_the_workers(pool, tmp_path, in_file):
    array, calls = memmap(tmp_path / "data", "r+") if in_file else np.arange(SIZE), []
    ds = ad.range(1).map(lambda _: calls.append(0) or (len(calls), array[12345]), executor=pool)
    assert [*ds, *ds] == [(1, 12345), (2, 12345)]
    array[12345] = -1
    assert [value for _, value in ds] == [-1]


def test_copies_go_with_their_workers():
    array = np.ones(SIZE)
    with ad.ProcessPool() as pool:
        for array[0] in range(3):
            assert in_worker(array.sum, pool) == array.sum()
    assert in_worker(array.sum, "process") == array.sum()
    gc.collect()
    assert not shared_copies._copies


def test_an_unchanged_value_pickles_the_same():
    class Holder:
        def get(self):
            return super().__repr__()

    holder = Holder()
    holder.column, holder.raw = np.ones((SIZE, 8))[:, 0], pickle.PickleBuffer(bytes(SIZE))
    assert pickled(holder.get) == pickled(holder.get)
