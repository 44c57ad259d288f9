"""Starts workers for a stage's jobs, each on the executor that suits the function by then."""

from __future__ import annotations

from time import perf_counter

from asyncdata._base import limits
from asyncdata._calls.awaitables import discard
from asyncdata._calls.executor import Executor
from asyncdata._calls.function import Where
from asyncdata._calls.job import Job
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.on_loop import LoopExecutor
from asyncdata._calls.on_threads import ThreadExecutor
from asyncdata._calls.shared_workers import TURN, SharedWorkers, SharedWorkersByLoop
from asyncdata._calls.slices import Slicer
from asyncdata._runtime.task_pool import Pending


class Dispatcher:
    def __init__(self, queue: JobQueue, always_drains: bool) -> None:
        self._always_drains = always_drains
        self._queue = queue
        self._function = queue.function
        self._stage = queue.function.stage
        self._host = self._stage.host
        self._slicer = Slicer(queue)
        self._loop = LoopExecutor(queue, self._slicer, self._choose)
        self._threads = ThreadExecutor(queue, self._slicer)
        self._executors: dict[Where, Executor] = {"inline": self._loop, "thread": self._threads}
        self._held = 0  # Of the shared workers.
        if self._stage.place.copies > 1:
            by_loop = self._stage.place.slot(SharedWorkersByLoop)
            queue.shared = by_loop.setdefault(id(self._host), SharedWorkers())

    @property
    def waits_for_other_lanes(self) -> bool:
        shared = self._queue.shared
        return shared is not None and self._start_in_turn in shared.waiting

    def _start_in_turn(self) -> None:
        self.start_workers()
        self._queue.signal.notify()

    def _choose(self) -> Executor:
        where = self._stage.place.executor = self._function.where()
        if where not in self._executors:  # Its modules would slow down `import asyncdata`.
            from asyncdata._calls.processes.executor import ProcessExecutor

            self._executors[where] = ProcessExecutor(self._queue, self._threads)
        return self._executors[where]

    def run_now(self, job: Job) -> None:
        """Runs a sync function in the calling task, for one slice of time."""
        shared = self._queue.shared
        if not self._host.run.paused and not (shared and shared.busy):
            self._stage.place.executor = "inline"
            self._slicer.run(job, on_thread=False)

    def start_workers(self, *, starved: bool = False) -> None:
        """Starts as many as the limits allow, and at least one for a `starved` reader."""
        queue = self._queue
        if not queue.waiting or queue.closed:
            return
        self._host.pausables.add(self)
        if self._host.run.paused or not (queue.workers or queue.admit(queue.waiting[0])):
            return
        fitting = (queue.bytes_allowed - queue.bytes_made) / (self._stage.meter.element_bytes or 1)
        wanted = int(max(starved, min(queue.limit, fitting))) - queue.workers
        for _ in range(min(len(queue.waiting), wanted)):
            if queue.shared is not None:
                if queue.shared.busy >= queue.limit:
                    queue.shared.waiting[self._start_in_turn] = queue.signal
                    return
                queue.turn_ends = perf_counter() + TURN
            executor = self._choose()
            if executor is not self._loop and queue.workers >= limits.THREADS:
                return
            self._count_workers(1)
            executor = self._loop if self._function.calls_from_tasks else executor
            executor.start_worker(self._worker_ended)

    def _count_workers(self, change: int) -> None:
        self._queue.workers += change
        if not self._queue.closed:
            self._stage.meter.workers.change(change, self._host.clock())
        if self._queue.shared is not None:
            self._hold_shared(self._queue.workers)

    def _hold_shared(self, count: int) -> None:
        assert self._queue.shared is not None
        if self._queue.closed:  # A call on a thread goes on, and any other has been cancelled.
            running = len(self._threads.threads) * (not self._function.calls_from_tasks)
            count = min(self._held, running)
        change, self._held = count - self._held, count
        self._queue.shared.change(change, self._queue.limit)

    def _worker_ended(self, job: Job | None) -> None:
        if job is not None and not self._queue.closed:
            self._loop.start_worker(self._worker_ended, job)
        else:
            discard(job and job.pending)
            self._count_workers(-1)
            self.start_workers()
            self._queue.idle.notify()
        self._queue.signal.notify()

    def interrupt(self) -> None:
        self._queue.signal.interrupt()

    async def settle(self, drain: bool) -> None:
        drain = drain or self._always_drains
        while drain and not self._queue.closed and self._has_calls_in_progress():
            await self._queue.idle.wait()

    def _has_calls_in_progress(self) -> bool:
        # Where tasks wait for the threads, a thread that outlasts its task has timed out.
        on_threads = self._threads.threads and not self._function.calls_from_tasks
        return bool(self._loop.awaiting or self._loop.handed_over or on_threads)

    def resume(self) -> None:
        self._queue.signal.interrupt(self._queue.closed)
        self.start_workers()
        self._queue.signal.notify()

    def close(self, pending: Pending) -> None:
        self._stage.meter.workers.change(-self._queue.workers, self._host.clock())
        self._host.pausables.discard(self)
        self._queue.close()
        if self._queue.shared is not None:
            self._queue.shared.waiting.pop(self._start_in_turn, None)
            self._hold_shared(0)
        for executor in self._executors.values():
            executor.close(pending)
