"""An exception in any callback, task or thread of ours reaches the consumer. None is only logged."""

import ast
import asyncio
import itertools
import threading
import time
from http.server import BaseHTTPRequestHandler
from importlib import import_module
from pathlib import Path

import pytest
from helpers import BoomError, identity, leftovers
from servers import serving

import asyncdata as ad


async def slow(x):
    await asyncio.sleep(0.02)
    return x


def plain():
    return ad.range(20)


def threads():
    return ad.range(2000).map(lambda x: time.sleep(1e-4) or x, concurrency=2)


def tasks():
    return ad.range(20).map(slow, concurrency=2)


def timed():
    return ad.range(3).map(lambda _: asyncio.get_running_loop().create_future(), timeout=0.05)


def tuned():
    return ad.range(10**6).map(slow, concurrency=ad.AUTOTUNE)


def limited():
    return ad.range(20).map(identity, concurrency=2, limit=ad.RateLimit(1, per=0.05))


def interleaved():
    return ad.range(20).interleave(lambda _: ad.range(3).map(identity), 4, concurrency=4)


def background():
    return tasks().background().take(3)


def generator():
    return ad.from_iterable(lambda: (x for x in range(20)))


def with_resource():
    return ad.range(3).map(lambda x, _: x, resource=threading.Lock)


def async_generator():
    async def numbers():
        yield 1

    return ad.from_iterable(numbers)


def reader():
    Path("long.txt").write_text("line\n" * 10**6)
    return ad.read_text("long.txt").map(slow).take(3)


def processes():
    return ad.range(3).map(abs, executor="process")


def rollouts():
    return ad.range(20).rollout(slow, 2, max_lag=1, keep=identity)


# What the loop, a task or a thread calls, and a pipeline that gets there.
PLACES = {
    "_runtime.host:Host._turn": plain,
    "_runtime.host:Host._close": tasks,
    "_runtime.host:Host._join_threads": threads,
    "_stages.read_ahead:ReadAhead._fill": plain,
    "_stages.read_ahead:ReadAhead.close": tasks,
    "_runtime.task_pool:call_as_asyncio": tasks,
    "_runtime.signal:Signal.notify": threads,
    "_runtime.signal:Deferred._call_back": background,
    "_runtime.stall:StallClock._now": timed,
    "_runtime.threads:WorkerThread._serve": threads,
    "_runtime.threads:WorkerThread._returned": threads,
    "_runtime.resource:Resource._hold": with_resource,
    "_runtime.resource:Resource._fail_if_never_entered": with_resource,
    "_calls.call_stage:CallStage._feed": tasks,
    "_calls.call_stage:CallStage._retuned": tuned,
    "_calls.dispatcher:Dispatcher._worker_ended": threads,
    "_calls.job_queue:JobQueue.finish": tasks,
    "_calls.on_threads:ThreadExecutor._work": threads,
    "_calls.on_loop:LoopExecutor._work": tasks,
    "_calls.rates.limiter:Limiter._admit_in_order": limited,
    "_calls.rates.limiter:Limiter.settle": limited,
    "_calls.processes.executor:ProcessExecutor._work": processes,
    "_calls.processes.pool:WorkerPool.close": processes,
    "_autotune.driver:Driver._tick": tasks,
    "_autotune.driver:Driver.close": plain,
    "_ops.background:BackgroundStage._start_there": background,
    "_ops.background:BackgroundStage._close_there": background,
    "_ops.interleave.parallel:ParallelInterleave._spawn": interleaved,
    "_ops.interleave.parallel:ParallelInterleave._filler": interleaved,
    "_ops.interleave.parallel:ParallelInterleave._open_inputs": interleaved,
    "_ops.iterable.thread_reader:ThreadReader._returned": generator,
    "_ops.iterable.task_reader:TaskReader._drive": async_generator,
    "_ops.rollout.stage:RolloutStage._feed": rollouts,
    "_ops.rollout.stage:RolloutStage._collect": rollouts,
    "_ops.rollout.stage:RolloutStage._await_verdict": rollouts,
    "_ops.rollout.calls:RolloutQueue.finish": rollouts,
    "_ops.repeat:FillingRepeatStage._fill_next": lambda: plain().shuffle(15).repeat(2).map(slow),
    "_ops.cache:CacheStage._release": lambda: plain().cache("cache"),
    "_storage.local_file:LocalFile.close": reader,
    "_dataset.session:Session.ask": plain,
}


@pytest.fixture(autouse=True)
def quick_close(monkeypatch, tmp_path):
    monkeypatch.setattr("asyncdata._runtime.host.GRACE", 0.5)
    monkeypatch.chdir(tmp_path)


def inject(monkeypatch, place, at=0):
    """Makes that call of the function raise."""
    module, path = place.split(":")
    *owners, name = path.split(".")
    owner = import_module(f"asyncdata.{module}")
    for each in owners:
        owner = getattr(owner, each)
    original, calls = getattr(owner, name), itertools.count()
    at += name == "_spawn"  # Its first call is no callback yet.

    def failing(*arguments, **keywords):
        if next(calls) != at:
            return original(*arguments, **keywords)
        if path in ("LocalFile.close", "WorkerPool.close"):  # So that nothing is left open.
            original(*arguments)
        raise BoomError(place)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize("place", [*PLACES, "_dataset.session:Session.note_turn"])
async def test_async_for_raises_it(place, monkeypatch):
    inject(monkeypatch, place)
    with pytest.raises(BoomError, match=place):
        await PLACES.get(place, plain)().to_list()


