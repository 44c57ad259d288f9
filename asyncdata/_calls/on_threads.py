"""The executor that calls a function on threads."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from time import perf_counter, thread_time
from typing import Any

from asyncdata._base import cpu_use, limits
from asyncdata._base.errors import logger
from asyncdata._calls.awaitables import discard
from asyncdata._calls.executor import WorkerEnded
from asyncdata._calls.job import Job
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.probes import LENGTH, Probe
from asyncdata._calls.profile import CHEAP_CALL
from asyncdata._calls.slices import Slicer
from asyncdata._elements.sizes import size_of
from asyncdata._runtime.host import SLICE
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import Outcome, WorkerThread, resolve

# A thread that holds the GIL keeps the loop waiting 5 ms for each turn, unless it sleeps briefly.
_REST_EVERY = 0.002
_STUCK = 2.0  # Seconds.
_QUICK = 50e-6  # Seconds. Being called back by a thread takes the loop longer than that.


class ThreadExecutor:
    def __init__(self, queue: JobQueue, slicer: Slicer) -> None:
        self.threads: set[WorkerThread] = set()  # Those that are running something.
        self._queue = queue
        self._function = queue.function
        self._slicer = slicer
        self._warned = self._is_blocking = False
        self._quick_calls = 0  # In a row, of those made for a task.
        self._stage = queue.function.stage
        self._only_thread: WorkerThread | None = None  # Sequential calls all get the same one.

    def start_worker(self, ended: WorkerEnded) -> None:
        if self._is_blocking or not self._is_over_soon():
            return self.run_worker(self._work, ended)
        # `ended` may start the next worker at once, and that one has to let the loop turn.
        self._is_blocking = True
        try:
            self.run_worker(self._work, ended, 2 * SLICE)
        finally:
            self._is_blocking = False

    def _is_over_soon(self) -> bool:
        """Whether a sequential stage's job is so short that the loop had better block for it.

        Such a function keeps the GIL, so the loop could do nothing else meanwhile.
        """
        queue, cost = self._queue, self._function.profile.cost
        if self._function.concurrent or queue.shared is not None or not 0 < cost < CHEAP_CALL:
            return False
        return cost * sum(len(job.inputs) for job in queue.waiting) < 2 * SLICE

    def _work(self) -> Job | None:
        queue, function, signal = self._queue, self._function, self._queue.signal
        probes, probe, now = function.profile.probes, None, perf_counter()
        holds_gil = cpu_use.has_gil() and not function.profile.releases_gil
        rest_at = now + _REST_EVERY if holds_gil else math.inf
        job = queue.next_job(first=True)
        while job is not None:
            if probe is None and now > probes.due:
                probe = self._probe(job.inputs[-1])
            groups = function.fetches_together or function.call_group is not None
            if job.pending is None and groups and len(job.inputs) == 1:
                self._slicer.run_with_next_jobs(job)
            elif job.pending is None:
                self._slicer.run(job, on_thread=True)
            if job.pending is not None:
                break
            leaving = signal.interrupted or function.where() != "thread"
            leaving = leaving or (job.unfinished and not queue.admit(job))
            signal.results_to_skip = 0 if job.failed else signal.results_to_skip - 1
            if leaving or not job.unfinished:
                queue.put_back(job)
                job = None if leaving else queue.next_job(first=False)
            if job is not None:
                if signal.urgent and signal.results_to_skip <= 0:
                    signal.publish()
                now = perf_counter()
                if probe is not None and now > probe.began + LENGTH:
                    probe.end()
                    probe = None
                if now > rest_at and function.profile.cost < _REST_EVERY:
                    time.sleep(1e-6)
                    rest_at = perf_counter() + _REST_EVERY
        if probe is not None:
            probe.end()
        return job

    def _probe(self, element: Any) -> Probe | None:
        """None until a call has returned: the first ones may be importing."""
        profile = self._function.profile
        if not profile.cost:
            return None
        profile.input_bytes = size_of(element)
        return profile.probes.begin()

    def run_worker(
        self, work: Callable[[], Job | None], ended: WorkerEnded, block: float = 0.0
    ) -> None:
        def returned(outcome: Outcome) -> None:
            if outcome.error is not None:  # An internal error: the user's stay in their jobs.
                raise outcome.error
            ended(outcome.value)

        self._run(work, returned, block)

    def _run(
        self, function: Callable[[], Any], then: Callable[[Outcome], None], block: float = 0.0
    ) -> None:
        thread = self._only_thread or WorkerThread.borrow(self._stage.host, self._stage.place)
        keeps_thread = not self._function.concurrent and self._stage.place.copies == 1
        if keeps_thread:
            self._only_thread = thread

        def returned(outcome: Outcome) -> None:
            self.threads.discard(thread)
            if not keeps_thread:
                thread.give_back()
            then(outcome)
            self._queue.idle.notify()

        self.threads.add(thread)
        thread.run(function, returned, block)

    async def attempt(self, element: Any) -> Outcome:
        return await self.call(partial(self._timed, element))

    def _timed(self, element: Any) -> Any:
        function = self._function
        probe = self._probe(element) if perf_counter() > function.profile.probes.due else None
        cpu = thread_time()
        start, quick_calls, self._quick_calls = perf_counter(), self._quick_calls, 0
        try:
            result = function.fn(element)
            self._quick_calls = quick_calls + 1 if perf_counter() - start < _QUICK else 0
            return result
        finally:
            function.meter.add_cpu(thread_time() - cpu)
            if probe is not None:
                probe.end()

    async def call(self, function: Callable[[], Any]) -> Outcome:
        host, timeout = self._stage.host, self._function.timeout
        # A thread whose call timed out is still running, and counts against the concurrency.
        while len(self.threads) >= min(self._queue.limit, limits.THREADS):
            waiter = self._queue.idle.wait()
            if not (await asyncio.wait([waiter], timeout=_STUCK + (timeout or 0)))[0]:
                self._warn_of_stuck_threads()
                await waiter
        future: asyncio.Future[Outcome] = host.loop.create_future()

        def returned(outcome: Outcome) -> None:
            if future.done():
                discard(outcome.value)
            resolve(future, outcome)

        # For a quick call, blocking the loop takes less of its time than being called back.
        self._run(function, returned, SLICE if self._quick_calls >= 3 else 0.0)
        if timeout is None or future.done():
            return await future
        return await host.stall_clock.limit(future, timeout)

    def _warn_of_stuck_threads(self) -> None:
        if self.threads and self._function.timeout is not None and not self._warned:
            self._warned, thread = True, next(iter(self.threads))
            logger.warning(
                "%s is stalled: all its threads are in calls that timed out, and cannot be "
                'interrupted. executor="process" can end such calls. One is at:\n%s',
                thread.thread.name,
                thread.stack_text(),
            )

    def close(self, pending: Pending) -> None:
        pending += [thread.idle() for thread in self.threads]
        if self._only_thread is not None:
            self._only_thread.give_back()
