import asyncio
import contextlib
import contextvars
import dataclasses
import threading
import time
from contextlib import asynccontextmanager, contextmanager

import numpy as np
import pytest
from helpers import (
    LAZY,
    BoomError,
    Gauge,
    fail_on,
    identity,
    leftovers,
    now,
    outcomes,
    stage_named,
    take,
    turns,
    until,
)

import asyncdata as ad


def thread_of(_):
    return threading.get_ident()


async def test_a_sequential_function_stays_on_one_thread_through_repeat():
    threads = set(await ad.range(500).map(thread_of).repeat(3).to_list())
    assert len(threads) == 1
    assert threading.get_ident() not in threads


async def test_only_a_pure_function_on_auto_moves_to_the_loop():
    here = threading.get_ident()
    assert here in await ad.range(50_000).map(thread_of, pure=True).to_list()
    assert here not in await ad.range(5000).map(thread_of, pure=True, executor="thread").to_list()
    assert set(await ad.range(50).map(thread_of, executor="inline").to_list()) == {here}


async def test_threads_reach_the_concurrency_and_never_exceed_it():
    gauge, barrier = Gauge(), threading.Barrier(4)

    def meet(x):
        with gauge():
            barrier.wait(20)
        return x

    assert await ad.range(40).map(meet, concurrency=4).to_list() == list(range(40))
    assert gauge.peak == 4


async def test_a_threads_result_arrives_while_its_next_call_blocks():
    release = threading.Event()

    def block_late(x):
        if x == 3000:
            assert release.wait(20)
        return x

    async with ad.range(4000).map(block_late).open() as it:
        assert await take(it, 3000) == list(range(3000))
        release.set()
        assert await outcomes(it) == list(range(3000, 4000))


@pytest.mark.parametrize("executor", ["thread", "inline"])
@pytest.mark.parametrize("error", [StopIteration, StopAsyncIteration, asyncio.CancelledError])
async def test_control_flow_exceptions_are_errors(executor, error):
    def fn(x):
        if x == 2:
            raise error
        return x

    async with ad.range(5).map(fn, executor=executor, name="decode").open() as it:
        assert await take(it, 2) == [0, 1]
        with pytest.raises(RuntimeError, match=f"decode raised {error.__name__}"):
            await anext(it)
        assert await outcomes(it) == [3, 4]


async def test_awaiting_a_cancelled_future_is_that_elements_error():
    async def fn(x):
        future = asyncio.get_running_loop().create_future()
        future.cancel() if x == 1 else future.set_result(x)
        return await future

    assert await outcomes(ad.range(3).map(fn, concurrency=2)) == [0, "RuntimeError", 2]


@pytest.mark.parametrize("concurrency", [None, 3])
async def test_callables_that_return_awaitables(concurrency):
    class Fetch:
        async def __call__(self, x):
            return x

    for fn in (
        Fetch(),
        lambda x: identity(x) if x % 2 else x,
        lambda x: asyncio.get_running_loop().create_task(identity(x)),
    ):
        assert await ad.range(9).map(fn, concurrency=concurrency).to_list() == list(range(9))


@pytest.mark.parametrize("timeout", [None, 60])
async def test_a_call_that_wants_a_loop_after_the_others_have_moved_to_it(timeout):
    others_are_done = threading.Event()

    async def finish(x):
        if x == 8:
            others_are_done.set()
        return x

    def start(x):
        if x == 0:
            others_are_done.wait(20)
        return asyncio.get_running_loop().create_task(finish(x))

    ds = ad.range(9).map(start, concurrency=3, buffer_size=9, timeout=timeout)
    assert await ds.to_list() == list(range(9))


@pytest.mark.virtual_time
async def test_later_calls_run_behind_a_slow_one_up_to_the_buffer():
    started = Gauge()

    async def fetch(x):
        with started():
            await asyncio.sleep(2 if x == 0 else 0.01)
        return x

    async with ad.range(100).map(fetch, concurrency=4, buffer_size=30).open() as it:
        first = asyncio.ensure_future(anext(it))
        await asyncio.sleep(1.9)
        assert (started.total, started.peak) == (30, 4)
        assert [await first, *await outcomes(it)] == list(range(100))


@pytest.mark.virtual_time
async def test_unordered_results_come_as_they_are_ready():
    async def wait(seconds):
        return await asyncio.sleep(seconds, seconds)

    ds = ad.from_items([3, 1, 2]).map(wait, concurrency=3)
    assert await ds.to_list() == [3, 1, 2]
    assert await ds.with_options(ad.Options(deterministic=False)).to_list() == [1, 2, 3]
    assert now() == 6


@pytest.mark.virtual_time
async def test_an_inputs_error_does_not_overtake_unordered_elements():
    async def wait(x):
        return await asyncio.sleep(1 + x, x)

    failing = ad.range(3).map(fail_on(2), executor="inline")
    assert await outcomes(failing.map(wait, concurrency=4, deterministic=False)) == [
        0,
        1,
        "BoomError",
    ]


