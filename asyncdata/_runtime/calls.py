"""A stage's queue of jobs: where its function runs, and how many workers it gets."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncdata._runtime import limits, machine
from asyncdata._runtime.attempts import discard, needs_loop
from asyncdata._runtime.batch_arrays import BatchArrays
from asyncdata._runtime.call_spec import CallSpec, PureFunction, is_async
from asyncdata._runtime.crew import Pending, Work
from asyncdata._runtime.host import SLICE
from asyncdata._runtime.job import Job
from asyncdata._runtime.place import Setting
from asyncdata._runtime.processes.pool import ProcessPool
from asyncdata._runtime.reuse import ReuseWatch
from asyncdata._runtime.signal import Doorbell, Signal
from asyncdata._runtime.sizes import size_of, size_runs
from asyncdata._runtime.slices import SMALL_RESULT, Slicer
from asyncdata._runtime.threads import Outcome, WorkerThread
from asyncdata._runtime.workers import work_on_loop, work_on_thread

if TYPE_CHECKING:
    from asyncdata._runtime.processes.function import ProcessFunction
    from asyncdata._runtime.stage import Stage

_RUN_SECONDS = 0.04  # Makes the trip to a process about 2% of its work.
_RUN_BYTES = 1 << 22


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
        self.warned = False  # That its threads are stuck.
        self.concurrent = concurrency is not None
        self.wants_truth = False
        self.arrays: BatchArrays | None = None
        self.reuse: ReuseWatch | None = None
        # The library's parsers gain from taking many inputs at once.
        self.slice = 3 * SLICE if isinstance(spec.fn, PureFunction) else SLICE
        self.bytes_made = 0
        self.bytes_allowed = float("inf")
        self.stage = stage
        self._run = stage.ctx.run
        self._concurrency = concurrency
        self._works: set[Work] = set()
        self.in_hand: set[Job] = set()  # Jobs on their way from a thread to a task.
        self.awaiting = self.awaited = 0
        self.slicer = Slicer()
        self._own_thread: WorkerThread | None = None
        self._movable = spec.executor == "auto" and spec.pure and spec.timeout is None
        self._remote: ProcessFunction | None = None
        self._by_choice = spec.executor == "process" and not is_async(spec.fn)
        self.timeout = None if self._by_choice else spec.timeout  # A process's own thread times it.
        self.placement.movable = self._movable and spec.resource is None and concurrency is not None
        if is_async(spec.fn):
            self.placement.awaits = True
        elif self.concurrent:
            machine.widen_the_heap()

    @property
    def in_processes(self) -> bool:
        placement = self.placement
        moved = placement.gil_bound and placement.movable and not placement.stays
        return self._by_choice or (moved and self._movable and not self.runs_on_loop())

    def remote(self) -> ProcessFunction:
        if self._remote is None:
            from asyncdata._runtime.processes.function import ProcessFunction

            self._remote = ProcessFunction(
                self, self.fn, ProcessPool.of(self.host, self.stage.place)
            )
        return self._remote

    @property
    def most_workers(self) -> int:
        return self.limit * max(1, len(self.stage.place.holders))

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
        # A call that began on a thread may fail after the others have moved, and been timed.
        first = self.placement.awaits or not self.placement.cost
        if self.spec.executor == "auto" and first and needs_loop(error):
            self.placement.wanted_loop = self.placement.awaits = True
            return True
        return False

    def run_now(self, job: Job) -> None:
        """Runs an inline function in the calling task, for what is left of its time slice."""
        if not self._run.paused:
            self.stage.place.executor = "inline"
            self.slicer.run(self, job, on_thread=False)

    def staff(self, *, starved: bool = False) -> None:
        """Starts workers for the jobs in `todo`, as far as the limits allow."""
        if not self.todo or self.closed:
            return
        self.host.pausables.add(self)
        if self._run.paused:
            return
        fitting = (self.bytes_allowed - self.bytes_made) / (self.meter.element_bytes or 1)
        wanted = int(max(starved, min(self.limit, fitting))) - self.workers
        if not self.workers and self.too_far_ahead(self.todo[0]):
            return
        for _ in range(min(len(self.todo), wanted)):
            if not (on_loop := self.runs_on_loop()) and self.workers >= limits.THREADS:
                return
            self._count_workers(1)
            self.stage.place.executor = "inline" if on_loop else "thread"
            if self.in_processes:
                from asyncdata._runtime.processes.driver import work_in_process

                self.stage.place.executor = "process"
                self.run_on_thread(
                    partial(work_in_process, self, self.remote()), self._thread_returned
                )
            elif on_loop or self.timeout is not None:
                self._start_task(None)
            else:
                self.run_on_thread(partial(work_on_thread, self), self._thread_returned)

    def _count_workers(self, change: int) -> None:
        self.workers += change
        if not self.closed:
            self.meter.workers.change(change, self.host.clock())

    def run_on_thread(self, function: Callable[[], Any], then: Callable[[Outcome], None]) -> None:
        thread = self._own_thread or WorkerThread.borrow(self.host, self.stage.place)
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
        return self._concurrency is None and any(map(self.too_far_ahead, self.todo.copy()))

    def calls_allowed(self, job: Job) -> int:
        """The calls that a job may make before its results so far have to be taken."""
        size = self.meter.element_bytes
        if size <= SMALL_RESULT or len(job.inputs) == 1:
            return len(job.inputs)
        fitting = max(1, self._run.byte_limit(self.stage.place) // size)
        return fitting - (len(job.results) - job.taken)

    def too_far_ahead(self, job: Job) -> bool:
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
            self.fail(job, error)
        if len(job.inputs) > 1:
            self.meter.element_bytes = size_of(result)

    def failed(self, job: Job, error: BaseException) -> None:
        if self.spec.retry is not None and isinstance(error, self.spec.retry.on):
            job.unsettled = error
        else:
            self.fail(job, error)

    def fail(self, job: Job, error: BaseException) -> None:
        job.failed = True
        job.results.append(self.stage.fail(error, job.position + len(job.results)))

    def _thread_returned(self, outcome: Outcome) -> None:
        job = outcome.value
        if outcome.error is not None:
            raise outcome.error
        if job is not None and not self.closed:
            self.in_hand.add(job)
            self._start_task(job)
            self.bell.notify()
            return
        if job is not None:
            discard(job.unsettled)
        self._retire()

    def _start_task(self, job: Job | None) -> None:
        async def serve() -> None:
            await work_on_loop(self, job)
            self._works.discard(work)
            self._retire()

        work = self.host.crew.start(serve)
        self._works.add(work)

    def _retire(self) -> None:
        self._count_workers(-1)
        self.staff()
        self.bell.notify()
        self.retired.notify()

    def interrupt(self) -> None:
        self.bell.interrupt()

    async def settle(self, drain: bool) -> None:
        while drain and not self.closed and (self.awaiting or self.in_hand or self._on_threads()):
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
        for job in (*self.todo, *self.in_hand):
            discard(job.unsettled)
        self.todo.clear()
        self.retired.notify()
        for work in self._works:
            work.cancel(pending)
        pending += [thread.idle() for thread in self.threads]
        if self._own_thread is not None:
            self._own_thread.give_back()
