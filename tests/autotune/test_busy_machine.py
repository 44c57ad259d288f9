"""Telling the GIL from other programs and from a slow start; and native threads."""

import _thread
import functools
import hashlib
import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from queue import SimpleQueue

import pytest
from free_threading import FREE_THREADED
from helpers import stage_named

import asyncdata as ad
from asyncdata._autotune import driver
from asyncdata._autotune.free_cores import FreeCores
from asyncdata._autotune.gradient_descent import descend
from asyncdata._autotune.hill_climbing import hill_climb
from asyncdata._autotune.observation import Budget, Choice, Knob, Reading, StageReading
from asyncdata._autotune.tuner import Tuner
from asyncdata._base import cpu_use
from asyncdata._calls.profile import CallProfile

BLOCK = bytes(2_000_000)


def digest(x):
    hashlib.sha1(BLOCK).digest()
    return x


@pytest.fixture
def busy_neighbours():
    """One for each core that this thread, and those that it starts, may then use."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores := sorted(allowed)[:2])
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in cores]
    yield
    os.sched_setaffinity(0, allowed)
    for other in others:
        other.kill()
        other.wait()


@pytest.fixture
def readings(monkeypatch):
    seen, choose = [], Tuner.choose
    monkeypatch.setattr(Tuner, "choose", lambda *both: seen.append(both[1]) or choose(*both))
    return seen


@pytest.mark.parametrize("pure", [True, False])
def test_hashlib_is_neither_moved_nor_advised_to(busy_neighbours, readings, pure):
    with ad.range(10**9).map(digest, concurrency=2, pure=pure).open_sync() as iterator:
        while len(readings) < 6:
            next(iterator)
        assert stage_named(iterator, "map").executor == "thread"
        assert not any(word in iterator.stats().advice for word in ("GIL", "process", "raise"))


def test_a_slow_import_in_the_first_calls_is_not_the_gils_fault(readings):
    @functools.cache
    def load():
        end = time.perf_counter() + 1
        while time.perf_counter() < end:
            pass

    def call(x):
        load()
        return digest(x)

    with ad.range(10**9).map(call, concurrency=2, pure=True).open_sync() as iterator:
        while len(readings) < 3:
            next(iterator)
        assert not iterator._bridge.session.run.place.slot(CallProfile).gil_bound


def verdicts(*stretches, cpu=1.0):
    tuner, found = Tuner(hill_climb, Budget(2, 2)), []
    for seconds, gil_held in stretches:
        stage = StageReading("map", 2, 2, cpu=cpu, executor="thread")
        found.append(bool(tuner.gil_bound(Reading(seconds, [stage], 1, cpu, gil_held))))
    return found


def test_the_verdict_takes_two_looks_in_a_row_that_found_the_gil_busy():
    assert verdicts((0.25, 0.9), (0.25, None), (0.25, 0.9)) == [False, False, True]
    assert verdicts((0.25, 0.9), (0.25, 0.2), (0.25, 0.9)) == [False] * 3
    assert verdicts((5, None), (5, 1), (5, None)) == [False] * 3
    assert verdicts((0.25, 1), (0.25, 1), cpu=1.9) == [False] * 2


@pytest.mark.parametrize("algorithm", [hill_climb, descend])
def test_the_workers_follow_other_programs_threads(algorithm):
    def settled(others, rounds=80, computing=1.0, **fields):
        """Two cores, shared out by thread."""
        nonlocal workers
        seen = []
        for _ in range(rounds):
            ready = workers * computing
            cpu = min(ready, 2 * ready / (ready + others))
            stage = StageReading(
                "map", workers, workers, workers, rate=100 * cpu, cpu=cpu, reader_waits=1,
                concurrency=Knob(workers, 1, 256), **{"executor": "thread", **fields},
            )  # fmt: skip
            here = cpu if stage.executor == "thread" else 0
            reading = Reading(0.25, [stage], 1, here, free_cores=max(0, 2 - ready - others))
            seen.append(workers := tuner.choose(reading).concurrency["map"])
        return statistics.mode(seen[rounds // 2 :])

    tuner, workers = Tuner(algorithm, Budget(2, 2)), 2
    assert settled(0) == 2
    assert 6 <= settled(1, rounds=6) <= 8
    assert 8 <= settled(5) <= 32
    assert settled(0, rounds=200) == 2
    tuner = Tuner(algorithm, Budget(2, 2))
    assert settled(1, computing=0.05) >= 30  # Calls that mostly wait keep their many threads.
    tuner = Tuner(algorithm, Budget(1, 2))  # A smaller budget leaves the others their share.
    assert settled(1) == 1


@contextmanager
def threads_that_call(fn, count):
    def repeat():
        while not stop.is_set():
            fn(0)

    stop = threading.Event()
    threads = [threading.Thread(target=repeat) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@pytest.mark.skipif(FREE_THREADED, reason="there is no GIL")
@pytest.mark.parametrize(("fn", "holds"), [(digest, False), (abs, True)])
def test_the_gil_is_told_from_a_wait_for_a_core(busy_neighbours, fn, holds):
    with threads_that_call(fn, 2):
        assert (statistics.median(cpu_use.gil_held() for _ in range(7)) > 0.4) == holds


@pytest.mark.skipif(not cpu_use.core_wait(), reason="the system does not report it")
def test_a_wait_for_a_core_is_counted(busy_neighbours):
    before, start = cpu_use.core_wait(), time.perf_counter()
    with threads_that_call(digest, 2):
        list(map(digest, range(50)))
    assert 0 < cpu_use.core_wait() - before < time.perf_counter() - start


def test_only_our_own_cores_count_as_free(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_use, "_CORES", file := tmp_path / "stat")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2})
    cores = FreeCores()
    for at in (1, 2):
        rows = [(100, 0), (0, 100), (75, 25)]
        lines = [f"cpu{n} {at * a} 0 0 {at * b} 0 0 0 0 0 0" for n, (a, b) in enumerate(rows)]
        file.write_text("\n".join(["cpu  9 9 9 9 9 9 9 9 9 9", *lines, "intr 5"]))
        cores._due = 0
        cores.look_if_due()
    assert cores.average == 0.25


@pytest.fixture
def in_native_thread():
    """Hands work to a thread that `threading` does not know, as a Rust tokenizer does."""
    requests, answers, used = SimpleQueue(), SimpleQueue(), [0.0]

    def serve():
        while requests.get():
            start = time.thread_time()
            list(map(digest, range(5)))
            used[0] += time.thread_time() - start
            answers.put(None)
        answers.put(None)

    def call(x):
        requests.put(True)
        answers.get()
        return x

    _thread.start_new_thread(serve, ())
    yield call, used
    requests.put(False)
    answers.get()


def test_a_librarys_own_threads_count_for_the_stage_that_calls_it(in_native_thread):
    call, used = in_native_thread
    ds = ad.range(150).map(lambda x: time.sleep(0.002), name="read").map(call, name="tokenize")
    with ds.with_options(ad.Options(max_read_ahead=1)).open_sync() as iterator:
        list(iterator)
    assert used[0] / 4 < stage_named(iterator, "tokenize").cpu_time < used[0] * 4
    assert stage_named(iterator, "read").cpu_time < used[0] / 8


def test_other_python_threads_count_for_no_stage():
    ds = ad.range(50).map(lambda x: time.sleep(0.01))
    with threads_that_call(digest, 1), ds.open_sync() as iterator:
        list(iterator)
    assert (stage := stage_named(iterator, "map")).cpu_time < stage.wall_time / 10


@pytest.mark.skipif(FREE_THREADED, reason="there is no GIL")
def test_a_reading_of_threads_does_not_decide_the_number_of_processes(monkeypatch):
    def on_threads(reading):
        return [s.key for s in reading.stages if s.concurrency and s.executor == "thread"]

    def spin(x):
        return x + 0 * sum(range(50_000))

    monkeypatch.setattr(Tuner, "gil_bound", lambda _, reading: on_threads(reading))
    monkeypatch.setattr(Tuner, "choose", lambda _, r: Choice(dict.fromkeys(on_threads(r), 9), {}))
    monkeypatch.setattr(driver, "_may_be_gil_bound", lambda _: True)
    ds = ad.range(10**9).map(spin, concurrency=ad.AUTOTUNE, pure=True)
    options = ad.Options(optimization=ad.OptimizationOptions(autotune_cpu_budget=2))
    with ds.with_options(options).open_sync() as iterator:
        while stage_named(iterator, "map").executor != "process":
            next(iterator)
        assert stage_named(iterator, "map").concurrency == 2


@pytest.mark.parametrize(
    ("seconds", "size", "moves"),
    [(400e-6, 65_536, True), (400e-6, 1_000_000, False), (50e-6, 100, False)],
)
async def test_a_gil_bound_function_moves_if_a_call_takes_longer_than_sending_its_result(
    seconds, size, moves
):
    async with ad.range(9).map(abs, concurrency=2, pure=True).open() as iterator:
        await anext(iterator)
    [place] = (each for each in iterator._session.run.place.walk() if each.label == "map(abs)")
    place.meter.cpu, place.meter.element_bytes = seconds * place.meter.timed, size
    tuner = Tuner(hill_climb, Budget(2, 2))
    assert driver.Driver._found_gil_bound(None, place, tuner) == moves