@pytest.mark.parametrize(
    "place", [*PLACES, "_dataset.sync_iterator:Bridge._announce", "_runtime.host:Host.main"]
)
def test_a_plain_for_raises_it(place, monkeypatch):
    inject(monkeypatch, place)
    with pytest.raises(BoomError, match=place), PLACES.get(place, plain)().open_sync() as it:
        list(it)


async def test_the_timer_of_a_timeout_raises_it(monkeypatch):
    async def wait(_):
        inject(monkeypatch, "_runtime.stall:StallClock._restart_timer")
        await asyncio.sleep(60)

    with pytest.raises(BoomError):
        await ad.range(1).map(wait, timeout=50).to_list()


@pytest.mark.parametrize("at", range(4))
async def test_ignore_errors_does_not_hide_a_task_that_could_not_start(at, monkeypatch):
    inject(monkeypatch, "_runtime.task_pool:call_as_asyncio", at)
    with pytest.raises(BoomError):
        await tasks().ignore_errors().to_list()
    assert not leftovers()


async def test_the_close_raises_what_no_read_did(monkeypatch):
    inject(monkeypatch, "_autotune.driver:Driver._tick")
    it = tasks().open()
    await anext(it)
    await asyncio.wrap_future(it._session.host.closed)
    with pytest.raises(BoomError):
        await it.aclose()
    await it.aclose()


SAVING = [
    "_calls.dispatcher:Dispatcher.interrupt",
    "_runtime.pause:_resume",
    "_calls.function:Function.succeeded",
]


@pytest.mark.parametrize("place", SAVING)
def test_a_save_does_not_wait_for_a_pipeline_that_has_failed(place, monkeypatch):
    ds = ad.range(99).filter(bool).map(slow, concurrency=2).background()
    with pytest.raises((BoomError, ad.StateError)), ds.open_sync() as it:
        next(it)
        inject(monkeypatch, place)
        it.state_dict()
        list(it)


def test_a_private_loop_that_a_function_stops_is_an_error():
    async def stop(x):
        asyncio.get_running_loop().stop()
        await asyncio.sleep(0.01)

    with pytest.raises((RuntimeError, ad.AsyncDataError)):
        list(ad.range(3).map(stop))


@pytest.mark.parametrize(
    "place",
    [
        "_service.round_robin:RoundRobinTaskRunner._check",
        "_service.round_robin:RoundRobinTaskRunner._serve",
        "_service.runner:Runner._reader_ended",
    ],
)
async def test_a_runners_consumers_get_it(place, monkeypatch):
    inject(monkeypatch, place)
    async with ad.RoundRobinTaskRunner(tasks(), 2, timeout=0.2) as runner:
        with pytest.raises(BoomError):
            await asyncio.gather(runner.get_next(0, 0), runner.get_next(1, 0))
            await runner.get_next(0, 1)


async def test_the_others_get_it_when_a_consumer_is_dropped(monkeypatch):
    inject(monkeypatch, "_service.round_robin:RoundRobinTaskRunner._dropped_iterator")
    async with ad.RoundRobinTaskRunner(plain(), 2) as runner:
        runner.consumer(1)
        with pytest.raises(BoomError):
            await runner.get_next(0, 0)


@pytest.mark.parametrize(
    "place",
    ["_service.batcher_stages:AnswerStage._answer", "_calls.dispatcher:Dispatcher._worker_ended"],
)
async def test_a_batchers_callers_get_it(place, monkeypatch):
    inject(monkeypatch, place)
    with pytest.raises(BoomError):
        async with ad.Batcher(lambda _: 1 / 0) as batcher:
            await batcher.submit(1)


async def test_a_reader_of_a_url_gets_it(monkeypatch):
    inject(monkeypatch, "_storage.access:Access._start")
    with serving(BaseHTTPRequestHandler) as url, pytest.raises(BoomError):
        await ad.read_text(f"{url}/a.txt").to_list()


SCHEDULERS = {
    "call_soon", "call_soon_threadsafe", "call_later", "call_at", "add_done_callback",
    "create_task", "ensure_future", "run_coroutine_threadsafe", "start_soon", "Thread",
}  # fmt: skip
# Each assigned its errors on itself. Anything else has to go through `Host`.
GUARDED = {
    "_storage/concurrently.py": 1,  # Its caller gets the error.
    "_cli/profile.py": 1,
    "_dataset/session.py": 2,  # They only close files, and log.
    "_jobs/output.py": 2,  # The job raises a commit's error.
    "_jobs/progress.py": 1,  # No error of the bar's ends a job.
    "_jobs/threads.py": 1,
    "_dataset/sync_iterator.py": 1,
    "_runtime/task_pool.py": 1,
    "_runtime/host.py": 2,
    "_runtime/scheduler.py": 4,
    "_runtime/loop_thread.py": 1,
    "_calls/processes/worker.py": 1,
    "_runtime/threads.py": 1,
    "_service/batcher.py": 1,
    "_service/ray/cluster.py": 2,
    "_service/round_robin.py": 2,
    "_service/runner.py": 2,
}


def test_no_other_place_starts_a_callback_a_task_or_a_thread():
    root, found = Path(ad.__file__).parent, {}
    for file in root.rglob("*.py"):
        calls = [n.func for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Call)]
        direct = [
            call
            for call in calls
            if getattr(call, "attr", getattr(call, "id", None)) in SCHEDULERS
            and not ast.unparse(getattr(call, "value", call)).endswith(("host", "self"))
        ]
        if direct:
            found[file.relative_to(root).as_posix()] = len(direct)
    assert found == GUARDED
