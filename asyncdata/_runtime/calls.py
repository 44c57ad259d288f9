"""The executors: workers that take jobs from a queue and call a user function on them."""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from asyncdata._runtime.attempts import attempt_all, discard, is_awaitable, metered, needs_loop
from asyncdata._runtime.batch_arrays import BatchArrays
from asyncdata._runtime.call_spec import CallSpec, PureFunction, is_async
from asyncdata._runtime.crew import Pending, Work, being_cancelled, spoiled
from asyncdata._runtime.host import SLICE
from asyncdata._runtime.job import Job
from asyncdata._runtime.place import Setting
from asyncdata._runtime.processes.pool import ProcessPool
from asyncdata._runtime.signal import Doorbell, Signal
from asyncdata._runtime.sizes import size_of, size_runs
from asyncdata._runtime.slices import SMALL_RESULT, Slicer
from asyncdata._runtime.threads import Outcome, WorkerThread

if TYPE_CHECKING:
    from asyncdata._runtime.processes.function import ProcessFunction
    from asyncdata._runtime.stage import Stage

# A thread that holds the GIL keeps the loop waiting 5 ms for each turn, unless it steps aside.
_REST_EVERY = 0.002
_RUN_SECONDS = 0.02  # Makes the trip to a process about 1% of its work.
_RUN_BYTES = 1 << 22
_CPU_SAMPLE = 32


