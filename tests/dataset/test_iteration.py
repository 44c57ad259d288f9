"""Consuming a dataset: demand, cancellation, closing and sharing the loop."""

import asyncio
import contextlib
import gc
import subprocess
import sys
import threading

import anyio
import pytest
from helpers import (
    LAZY,
    BoomError,
    Gauge,
    fail_on,
    identity,
    leftovers,
    outcomes,
    take,
    turns,
    until,
)

import asyncdata as ad
from asyncdata._runtime import host


def counted(made):
    async def numbers():
        for x in range(10**9):
            made.append(x)
            yield x

    return ad.from_iterable(numbers)


async def test_to_list_first_and_reduce():
    async def add(total, x):
        return total + x

    ds = ad.range(2, 6)
    assert (await ds.to_list(), await ds.first()) == ([2, 3, 4, 5], 2)
    assert await ds.reduce(0, add) == await ds.reduce(0, lambda total, x: total + x) == 14
    with pytest.raises(ValueError, match="empty"):
        await ad.range(0).first()


@pytest.mark.virtual_time
async def test_a_slow_consumer_causes_no_read_ahead():
    made = []
    async with counted(made).map(identity).open() as it:
        for count in range(1, 20):
            await anext(it)
            await asyncio.sleep(0.01)
            assert len(made) == count


@pytest.mark.parametrize("limit", [1, 16])
async def test_a_fast_consumer_reads_ahead_up_to_the_limit(limit):
    made = []
    async with counted(made).with_options(ad.Options(max_read_ahead=limit)).open() as it:
        for count in range(1, 300):
            await anext(it)
            assert len(made) < count + limit


async def test_take_asks_for_no_more_than_its_count():
    made = []
    assert len(await counted(made).map(int).take(777).to_list()) == len(made) == 777


async def test_a_live_sources_item_arrives_at_once():
    queue = asyncio.Queue()

    async def live():
        while True:
            yield await queue.get()

    async with ad.from_iterable(live).map(int).filter(bool).prefetch().open() as it:
        for burst in (500, 1, 3):
            for _ in range(burst):
                queue.put_nowait(1)
            assert await take(it, burst) == [1] * burst


async def test_several_tasks_can_share_an_iterator():
    async with ad.range(500).map(identity, concurrency=4).open() as it:
        shares = await asyncio.gather(*(outcomes(it) for _ in range(3)))
    assert sorted(x for share in shares for x in share) == list(range(500))


@pytest.mark.parametrize("read_again", [True, False])
async def test_a_failure_at_the_moment_of_cancellation_is_not_lost(read_again, caplog):
    async def fail(_):
        consumer.cancel()
        raise BoomError

    it = aiter(ad.range(1).map(fail, concurrency=2))
    consumer = asyncio.ensure_future(anext(it))
    with pytest.raises(asyncio.CancelledError):
        await consumer
    if read_again:
        assert await outcomes(it, 1) == ["BoomError"]
    await asyncio.create_task(it.aclose())
    assert ("BoomError" in caplog.text) is not read_again
    assert not leftovers()


async def test_a_plain_for_works_inside_a_running_loop():
    assert list(ad.range(5).map(identity, concurrency=2)) == [0, 1, 2, 3, 4]


async def test_background_keeps_producing_while_the_loop_is_blocked():
    filled = threading.Event()

    async def fetch(x):
        await asyncio.sleep(0.001)
        if x == 4:
            filled.set()
        return x

    async with ad.range(100).map(fetch).background(4).open() as it:
        await anext(it)
        assert filled.wait(20)


async def test_an_empty_pass_ends_an_endless_repeat():
    assert await ad.range(10).filter(lambda _: False).repeat().take(1).to_list() == []


@pytest.mark.parametrize(
    "ds",
    [
        ad.range(10).repeat().filter(lambda _: False, executor="inline"),
        ad.range(10).repeat().flat_map(lambda _: []),
        ad.range(10).repeat().parallel_interleave(lambda _: ad.range(0), 2),
        counted([]).skip(10**9),
    ],
)
async def test_a_pipeline_that_yields_nothing_leaves_the_loop_free(ds):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ds.first(), 0.05)
    assert not leftovers()


async def test_a_generator_can_hold_a_cancel_scope_across_its_yields():
    async def scoped():
        with anyio.CancelScope():
            for x in range(100):
                yield x

    assert await ad.from_iterable(scoped).prefetch(2).take(3).to_list() == [0, 1, 2]


async def test_a_cancelled_anyio_scope_still_closes_everything():
    cleaned = []

    async def quiet():
        try:
            scope.cancel()
            yield await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    with anyio.CancelScope() as scope:
        await ad.from_iterable(quiet).to_list()
    assert cleaned
    assert not leftovers()


async def test_an_error_out_of_a_bare_loop_closes_the_pipeline():
    with pytest.raises(BoomError) as kept:
        async for _ in ad.range(100).map(fail_on(3), concurrency=2).prefetch():
            pass
    await until(lambda: not leftovers())
    assert kept.value.args == (3,)