@pytest.mark.virtual_time
async def test_buffer_size_caps_what_is_started_and_unconsumed():
    started, consumed, worst = [], 0, 0

    async def rollout(x):
        nonlocal worst
        started.append(x)
        worst = max(worst, len(started) - consumed)
        return await asyncio.sleep(0.1, x)

    ds = ad.range(100).map(rollout, concurrency=ad.AUTOTUNE, buffer_size=16).with_options(LAZY)
    async for _ in ds:
        consumed += 1
        await asyncio.sleep(1)
    assert (worst, consumed) == (16, 100)


@pytest.mark.virtual_time
async def test_retry_backs_off_and_then_gives_the_last_error():
    times = []

    async def flaky(x):
        times.append(now())
        if x == 1 or len(times) < 3:
            raise BoomError
        return x

    async with ad.range(3).map(flaky, retry=ad.Retry(3, backoff=1)).open() as it:
        assert await outcomes(it) == [0, "BoomError", 2]
    assert times == [0, 1, 3, 3, 4, 6, 6]
    assert (stage_named(it, "map").retries, stage_named(it, "map").errors) == (4, 1)


@pytest.mark.parametrize("executor", ["thread", "inline"])
async def test_retry_of_a_sync_function_covers_only_its_types(executor):
    calls = []

    def flaky(x):
        calls.append(x)
        if x == 3:
            raise KeyError
        if calls.count(x) == 1:
            raise BoomError
        return x

    ds = ad.range(5).map(flaky, executor=executor, retry=ad.Retry(2, on=BoomError, backoff=0))
    assert await outcomes(ds) == [0, 1, 2, "KeyError", 4]
    assert calls == [0, 0, 1, 1, 2, 2, 3, 4, 4]


@pytest.mark.virtual_time
async def test_timeout_fails_one_call():
    async def wait(seconds):
        return await asyncio.sleep(seconds, seconds)

    assert await outcomes(ad.from_items([1, 9, 1]).map(wait, timeout=2)) == [1, "TimeoutError", 1]
    assert now() == 4


async def test_a_timed_out_thread_still_counts_against_the_concurrency():
    release, calls = threading.Event(), []

    def stuck(x):
        calls.append(x)
        return release.wait(20)

    async with ad.range(2).map(stuck, timeout=0.2).open() as it:
        with pytest.raises(TimeoutError, match="timeout=0.2"):
            await anext(it)
        following = asyncio.ensure_future(anext(it))
        await turns()
        assert calls == [0]
        release.set()
        assert await following


async def test_a_blocked_loop_does_not_time_calls_out():
    async def fetch(x):
        for _ in range(3):
            await asyncio.sleep(0.001)
        return x

    got = []
    async for x in ad.range(3).map(fetch, timeout=0.4).prefetch(4):
        got.append(x)
        time.sleep(0.5)
    assert got == [0, 1, 2]


async def test_a_resource_is_entered_once_and_exits_after_the_calls():
    events = []

    @asynccontextmanager
    async def client():
        events.append("enter")
        yield 10
        await asyncio.sleep(0)
        events.append("exit")

    async def fetch(x, offset):
        try:
            return x + offset if "second" not in events else await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            events.append("cancelled")
            raise

    async with ad.range(2).map(fetch, resource=client).repeat().with_options(LAZY).open() as it:
        assert await take(it, 5) == [10, 11, 10, 11, 10]
        events.append("second")
        read = asyncio.ensure_future(anext(it, None))
        await turns()
    await read
    assert events == ["enter", "second", "cancelled", "exit"]


async def test_a_resource_opens_on_the_loop_that_runs_the_stage():
    @contextmanager
    def loop():
        yield asyncio.get_running_loop()

    async def on_its_loop(_, opened_on):
        return opened_on is asyncio.get_running_loop() is not outer

    outer = asyncio.get_running_loop()
    assert all(await ad.range(3).map(on_its_loop, resource=loop).background().to_list())


async def test_a_resources_errors_reach_the_consumer():
    @contextmanager
    def breaks(when):
        fail_on("enter")(when)
        yield
        fail_on("exit")(when)

    for when, expected in (("enter", ["BoomError"]), ("exit", [0, 1, "BoomError"])):
        ds = ad.range(2).map(lambda x, _: x, resource=lambda when=when: breaks(when))
        assert await outcomes(ds) == expected
    assert not leftovers()


async def test_functions_see_the_openers_context_variables():
    request = contextvars.ContextVar("request")

    async def read_async(x):
        return (*x, request.get())

    def source():
        yield (request.get(),)

    ds = ad.from_iterable(source).map(lambda x: (*x, request.get())).background().map(read_async)
    request.set("a")
    assert await ds.to_list() == list(ds) == [("a", "a", "a")]


async def test_a_predicate_with_no_truth_value_fails_its_element_alone():
    ds = ad.range(4).filter(lambda x: np.ones(2) if x == 1 else np.ones(1))
    assert await outcomes(ds) == [0, "ValueError", 2, 3]


