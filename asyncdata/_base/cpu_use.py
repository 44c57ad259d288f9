"""What the interpreter and the system say about who gets the cores. Mostly known only on Linux."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress

_SLEEP_SECONDS, _SAMPLES, _MOST_SECONDS = 0.001, 20, 0.1  # For `gil_held`.
FREE_THREADED = "t" in getattr(sys, "abiflags", "")
_SCHEDULER = "/proc/thread-self/schedstat"
_CORES = "/proc/stat"


def has_gil() -> bool:
    """On a free-threaded build, importing an extension can switch the GIL on at any time."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def gil_held() -> float:
    """Estimates the share of the time for which other threads hold the GIL. It takes up to 0.1 s.

    It counts voluntary context switches during short sleeps. A thread that wakes and finds the GIL
    taken makes a second one. Waiting for a core or for the next CPU quota makes none.
    """
    if sys.platform != "linux":
        return 1.0
    import resource

    sleeps: list[int] = []
    end = time.perf_counter() + _MOST_SECONDS
    while len(sleeps) < _SAMPLES and (not sleeps or time.perf_counter() < end):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        time.sleep(_SLEEP_SECONDS)
        sleeps.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before)
    counted = [count > 1 for count in sleeps if count]  # A sleep may end with no switch.
    return sum(counted) / len(counted) if counted else 1.0


def _read(path: str) -> bytes:
    """In as few system calls as can be, since each may be followed by a wait for the GIL."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, 1 << 16)
        finally:
            os.close(file)
    except OSError:
        return b""


def core_wait() -> float:
    """The seconds for which this thread has been ready to run while others had the cores."""
    fields = _read(_SCHEDULER).split()
    return int(fields[1]) / 1e9 if len(fields) > 1 else 0.0


def python_threads_cpu() -> dict[threading.Thread, float]:
    """CPU seconds by thread. It lacks the threads that native libraries start."""
    found = {}
    for thread in threading.enumerate() if sys.platform == "linux" else ():
        if thread.native_id is not None:
            # The kernel's number for a thread's clock. `pthread_getcpuclockid` gives the same, but
            # can crash if the thread has just ended.
            with suppress(OSError):
                found[thread] = time.clock_gettime(~thread.native_id << 3 | 6)
    return found


def idle_ticks() -> tuple[float, float]:
    """Of the cores that this process may use: the idle time of all, and the whole time of one."""
    if not hasattr(os, "sched_getaffinity"):
        return 0.0, 0.0
    ours = {b"cpu%d" % number for number in os.sched_getaffinity(0)}
    lines = (line.split() for line in _read(_CORES).splitlines() if line.startswith(b"cpu"))
    rows = [list(map(int, fields[1:9])) for fields in lines if fields[0] in ours]
    idle = sum(sum(row[3:5]) for row in rows)  # A core that waits for a disk is free too.
    return idle, sum(map(sum, rows)) / max(len(rows), 1)
