"""Signals, forks and the other things that happen to a whole process."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler

import psutil
import pytest
from helpers import run_program
from servers import serving

import asyncdata as ad


@pytest.fixture
def handle():
    """Sets a handler for one test."""
    before = {}
    yield lambda number, handler: before.setdefault(number, signal.signal(number, handler))
    for number, handler in before.items():
        signal.signal(number, handler)


def signal_the_job(number):
    """As a scheduler does, to this process and to the workers that it has started."""
    for process in [psutil.Process(), *psutil.Process().children()]:
        process.send_signal(number)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP", "SIGINT", "SIGQUIT"])
def test_a_signal_that_the_parent_survives_costs_nothing(name, handle):
    seen, states = [], []
    ds = ad.range(40).filter(lambda _: True)
    ds = ds.map(lambda x: time.sleep(0.02) or x, concurrency=2, executor="process")
    with ds.open_sync() as it:
        handle(getattr(signal, name), lambda *_: states.append(it.state_dict()))
        seen += [next(it) for _ in range(10)]
        signal_the_job(getattr(signal, name))
        assert seen + list(it) == list(range(40))
    assert seen + list(ds.open_sync(states[0])) == list(range(40))


def test_a_worker_survives_a_signal_while_it_starts(monkeypatch):
    from asyncdata._calls.processes.process import Process

    send = Process.send

    def signal_first(process, *message):
        os.kill(process._popen.pid, signal.SIGTERM)
        send(process, *message)

    monkeypatch.setattr(Process, "send", signal_first)
    assert list(ad.range(3).map(abs, executor="process")) == [0, 1, 2]


def test_a_workers_own_children_can_be_terminated():
    def terminate_a_child(_):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
        child.start()
        time.sleep(0.2)
        child.terminate()
        child.join()
        return child.exitcode

    assert list(ad.range(1).map(terminate_a_child, executor="process")) == [-signal.SIGTERM]


SAVING_AT_EVERY_LINE = """
    import signal, sys, asyncdata as ad

    ds = ad.range(12).filter(lambda _: True).map(abs, concurrency=2)
    it, seen, states, refused = ds.open_sync(), [], [], []

    def save(*_):
        try:
            states.append((len(seen), it.state_dict()))
        except ad.StateError as error:
            refused.append(error)

    def interrupt(frame, event, argument):
        if "asyncdata" in frame.f_code.co_filename and not states[400:]:
            signal.raise_signal(signal.SIGUSR1)
            return interrupt

    signal.signal(signal.SIGUSR1, save)
    if sys.argv[1] == "started":
        seen.append(next(it))
    sys.settrace(interrupt)
    for x in it:
        seen.append(x)
    sys.settrace(None)
    assert seen == list(range(12))
    for count, state in states[::7]:  # An element on its way to the loop counts as received.
        assert list(ds.open_sync(state)) in (seen[count:], seen[count + 1 :])
    print(len(states), len(refused))
"""


@pytest.mark.parametrize("when", ["started", "new"])
def test_a_handler_can_save_wherever_it_interrupts_a_plain_for(when):
    saved, refused = map(int, run_program(SAVING_AT_EVERY_LINE, when).split())
    assert saved > 20 and (when == "new" or not refused)


def test_a_handler_that_holds_up_a_call_is_refused(handle, monkeypatch, caplog):
    monkeypatch.setattr("asyncdata._dataset.sync_iterator._HANDLER_PATIENCE", 0.2)
    go_on, waiting = threading.Event(), threading.Event()

    def log(x):
        if x == 2:
            go_on.wait()
            waiting.set()
            logging.warning("needs the lock")
        return x

    with ad.range(3).filter(bool).map(log, concurrency=2).open_sync() as it:
        assert next(it) == 1
        handle(signal.SIGUSR1, lambda *_: it.state_dict())
        with caplog.handler.lock, pytest.raises(ad.StateError, match="signal handler"):
            go_on.set()
            waiting.wait()
            signal.raise_signal(signal.SIGUSR1)
        assert list(it) == [2]


READING_AFTER_A_FORK = """
    import os, sys, warnings, asyncdata as ad

    warnings.simplefilter("ignore", DeprecationWarning)
    url = sys.argv[1]
    if sys.argv[2] == "used":
        assert list(ad.read_text(url)) == ["a"]
    if not os.fork():
        for ds in (ad.read_text(url), ad.read_files([url]).map(lambda file: file["bytes"])):
            try:
                print(list(ds.ignore_errors()), flush=True)
            except ad.AsyncDataError as error:
                print(error, flush=True)
        os._exit(0)
    os.wait()
    print(list(ad.read_text(url)))
"""


def test_reading_a_url_after_a_fork_is_refused_only_where_it_would_hang(tmp_path):
    (tmp_path / "a.txt").write_text("a")
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        *in_child, in_parent = run_program(
            READING_AFTER_A_FORK, f"{url}/a.txt", "used"
        ).splitlines()
        unused = run_program(READING_AFTER_A_FORK, f"{url}/a.txt", "unused")
    assert ["spawn" in line for line in in_child] == [True, True] and in_parent == "['a']"
    assert unused == "['a']\n[b'a']\n['a']\n"