async def test_none_is_an_element_like_any_other():
    assert await ad.range(2).map(lambda _: None).filter(lambda _: True).to_list() == [None, None]


async def test_results_are_held_within_the_ram_budget():
    made = Gauge()

    def load(_):
        with made():
            return bytes(1_000_000)

    budget = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=5_000_000))
    ds = ad.range(200).map(load, concurrency=2, buffer_size=100).with_options(budget)
    async with ds.with_options(LAZY).open() as it:
        for consumed in range(1, 30):
            await anext(it)
            await until(lambda: not made.now)
            assert made.total - consumed <= 7
        assert len(await outcomes(it)) == 171


async def test_an_error_in_a_cancelled_calls_clean_up_is_raised_by_the_close():
    started = Gauge()

    async def fetch(x):
        if x:
            with started():
                try:
                    await asyncio.Event().wait()
                finally:
                    raise BoomError
        return x

    with pytest.raises(BoomError):
        async with ad.range(2).map(fetch, concurrency=2).open() as it:
            await anext(it)
            await until(lambda: started.now)


async def test_a_frozen_exception_arrives_as_itself():
    @dataclasses.dataclass(frozen=True)
    class FrozenError(Exception):
        code: int

    def check(x):
        if x == 1:
            raise FrozenError(x)
        return x

    assert await outcomes(ad.range(3).map(check)) == [0, "FrozenError", 2]


async def test_a_task_group_that_failed_in_one_call_does_not_harm_the_next():
    async def boom():
        await asyncio.sleep(0)
        raise BoomError

    async def call(x):
        if x == 0:
            with contextlib.suppress(ExceptionGroup):
                async with asyncio.TaskGroup() as group:
                    group.create_task(boom())
        if x == 1:
            task = asyncio.ensure_future(asyncio.Event().wait())
            task.cancel()
            await task
        return x

    assert await outcomes(ad.range(3).map(call, concurrency=1)) == [0, "RuntimeError", 2]


@pytest.mark.parametrize("concurrency", [None, 2])
async def test_an_async_call_does_not_see_what_another_has_set(concurrency):
    variable = contextvars.ContextVar("variable", default="opener")

    async def swap(x):
        seen = variable.get()
        variable.set(np.arange(3))
        return seen

    ds = ad.range(20).map(swap, concurrency=concurrency).map(swap)
    assert await ds.to_list() == ["opener"] * 20


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize("small", [0, 3000])
async def test_a_sequential_map_keeps_to_the_ram_budget(pure, small):
    made = []

    def make(x):
        made.append(x)
        return np.empty(100_000 if x >= small else 10, np.uint8)

    options = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=400_000))
    received = 0
    async for _ in ad.range(small + 500).map(make, pure=pure).with_options(options):
        received += 1
        assert len(made) - max(received, small) <= 10


@pytest.mark.parametrize("fails", [False, True])
async def test_a_call_that_hangs_holds_back_no_full_batch_and_no_error(fails):
    release = threading.Event()

    def work(x):
        time.sleep(0.0005)  # Slow enough for the loop to be woken by count, and not by time.
        if x == 58 and fails:
            raise BoomError
        if x == 60:
            release.wait()
        return x

    try:
        async with ad.range(100).map(work).batch(4).open() as it:
            assert [batch[-1] for batch in await take(it, 14)] == list(range(3, 56, 4))
            if fails:
                with pytest.raises(BoomError):
                    await anext(it)
            else:
                assert (await anext(it)).tolist() == [56, 57, 58, 59]
            release.set()
    finally:
        release.set()


async def test_a_result_that_is_being_put_away_does_not_wait_for_the_next_call():
    measuring, measured, release = (threading.Event() for _ in range(3))

    class Result:
        @property
        def nbytes(self):
            measuring.set()
            measured.wait()
            return 1

    def work(x):
        time.sleep(0.001)
        if x == 4:
            release.wait()
        return Result() if x == 3 else x

    ds = ad.range(10).map(work, concurrency=1, buffer_size=4, executor="thread")
    async with ds.with_options(LAZY).open() as it:
        try:
            await take(it, 3)
            await until(measuring.is_set)
            fourth = asyncio.ensure_future(anext(it))
            await turns()
            measured.set()
            await until(fourth.done)
            assert isinstance(fourth.result(), Result)
        finally:
            measured.set()
            release.set()


@pytest.mark.one_loop
def test_a_quick_function_on_its_thread_survives_many_saves(monkeypatch):
    """The loop blocks for such a function, also just after a save has interrupted its thread."""
    monkeypatch.setattr("asyncdata._calls.on_threads.SLICE", 1.0)
    seen = []
    with ad.range(30_000).map(lambda x: x).shuffle(2, seed=0).prefetch().open_sync() as it:
        for x in it:
            seen.append(x)
            if not x % 100:
                it.state_dict()
    assert sorted(seen) == list(range(30_000))
