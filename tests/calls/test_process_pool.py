import copy
import gc
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from helpers import children, leftovers, resumed, stage_named, until

import asyncdata as ad
from asyncdata._ops.cache.key import key_of
from asyncdata._stored.code import digest_of_plan

pytestmark = pytest.mark.one_loop


@pytest.fixture
def pool():
    with ad.ProcessPool() as pool:
        yield pool
    assert not children()


def meeting(folder, size):
    """A function that gives its worker's index and pid, once `size` workers have called it."""

    def meet(_):
        (folder / str(os.getpid())).touch()
        while len(os.listdir(folder)) < size:
            time.sleep(0.001)
        return int(os.environ["ASYNCDATA_WORKER"]), os.getpid()

    return meet


async def test_workers_last_until_the_pool_closes(pool, tmp_path):
    ds = ad.range(20).map(meeting(tmp_path, 2), concurrency=2, executor=pool)
    first = set(await ds.to_list())
    assert {index for index, _ in first} == {0, 1}
    assert set(await ds.to_list()) <= first and set(children()) == {pid for _, pid in first}
    pool.close()
    assert not leftovers()


async def test_a_function_is_loaded_again_only_if_it_has_changed(pool):
    class Counting:
        def __init__(self):
            super().__init__()
            self.calls, self.name = 0, "a"

        def call(self, x, _):
            self.calls += 1
            return self.name, self.calls

    ds = ad.range(1).random_map((counting := Counting()).call, seed=1, executor=pool)
    assert [await ds.to_list() for _ in range(3)] == [[("a", 1)], [("a", 2)], [("a", 3)]]
    counting.name = "b"
    assert await ds.to_list() == [("b", 1)]


async def test_a_worker_that_was_left_in_a_call_serves_the_next_iterator(pool, tmp_path):
    def wait(x):
        (tmp_path / str(x)).touch()
        while x == 1 and not (tmp_path / "go").exists():
            time.sleep(0.001)
        return x, os.getpid()

    ds = ad.range(3).map(wait, concurrency=1, executor=pool)
    async with ds.open() as it:
        _, pid = await anext(it)
        await until((tmp_path / "1").exists)
    (tmp_path / "go").touch()
    assert await ds.to_list() == [(0, pid), (1, pid), (2, pid)] and children() == [pid]


async def test_a_worker_that_was_left_in_an_endless_call_is_replaced(pool, tmp_path, monkeypatch):
    monkeypatch.setattr("asyncdata._calls.processes.function._TIME_TO_CATCH_UP", 0.05)

    def hang(x):
        if x:
            (tmp_path / "in").touch()
            time.sleep(600)

    async with ad.range(2).map(hang, concurrency=1, executor=pool).open() as it:
        await anext(it)
        await until((tmp_path / "in").exists)
    ds = ad.range(1).map(lambda _: os.environ["ASYNCDATA_WORKER"], executor=pool)
    assert await ds.to_list() == ["0"] and len(children()) == 1


async def test_a_dead_worker_is_replaced_under_its_index(pool, tmp_path):
    ds = ad.range(9).map(meeting(tmp_path, 2), concurrency=2, executor=pool)
    pids = dict(await ds.to_list())
    os.kill(pids[0], signal.SIGKILL)
    os.waitid(os.P_PID, pids[0], os.WEXITED | os.WNOWAIT)
    for file in tmp_path.iterdir():
        file.unlink()
    after = dict(await ds.to_list())
    assert after.keys() == {0, 1} and after[0] != pids[0] and after[1] == pids[1]


async def test_a_stage_of_lower_concurrency_ends_the_other_workers(pool, tmp_path):
    meet = meeting(tmp_path, 3)
    pids = dict(await ad.range(9).map(meet, concurrency=3, executor=pool).to_list())
    assert dict(await ad.range(9).map(meet, executor=pool).to_list()) == {0: pids[0]}
    assert children() == [pids[0]]


async def test_stages_that_share_a_pool_each_keep_their_function(pool):
    first, second = iter(range(400)), iter(range(400))
    ds = ad.range(200).map(lambda _: next(first), concurrency=1, executor=pool, buffer_size=2)
    ds = ds.map(lambda x: (x, next(second)), concurrency=1, executor=pool)
    assert await ds.to_list() == [(x, x) for x in range(200)]
    assert await ds.to_list() == [(x, x) for x in range(200, 400)] and len(children()) == 2


