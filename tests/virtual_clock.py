"""An event loop whose clock jumps to the next timer, but not past a short call on a thread.

Without the wait, the tuner's timer would run ahead by however long the machine took to wake the
thread, and a test of virtual time would depend on the machine's load.
"""

import asyncio
import time

import looptime

from asyncdata._runtime.threads import WorkerThread

PATIENCE = 1.0  # Real seconds. A call that takes longer is waiting for the clock, or for the test.


def virtual_time_loop():
    loop = asyncio.new_event_loop()
    wait_for_io = loop._selector.select
    loop = looptime.patch_event_loop(loop, noop_cycles=2)
    loop.setup_looptime(noop_cycles=2, _enabled=True)
    jump = loop._selector.select
    loop.thread_deadlines = deadlines = {}

    def select(timeout):
        while timeout and deadlines:
            thread, deadline = next(iter(deadlines.items()))
            if thread.unfinished and (left := deadline - time.monotonic()) > 0:
                return wait_for_io(left)
            del deadlines[thread]
        return jump(timeout)

    loop._selector.select = select
    return loop


def count_calls_on_threads(monkeypatch):
    def run_and_count(thread, *arguments, **options):
        deadlines = getattr(thread._host.loop, "thread_deadlines", {})
        deadlines[thread] = time.monotonic() + PATIENCE
        run(thread, *arguments, **options)

    run = WorkerThread.run
    monkeypatch.setattr(WorkerThread, "run", run_and_count)
