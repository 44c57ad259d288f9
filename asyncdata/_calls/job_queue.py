"""The jobs that wait for a worker, and the limits on starting their calls."""

from __future__ import annotations

import math
from collections import deque
from contextlib import suppress
from time import perf_counter

from asyncdata._base.cpu_use import FREE_THREADED
from asyncdata._calls.awaitables import discard
from asyncdata._calls.function import Function
from asyncdata._calls.job import Job
from asyncdata._calls.shared_workers import SharedWorkers
from asyncdata._elements.sizes import SMALL, size_runs
from asyncdata._runtime.place import Setting
from asyncdata._runtime.signal import Signal, ThreadSignal


class JobQueue:
    """Workers on any thread use it. Each takes jobs until none is left, to save hand-offs."""

    def __init__(self, function: Function, concurrency: Setting | None) -> None:
        self.function = function
        self.waiting: deque[Job] = deque()
        self.finished: deque[Job] | None = None  # Jobs as they finish, for an unordered stage.
        self.signal = ThreadSignal(function.stage.host)  # Tells the stage of new results.
        self.idle = Signal(function.stage.host)  # Tells that a worker or a thread has finished.
        self.workers = 0
        self.shared: SharedWorkers | None = None
        self.turn_ends = 0.0  # From then on, its workers give way to other lanes that wait.
        self.closed = False
        self.bytes_made = 0
        self.bytes_allowed = float("inf")
        self._concurrency = concurrency
        self._meter = function.meter
        self._run = function.stage.ctx.run

    @property
    def limit(self) -> int:
        """The most workers that there may be."""
        if self._concurrency is None:
            return 1
        function = self.function
        moved = function.profile.gil_bound and not function.asks_for_processes
        # The tuner keeps to the budget by itself, but the user's number was meant for threads.
        if moved and not self._concurrency.tunable and function.where() == "process":
            return min(self._concurrency.value, math.ceil(self._run.cpu_budget))
        return self._concurrency.value

    @property
    def is_tuned(self) -> bool:
        return self._concurrency is not None and self._concurrency.tunable

    def admit(self, job: Job, retry: bool = False) -> int:
        """How many of the job's calls may start now. Every attempt, on any executor, asks here first.

        It is 0 after the close, and while the job's results that nobody has taken fill the budget.
        """
        if self.closed:
            return 0
        count, size = len(job.inputs), self._meter.element_bytes
        if count == 1 or retry or size <= SMALL:
            return count
        fitting = max(1, self._run.read_limit(self.function.stage.place) // size)
        return max(0, fitting - (len(job.results) - job.taken))

    def next_job(self, first: bool, in_hand: int = 1) -> Job | None:
        """None tells the worker to end. The only worker always gets its `first` job."""
        if self.signal.interrupted or self.workers > self.limit:
            return None
        if self.shared and self.shared.waiting and not first and perf_counter() > self.turn_ends:
            return None
        coming = self.workers * in_hand * self._meter.element_bytes
        if (not first or self.workers > 1) and self.bytes_made + coming > self.bytes_allowed:
            return None
        try:
            return self.waiting.popleft()
        except IndexError:
            return None

    def put_back(self, job: Job) -> None:
        if job.unfinished:
            self.waiting.appendleft(job)
        else:
            self.finish(job)

    def finish(self, job: Job) -> None:
        """Measures the job's results, which lets a concurrent stage take them."""
        if self._concurrency is not None:
            nbytes = 0
            for count, size in size_runs(job.results):
                nbytes += count * size
                self._meter.element_bytes = size
            made = len(job.results)
            if FREE_THREADED:
                with self._meter.lock:
                    self.bytes_made += nbytes
                    self._meter.made += made
            else:
                self.bytes_made += nbytes
                self._meter.made += made
            job.nbytes = nbytes
            if self.finished is not None:
                self.finished.append(job)

    def close(self) -> None:
        self.closed = True
        self.signal.interrupt()
        with suppress(IndexError):
            while True:  # Threads may still be taking jobs, or putting them back.
                discard(self.waiting.popleft().pending)
        self.idle.notify()