async def test_filter_from_source_and_batcher_take_a_pool(pool):
    here = os.getpid()
    ds = ad.from_source([1, 2, 3], executor=pool).filter(
        lambda _: os.getpid() != here, executor=pool
    )
    assert await ds.to_list() == [1, 2, 3]
    async with ad.Batcher(lambda xs: [os.getpid()] * len(xs), executor=pool) as batcher:
        pid = await batcher.submit(1)
    assert pid in children()


async def test_a_later_iterator_starts_at_the_tuned_count(pool):
    ds = ad.range(5).map(abs, concurrency=ad.AUTOTUNE, executor=pool)
    await ds.to_list()
    [setting] = pool._tuned.values()
    setting.value = reached = setting.value + 1
    async with ds.open() as it:
        await anext(it)
        assert stage_named(it, "map(abs)").concurrency == reached


async def test_a_resource_is_entered_once_and_its_error_is_raised_by_the_close(tmp_path):
    @contextmanager
    def resource():
        with open(tmp_path / "log", "a") as log:
            log.write("in")
        yield 1
        raise KeyError("out")

    pool = ad.ProcessPool()
    ds = ad.range(2).map(max, executor=pool, resource=resource)
    assert await ds.to_list() == await ds.to_list() == [1, 1]
    with pytest.raises(KeyError, match="out"):
        pool.close()
    assert (tmp_path / "log").read_text() == "in" and not children()


async def test_warm_workers_follow_the_working_folder(pool, tmp_path, monkeypatch):
    ds = ad.range(1).map(lambda _: os.getcwd(), executor=pool)
    assert await ds.to_list() == [os.getcwd()]
    monkeypatch.chdir(tmp_path)
    assert await ds.to_list() == [str(tmp_path)]


@pytest.mark.parametrize("retry", [None, ad.Retry(2, backoff=0)])
async def test_a_closed_pool_is_an_error_that_is_not_ignored(pool, retry):
    ds = ad.range(10**9).map(abs, concurrency=2, executor=pool, retry=retry).ignore_errors()
    with pytest.raises(ad.AsyncDataError, match="ProcessPool has been closed"):
        async with ds.open() as it:
            async for _ in it:
                pool.close()
                assert not children()
    with pytest.raises(ad.AsyncDataError, match="ProcessPool has been closed"):
        await ds.to_list()
    with pytest.raises(ad.AsyncDataError, match="ProcessPool has been closed"):
        ad.range(1).map(abs, executor=pool)


def test_a_dropped_pool_ends_its_workers():
    ds = ad.range(3).map(abs, executor=ad.ProcessPool())
    assert list(ds) == [0, 1, 2] and children()
    del ds
    deadline = time.monotonic() + 20
    while children() and time.monotonic() < deadline:
        gc.collect()
    assert not children()


def test_an_open_pool_exits_its_resources_at_exit_but_not_in_a_fork():
    script = """if True:
        import contextlib, os, sys, asyncdata as ad

        @contextlib.contextmanager
        def resource():
            yield 1
            print("left")

        ds = ad.range(1).map(lambda *_: os.getpid(), executor=ad.ProcessPool(), resource=resource)
        before = list(ds)
        if not os.fork():
            sys.exit()
        os.wait()
        print(list(ds) == before, flush=True)
    """
    command = [sys.executable, "-Wignore", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (["True", "left"], "")


async def test_a_pool_is_no_part_of_states_or_keys(pool):
    def make(executor):
        return ad.range(4).map(lambda x: -x, executor=executor)

    assert key_of(make(pool)._node) == key_of(make("process")._node)
    assert digest_of_plan(make(pool)._node) == digest_of_plan(make("process")._node)
    executors = iter([pool, "process", pool])
    assert await resumed(lambda: make(next(executors)), [1, 1]) == [0, -1, -2, -3]
    assert copy.deepcopy(pool) is pool


async def test_a_state_can_hold_an_inner_dataset_with_a_pool(pool):
    def make():
        return ad.range(2).flat_map(lambda x: ad.range(3).map(abs, executor=pool))

    assert await resumed(make, [1, 3]) == [0, 1, 2] * 2 and len(children()) == 1


async def test_breaking_out_of_loops_starts_no_more_workers(pool):
    ds = ad.range(1000).map(lambda _: time.sleep(0.002), concurrency=2, executor=pool)
    seen = set()
    for _ in range(10):
        async for _ in ds:
            break
        seen.update(children())
    await until(lambda: leftovers() == children())
    for _ in range(10):
        for _ in ds:
            break
        seen.update(children())
    assert len(seen) <= 2
