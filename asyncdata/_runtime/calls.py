"""The executors: workers that take jobs from a queue and call a user function on them."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from time import perf_counter
from typing import TYPE_CHECKING, Any

from asyncdata._runtime.attempts import attempt_all, discard, is_awaitable, needs_loop
from asyncdata._runtime.call_loop import NOTHING, call_warily
from asyncdata._runtime.call_spec import CallSpec, PureFunction, is_async
from asyncdata._runtime.crew import Pending, Work, being_cancelled, spoiled
from asyncdata._runtime.host import SLICE
from asyncdata._runtime.job import Job, part
from asyncdata._runtime.place import Setting
from asyncdata._runtime.placement import CHEAP_CALL, CHEAP_LONE_CALL
from asyncdata._runtime.signal import Doorbell, Signal
from asyncdata._runtime.sizes import quick_sizer, size_of, size_runs
from asyncdata._runtime.threads import Outcome, WorkerThread

if TYPE_CHECKING:
    from asyncdata._runtime.stage import Stage

# A thread that holds the GIL keeps the loop waiting 5 ms for each turn, unless it steps aside.
_REST_EVERY = 0.002
_SMALL_RESULT = 1024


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
        self.wants_truth = False
        # The library's parsers gain from taking many inputs at once.
        self.slice = 3 * SLICE if isinstance(spec.fn, PureFunction) else SLICE
        self.bytes_made = 0
        self.bytes_allowed = float("inf")
        self._stage = stage
        self._run = stage.ctx.run
        self._concurrency = concurrency
        self._works: set[Work] = set()
        self._in_hand: set[Job] = set()  # Jobs on their way from a thread to a task.
        self._awaiting = 0
        self._plain_type: type | None = None
        self._quick_size: Callable[[Any], int] | None = None
        self._own_thread: WorkerThread | None = None
        self._movable = spec.executor == "auto" and spec.pure and spec.timeout is None
        if is_async(spec.fn):
            self.placement.awaits = True

    @property
    def limit(self) -> int:
        return 1 if self._concurrency is None else self._concurrency.value

    def runs_on_loop(self) -> bool:
        placement = self.placement
        return (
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
            self._run_slice(job, on_thread=False)

    def staff(self, *, starved: bool = False) -> None:
        """Starts workers for the jobs in `todo`, as far as the limits allow."""
        if not self.todo or self.closed:
            return
        self.host.pausables.add(self)
        if self._run.paused:
            return
        if self._over_budget() and (self.workers or not starved):
            return
        if not self.workers and self._too_far_ahead(self.todo[0]):
            return
        for _ in range(min(len(self.todo), self.limit - self.workers)):
            self.workers += 1
            on_loop = self.runs_on_loop()
            self._stage.place.executor = "inline" if on_loop else "thread"
            if on_loop or self.spec.timeout is not None:
                self._start_task(None)
            else:
                self.run_on_thread(self._work_on_thread, self._thread_returned)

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

    def _over_budget(self) -> bool:
        return self.bytes_made + self.workers * self.meter.element_bytes > self.bytes_allowed

    def _calls_allowed(self, job: Job) -> int:
        """The calls that a job may make before its results so far have to be taken."""
        size = self.meter.element_bytes
        if size <= _SMALL_RESULT or len(job.inputs) == 1:
            return len(job.inputs)
        fitting = max(1, self._run.byte_limit(self._stage.place) // size)
        return fitting - (len(job.results) - job.taken)

    def _too_far_ahead(self, job: Job) -> bool:
        return self._calls_allowed(job) <= 0

    def _next_job(self, first: bool) -> Job | None:
        if self.bell.interrupted or self.workers > self.limit:
            return None
        if not first and self._over_budget():
            return None
        try:
            return self.todo.popleft()
        except IndexError:
            return None

    def _put_down(self, job: Job) -> None:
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
            job.nbytes = nbytes
            if self.finished is not None:
                self.finished.append(job)

    def _call_each(self, job: Job, inputs: Iterator[Any], bell: Doorbell | None) -> Any:
        arguments = (self.fn, inputs, job.results, self._plain_type, bell)
        if self._quick_size is None:
            return self.placement.call_each(*arguments)
        largest = 2 * max(self.meter.element_bytes, _SMALL_RESULT)
        return call_warily(*arguments, perf_counter() + 2 * self.slice, self._quick_size, largest)

    def _run_slice(self, job: Job, on_thread: bool) -> None:
        results, bell = job.results, self.bell if on_thread else None
        done = len(results)
        count = max(1, min(self.placement.calls_in(self.slice), self._calls_allowed(job)))
        due, start = part(job.inputs, done, count), perf_counter()
        if len(due) > 1 and isinstance(self.fn, PureFunction):
            with suppress(Exception):
                results += self.fn._call_many(due) or ()
        inputs = iter(due if len(results) == done else ())
        try:
            while (odd := self._call_each(job, inputs, bell)) is not NOTHING:
                if is_awaitable(odd):
                    self.placement.awaits = True
                    job.unsettled = odd
                    break
                if self.wants_truth and not isinstance(odd, int):
                    odd = bool(odd)  # Here, since it can fail, as for an array.
                self._plain_type, self._quick_size = type(odd), quick_sizer(odd)
                results.append(odd)
                if self._quick_size is not None or (bell is not None and bell.urgent):
                    break
        except BaseException as error:
            if on_thread and self.moved_by(error):
                return
            if self.spec.retry is not None and isinstance(error, self.spec.retry.on):
                job.unsettled = error
            else:
                self._fail(job, error)
        if calls := len(results) - done:
            seconds = perf_counter() - start
            cheap_below = CHEAP_LONE_CALL if self._concurrency is None else CHEAP_CALL
            self.placement.record(calls, seconds, cheap_below)
            self.meter.time(calls, seconds)
            if self._quick_size is not None and self._concurrency is None:
                self.meter.element_bytes = size_of(results[-1])

    def _fail(self, job: Job, error: BaseException) -> None:
        job.failed = True
        job.results.append(self._stage.fail(error, job.position + len(job.results)))

    def _work_on_thread(self) -> Job | None:
        """Returns the job in hand if a task has to take it over."""
        rest_at = perf_counter() + _REST_EVERY
        job = self._next_job(first=True)
        while job is not None:
            if job.unsettled is None:
                self._run_slice(job, on_thread=True)
            if job.unsettled is not None:
                return job
            leaving = self.bell.interrupted or self.runs_on_loop()
            leaving = leaving or (job.unfinished and self._too_far_ahead(job))
            if leaving or not job.unfinished:
                self._put_down(job)
                job = None if leaving else self._next_job(first=False)
            if job is not None:
                if self.bell.urgent:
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
        self.workers -= 1
        self.staff()
        self.bell.notify()
        self.retired.notify()

    async def _work_on_loop(self, job: Job | None) -> None:
        host, placement, spec = self.host, self.placement, self.spec
        guarded = spec.timeout is not None or spec.retry is not None
        first, task, context = True, asyncio.current_task(), copy_context()
        while not self.closed:  # The function may have swallowed its cancellation.
            # Before taking a job, so that calls start in order.
            if perf_counter() > host.deadline and (job is None or job.unsettled is None):
                await host.breathe()
            if job is None and (job := self._next_job(first)) is None:
                return
            first = False
            if job.unsettled is not None or placement.awaits or spec.timeout is not None:
                await self._call_one(job, guarded)
            elif self.runs_on_loop():
                self._run_slice(job, on_thread=False)
            else:
                self._put_down(job)
                return
            if not job.unfinished:
                self.account_for(job)
                job = None
            self.bell.notify()
            if spoiled(task, context) or (job is not None and self._too_far_ahead(job)):
                if job is not None:
                    self._put_down(job)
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
                    result = await result
            except BaseException as raised:
                if being_cancelled(raised):
                    raise
                error = raised
        seconds = self.host.clock() - start
        self.placement.record(1, seconds)
        self.meter.time(1, seconds)
        if error is None and self.wants_truth:
            try:
                result = bool(result)
            except Exception as raised:
                error = raised
        if error is None:
            job.results.append(result)
            if len(job.inputs) > 1:
                self.meter.element_bytes = size_of(result)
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
        return bool(self.threads) and self.spec.timeout is None

    def resume(self) -> None:
        self.bell.interrupt(self.closed)
        self.staff()
        self.bell.notify()

    def close(self, pending: Pending) -> None:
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