async def test_close_gives_up_on_code_that_ignores_it(monkeypatch, caplog):
    monkeypatch.setattr(host, "GRACE", 0.05)
    release, running = threading.Event(), Gauge()

    def stuck(_):
        with running():
            release.wait(20)

    it = aiter(ad.range(3).map(stuck))
    read = asyncio.ensure_future(anext(it, None))
    await until(lambda: running.now)
    await it.aclose()
    assert "still in a call" in caplog.text
    release.set()
    assert await read is None


async def test_cancelling_a_pipelines_task_is_an_error_and_no_hang():
    async with ad.range(9).map(lambda x: asyncio.sleep(x * 100, x), concurrency=2).open() as it:
        await anext(it)
        await turns()
        next(t for t in asyncio.all_tasks() if t.get_name() == "asyncdata worker").cancel()
        with pytest.raises(ad.AsyncDataError, match="cancelled from outside"):
            await anext(it)


def test_an_iterator_stays_with_its_loop():
    it = aiter(ad.range(9).with_options(LAZY))

    async def read():
        return await anext(it)

    with asyncio.Runner() as first, asyncio.Runner() as second:
        assert first.run(read()) == 0
        with pytest.raises(RuntimeError, match="another event loop"):
            second.run(read())


def test_a_plain_for_goes_on_after_an_error_and_closes_on_break():
    open_files = Gauge()

    def file():
        with open_files():
            yield from range(10**9)

    ds = ad.from_iterable(file).map(fail_on(1))
    with ds.open_sync() as it:
        assert next(it) == 0
        with pytest.raises(BoomError):
            next(it)
        assert next(it) == 2
    for _ in ds:
        break
    assert (open_files.total, open_files.now) == (2, 0)


@pytest.mark.parametrize("ending", ["it = iter(ds); next(it)", "asyncio.run(leave_open())"])
def test_a_program_that_never_closes_exits_quietly(ending):
    program = f"""
import asyncio, asyncdata as ad
async def file(x):
    while True:
        yield await asyncio.sleep(0.001, x)
ds = ad.range(9).parallel_interleave(file, 3).map(int, concurrency=2).background().prefetch()
async def leave_open():
    global it
    await anext(it := aiter(ds))
{ending}
"""
    run = subprocess.run(
        [sys.executable, "-X", "dev", "-c", program], capture_output=True, text=True
    )
    # Debug mode also reports each step over 100 ms, which depends on the machine.
    complaints = [line for line in run.stderr.splitlines() if not line.startswith("Executing <")]
    assert (run.returncode, complaints) == (0, [])


def test_import_starts_nothing_and_loads_nothing_heavy():
    program = (
        "import sys, threading, asyncdata;"
        "print(threading.active_count(), {'numpy', 'uvloop', 'google'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 set()\n"


def test_parts_that_have_had_their_turn_give_up_their_threads():
    ds = ad.range(0)
    for _ in range(100):
        ds = ds.concatenate(ad.range(1).map(lambda _: threading.active_count()))
    assert max(ds) < 30


async def test_a_fatal_error_outlasts_a_read_that_is_cancelled_while_the_pipeline_closes():
    closing, release = asyncio.Event(), asyncio.Event()

    async def slow_to_close():
        try:
            yield 0
        finally:
            closing.set()
            await release.wait()

    it = aiter(ad.from_iterable(slow_to_close).with_options(LAZY))
    await anext(it)
    next(task for task in leftovers() if task.get_name() == "asyncdata host").cancel()
    await closing.wait()
    reading = asyncio.ensure_future(anext(it))
    await turns()
    assert reading.cancel()
    release.set()
    assert await outcomes(it) == ["AsyncDataError"]


async def test_a_read_keeps_an_iterator_that_nothing_else_holds():
    assert await anext(aiter(ad.range(7, 9))) == 7
    first = iter(ad.range(7, 9)).__next__()
    assert first == 7
    await until(lambda: not leftovers())


async def test_closing_waits_for_a_resource_that_was_still_being_entered(caplog):
    entering, steps = asyncio.Event(), []

    @contextlib.asynccontextmanager
    async def slow():
        try:
            entering.set()
            yield await asyncio.Event().wait()
        finally:
            await turns()
            steps.append("left")

    async with ad.range(3).map(max, resource=slow).open() as it:
        reading = asyncio.ensure_future(anext(it, None))
        await entering.wait()
    assert steps == ["left"] and not leftovers() and not caplog.messages
    assert await reading is None


async def test_a_failure_in_read_ahead_that_comes_after_the_close_began_is_dropped():
    reached, closing = threading.Event(), threading.Event()

    def numbers():
        yield 0
        reached.set()
        closing.wait(20)
        raise BoomError

    it = ad.from_iterable(numbers).prefetch(5).open()
    assert await anext(it) == 0
    await until(reached.is_set)
    closed = asyncio.ensure_future(it.aclose())
    await turns()
    closing.set()
    await closed
    assert not leftovers()


def test_a_task_that_is_cancelled_before_it_starts_leaves_no_warning(recwarn):
    async def main():
        reading = asyncio.ensure_future(outcomes(ad.range(3).map(identity, concurrency=2)))
        while not (new := [task for task in leftovers() if "worker" in task.get_name()]):
            await asyncio.sleep(0)
        new[0].cancel()
        return await reading

    assert asyncio.run(main()) == ["AsyncDataError"]
    gc.collect()
    assert not recwarn.list