class Calls:
    """Calls one stage's function on threads or on the loop, `limit` calls at a time.

    A worker, thread or task, takes jobs until none is left, so a full queue costs no hand-offs.
    """

    def __init__(self, stage: Stage[Any], spec: CallSpec, concurrency: Setting | None) -> None:
        self.spec = spec
        self.fn = spec.fn
        self.host = stage.host
        self.meter = stage.meter
        self.placement = stage.place.placement
        self.bell = Doorbell(self.host)
        self.retired = Signal(self.host)
        self.todo: deque[Job] = deque()
        self.finished: deque[Job] | None = None  # Given by a stage that wants first-ready order.
        self.threads: set[WorkerThread] = set()
        self.workers = 0
        self.closed = False
        self.concurrent = concurrency is not None
        self.wants_truth = False
        self.arrays: BatchArrays | None = None
        # The library's parsers gain from taking many inputs at once.
        self.slice = 3 * SLICE if isinstance(spec.fn, PureFunction) else SLICE
        self.bytes_made = 0
        self.bytes_allowed = float("inf")
        self._stage = stage
        self._run = stage.ctx.run
        self._concurrency = concurrency
        self._works: set[Work] = set()
        self._in_hand: set[Job] = set()  # Jobs on their way from a thread to a task.
        self._awaiting = self._awaited = 0
        self._slicer = Slicer()
        self._own_thread: WorkerThread | None = None
        self._movable = spec.executor == "auto" and spec.pure and spec.timeout is None
        self._remote: ProcessFunction | None = None
        self._by_choice = spec.executor == "process" and not is_async(spec.fn)
        self.timeout = None if self._by_choice else spec.timeout  # A process's own thread times it.
        self.placement.movable = self._movable and spec.resource is None and concurrency is not None
        if is_async(spec.fn):
            self.placement.awaits = True

    @property
    def in_processes(self) -> bool:
        placement = self.placement
        moved = placement.gil_bound and placement.movable and not placement.stays
        return self._by_choice or (moved and self._movable and not self.runs_on_loop())

    def remote(self) -> ProcessFunction:
        if self._remote is None:
            from asyncdata._runtime.processes.function import ProcessFunction

            self._remote = ProcessFunction(
                self, self.fn, ProcessPool.of(self.host, self._stage.place)
            )
        return self._remote

    @property
    def most_workers(self) -> int:
        return self.limit * max(1, len(self._stage.place.holders))

    def run_length(self) -> int:
        """The calls to send to a process at once."""
        fitting = _RUN_BYTES // max(self.meter.element_bytes, 1)
        return max(1, min(self.placement.calls_in(_RUN_SECONDS), fitting, self._run.max_read_ahead))

    @property
    def limit(self) -> int:
        if self._concurrency is None:
            return 1
        if self.placement.gil_bound and not self._by_choice and self.in_processes:
            return min(self._concurrency.value, math.ceil(self._run.cpu_budget))  # Moved unasked.
        return self._concurrency.value

    def runs_on_loop(self) -> bool:
        placement = self.placement
        return not self._by_choice and (
            placement.awaits
            or self.spec.executor == "inline"
            or (self._movable and placement.cheap)
        )

    def runs_inline(self) -> bool:
        return self.runs_on_loop() and not self.placement.awaits

    def moved_by(self, error: BaseException) -> bool:
        """Moves a function to the loop if its first calls fail for want of one."""
        if self.spec.executor == "auto" and not self.placement.cost and needs_loop(error):
            self.placement.awaits = True
            return True
        return False

    def run_now(self, job: Job) -> None:
        """Runs an inline function in the calling task, for what is left of its time slice."""
        if not self._run.paused:
            self._stage.place.executor = "inline"
            self._slicer.run(self, job, on_thread=False)

    def staff(self, *, starved: bool = False) -> None:
        """Starts workers for the jobs in `todo`, as far as the limits allow."""
        if not self.todo or self.closed:
            return
        self.host.pausables.add(self)
        if self._run.paused:
            return
        fitting = (self.bytes_allowed - self.bytes_made) / (self.meter.element_bytes or 1)
        wanted = int(max(starved, min(self.limit, fitting))) - self.workers
        if not self.workers and self._too_far_ahead(self.todo[0]):
            return
        for _ in range(min(len(self.todo), wanted)):
            self._count_workers(1)
            on_loop = self.runs_on_loop()
            self._stage.place.executor = "inline" if on_loop else "thread"
            if self.in_processes:
                from asyncdata._runtime.processes.driver import work_in_process

                self._stage.place.executor = "process"
                self.run_on_thread(
                    partial(work_in_process, self, self.remote()), self._thread_returned
                )
            elif on_loop or self.timeout is not None:
                self._start_task(None)
            else:
                self.run_on_thread(self._work_on_thread, self._thread_returned)

    def _count_workers(self, change: int) -> None:
        self.workers += change
        if not self.closed:
            self.meter.workers.change(change, self.host.clock())

    def run_on_thread(self, function: Callable[[], Any], then: Callable[[Outcome], None]) -> None:
        thread = self._own_thread or WorkerThread.borrow(self.host, self._stage.place)
        if self._concurrency is None:
            self._own_thread = thread

        def returned(outcome: Outcome) -> None:
            self.threads.discard(thread)
            if self._concurrency is not None:
                thread.give_back()
            then(outcome)
            self.retired.notify()

        thread.run(function, returned)
        self.threads.add(thread)

    def _over_budget(self, in_hand: int = 1) -> bool:
        coming = self.workers * in_hand * self.meter.element_bytes
        return self.bytes_made + coming > self.bytes_allowed

    def must_pause(self) -> bool:
        return self._concurrency is None and any(map(self._too_far_ahead, self.todo.copy()))

    def calls_allowed(self, job: Job) -> int:
        """The calls that a job may make before its results so far have to be taken."""
        size = self.meter.element_bytes
        if size <= SMALL_RESULT or len(job.inputs) == 1:
            return len(job.inputs)
        fitting = max(1, self._run.byte_limit(self._stage.place) // size)
        return fitting - (len(job.results) - job.taken)

    def _too_far_ahead(self, job: Job) -> bool:
        return self.calls_allowed(job) <= 0

    def next_job(self, first: bool, in_hand: int = 1) -> Job | None:
        if self.bell.interrupted or self.workers > self.limit:
            return None
        if (not first or self.workers > 1) and self._over_budget(in_hand):
            return None
        try:
            return self.todo.popleft()
        except IndexError:
            return None

    def put_down(self, job: Job) -> None:
        if job.unfinished:
            self.todo.appendleft(job)
        else:
            self.account_for(job)

    def account_for(self, job: Job) -> None:
        """Books a finished job of a concurrent stage."""
        if self._concurrency is not None:
            nbytes = 0
            for count, size in size_runs(job.results):
                nbytes += count * size
                self.meter.element_bytes = size
            self.bytes_made += nbytes
            self.meter.made += len(job.results)
            job.nbytes = nbytes
            if self.finished is not None:
                self.finished.append(job)

    def succeeded(self, job: Job, result: Any) -> None:
        try:
            job.results.append(bool(result) if self.wants_truth else result)
        except Exception as error:
            self._fail(job, error)
        if len(job.inputs) > 1:
            self.meter.element_bytes = size_of(result)

    def failed(self, job: Job, error: BaseException) -> None:
        if self.spec.retry is not None and isinstance(error, self.spec.retry.on):
            job.unsettled = error
        else:
            self._fail(job, error)

    def _fail(self, job: Job, error: BaseException) -> None:
        job.failed = True
        job.results.append(self._stage.fail(error, job.position + len(job.results)))

    def _work_on_thread(self) -> Job | None:
        """Returns the job in hand if a task has to take it over."""
        rest_at = perf_counter() + _REST_EVERY
        job = self.next_job(first=True)
        while job is not None:
            if job.unsettled is None:
                self._slicer.run(self, job, on_thread=True)
            if job.unsettled is not None:
                return job
            leaving = self.bell.interrupted or self.runs_on_loop() or self.in_processes
            leaving = leaving or (job.unfinished and self._too_far_ahead(job))
            self.bell.patience = 0 if job.failed else self.bell.patience - 1
            if leaving or not job.unfinished:
                self.put_down(job)
                job = None if leaving else self.next_job(first=False)
            if job is not None:
                if self.bell.urgent and self.bell.patience <= 0:
                    self.bell.ring()
                if self.placement.cost < _REST_EVERY and perf_counter() > rest_at:
                    time.sleep(1e-6)
                    rest_at = perf_counter() + _REST_EVERY
        return None

    def _thread_returned(self, outcome: Outcome) -> None:
        job = outcome.value
        if outcome.error is not None:
            raise outcome.error
        if job is not None and not self.closed:
            self._in_hand.add(job)
            self._start_task(job)
            self.bell.notify()
            return
        if job is not None:
            discard(job.unsettled)
        self._retire()

    def _start_task(self, job: Job | None) -> None:
        async def serve() -> None:
            await self._work_on_loop(job)
            self._works.discard(work)
            self._retire()

        work = self.host.crew.start(serve)
        self._works.add(work)

    def _retire(self) -> None:
        self._count_workers(-1)
        self.staff()
        self.bell.notify()
        self.retired.notify()

    async def _work_on_loop(self, job: Job | None) -> None:
        host, placement, spec = self.host, self.placement, self.spec
        guarded = self.timeout is not None or spec.retry is not None
        first, task, context = True, asyncio.current_task(), copy_context()
        while not self.closed:  # The function may have swallowed its cancellation.
            # Before taking a job, so that calls start in order.
            if perf_counter() > host.deadline and (job is None or job.unsettled is None):
                await host.breathe()
            if job is None and (job := self.next_job(first)) is None:
                return
            first = False
            if job.unsettled is not None or placement.awaits or self.timeout is not None:
                await self._call_one(job, guarded)
            elif self.runs_on_loop():
                self._slicer.run(self, job, on_thread=False)
            else:
                self.put_down(job)
                return
            if not job.unfinished:
                self.account_for(job)
                job = None
            self.bell.notify()
            if spoiled(task, context) or (job is not None and self._too_far_ahead(job)):
                if job is not None:
                    self.put_down(job)
                return

    async def _call_one(self, job: Job, guarded: bool) -> None:
        element, result = job.inputs[len(job.results)], job.unsettled
        job.unsettled = error = None
        self._in_hand.discard(job)
        self._awaiting += 1
        start = self.host.clock()
        if guarded:
            outcome = await attempt_all(self, element, result)
            result, error = outcome.value, outcome.error
        else:
            try:
                if result is None:
                    result = self.fn(element)
                if is_awaitable(result):
                    self._awaited += 1
                    sampled = not self._awaited % _CPU_SAMPLE
                    result = await (metered(result, self.meter, _CPU_SAMPLE) if sampled else result)
            except BaseException as raised:
                if being_cancelled(raised):
                    raise
                error = raised
        seconds = self.host.clock() - start
        self.placement.record(1, seconds)
        self.meter.time(1, seconds)
        if error is None:
            self.succeeded(job, result)
        elif self.closed:  # It was raised as the call cleaned up after its cancellation.
            self._run.cleanup_errors.append(error)
        else:
            self._fail(job, error)
        self._awaiting -= 1
        if self.bell.interrupted:
            self.retired.notify()

    def interrupt(self) -> None:
        self.bell.interrupt()

    async def settle(self, drain: bool) -> None:
        while drain and not self.closed and (self._awaiting or self._in_hand or self._on_threads()):
            await self.retired.wait()

    def _on_threads(self) -> bool:
        # With a timeout, tasks wait for the threads; one that is out after that has timed out.
        return bool(self.threads) and self.timeout is None

    def resume(self) -> None:
        self.bell.interrupt(self.closed)
        self.staff()
        self.bell.notify()

    def close(self, pending: Pending) -> None:
        self.meter.workers.change(-self.workers, self.host.clock())
        self.closed = True
        self.bell.interrupt()
        self.host.pausables.discard(self)
        for job in (*self.todo, *self._in_hand):
            discard(job.unsettled)
        self.todo.clear()
        self.retired.notify()
        for work in self._works:
            work.cancel(pending)
        pending += [thread.idle() for thread in self.threads]
        if self._own_thread is not None:
            self._own_thread.give_back()
