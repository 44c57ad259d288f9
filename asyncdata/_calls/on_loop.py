"""The executor that calls a function in tasks. They also apply `timeout`, `retry` and `limit`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from asyncdata._calls.awaitables import check_first_result_on_loop, discard, is_awaitable, metered
from asyncdata._calls.executor import Executor, WorkerEnded
from asyncdata._calls.http_errors import retry_after
from asyncdata._calls.job import Job
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.retrying import may_retry, wait_before_retry
from asyncdata._calls.slices import Slicer
from asyncdata._runtime.task_pool import Pending, TaskHandle, being_cancelled, was_altered
from asyncdata._runtime.threads import Outcome

if TYPE_CHECKING:
    from asyncdata._calls.rates.stage_limit import StageLimit

T = TypeVar("T")
_CPU_SAMPLE = 32  # The CPU time of one awaited call in so many is measured.


class LoopExecutor:
    def __init__(self, queue: JobQueue, slicer: Slicer, choose: Callable[[], Executor]) -> None:
        self.awaiting = 0  # Calls in progress, less those that are between attempts.
        self.handed_over: set[Job] = set()  # Jobs on their way from a thread to a task.
        self._queue = queue
        self._function = queue.function
        self._slicer = slicer
        self._choose = choose
        self._host = queue.function.stage.host
        self._tasks: set[TaskHandle] = set()
        self._awaited = 0
        self._guarded = queue.function.calls_from_tasks or queue.function.spec.retry is not None
        self._limit: StageLimit | None = None
        if (limit := queue.function.spec.limit) is not None:
            from asyncdata._calls.rates import stage_limit

            self._limit = stage_limit.StageLimit(limit, queue.function.stage)

    def start_worker(self, ended: WorkerEnded, job: Job | None = None) -> None:
        async def work() -> None:
            await self._work(job)
            self._tasks.discard(task)
            ended(None)

        if job is not None:
            self.handed_over.add(job)
        task = self._host.tasks.start(work)
        self._tasks.add(task)

    async def _work(self, job: Job | None) -> None:
        host, queue, function = self._host, self._queue, self._function
        first, task, context = True, asyncio.current_task(), copy_context()
        while not queue.closed:  # The function may have swallowed its cancellation.
            # Before taking a job, so that calls start in order.
            if perf_counter() > host.deadline and (job is None or job.pending is None):
                await host.yield_if_due()
            if job is None and (job := queue.next_job(first)) is None:
                return
            first = False
            if job.pending is None and not queue.admit(job):
                break
            if job.pending is not None or function.profile.awaits or function.calls_from_tasks:
                await self._call_one(job)
            elif function.where() == "inline":
                self._slicer.run(job, on_thread=False)
            else:
                break
            if not job.unfinished:
                queue.finish(job)
                job = None
            queue.signal.notify()
            if was_altered(task, context):
                break
        if job is not None:
            queue.put_back(job)

    async def _call_one(self, job: Job) -> None:
        function, clock = self._function, self._host.clock
        if function.journal is not None and function.recalled(job, function.journal):
            return
        element, result = job.inputs[len(job.results)], job.pending
        job.pending = error = None
        self.handed_over.discard(job)
        self.awaiting += 1
        start = clock()
        if self._guarded:
            outcome, queued = await self._with_retries(job, result)
            result, error, start = outcome.value, outcome.error, start + queued
        else:  # The usual case has no coroutine of ours between this one and the user's.
            try:
                if result is None:
                    result = function.fn(element)
                    if function.profile.wanted_loop:
                        check_first_result_on_loop(function.stage, result)
                if is_awaitable(result):
                    self._awaited += 1
                    if not self._awaited % _CPU_SAMPLE:
                        result = metered(result, function.meter, _CPU_SAMPLE)
                    result = await result
            except BaseException as raised:
                if being_cancelled(raised):
                    raise
                error = raised
        seconds = max(0.0, clock() - start)
        function.profile.record(1, seconds)
        function.meter.time(1, seconds)
        if self._queue.closed:  # The call was cancelled, so its outcome is not the element's.
            self._host.run.cleanup_errors += [] if error is None else [error]
        elif error is None:
            function.succeeded(job, result)
        else:
            function.give_up(job, error)
        self.awaiting -= 1
        if self._queue.signal.interrupted:
            self._queue.idle.notify()

    async def _with_retries(self, job: Job, first: Any) -> tuple[Outcome, float]:
        """Also gives the seconds spent waiting for the limit.

        `first` is what a first attempt has given already: an awaitable, an error, or None.
        """
        function, limit, retry = self._function, self._limit, self._function.spec.retry
        element = job.inputs[len(job.results)]
        try:
            call = None if limit is None else limit.call(function.stage.element_in(element))
        except Exception as error:
            return Outcome(error=error), 0.0
        failures, queued = 0, 0.0
        while True:
            if call is not None and not call.start():
                queued += await self._between_attempts(call.wait_and_start())
            if isinstance(first, BaseException):
                outcome = Outcome(error=first)
            else:
                outcome = await self._timed_attempt(element, first)
            if (failed := outcome.error) is None:
                if call is not None:
                    call.succeeded(outcome.value)
                return outcome, queued
            refused = call is not None and call.failed(failed)
            failures, first = failures + (not refused), None
            if call is not None and refused:
                allowed = call.has_hope()
            else:
                allowed = bool(retry and failures < retry.attempts and isinstance(failed, retry.on))
            if not (allowed and self._queue.admit(job, retry=True)):
                return outcome, queued
            answer = await may_retry(retry, failed)
            if not answer.value or self._queue.closed:
                return outcome if answer.error is None else answer, queued
            function.meter.retries += 1
            if retry is not None and not refused:
                backoff = asyncio.sleep(wait_before_retry(retry, failures, failed))
                may_be_long = function.spec.tracks_calls or retry_after(failed) is not None
                await (self._between_attempts(backoff) if may_be_long else backoff)

    async def _between_attempts(self, wait: Awaitable[T]) -> T:
        """A save does not wait for the call meanwhile, and stores its input as not yet called."""
        self.awaiting -= 1
        if self._queue.signal.interrupted:
            self._queue.idle.notify()
        try:
            result = await wait
            while self._host.run.paused:
                await self._host.resumed.wait()
        finally:  # A rollout cancels single calls, and the count has to stay right.
            self.awaiting += 1
        return result

    async def _timed_attempt(self, element: Any, result: Any) -> Outcome:
        function = self._function
        try:
            if result is None:
                executor = self._choose()
                outcome = await executor.attempt(element)
                elsewhere = executor is not self
                if elsewhere and outcome.error is not None and function.moved_by(outcome.error):
                    outcome = await self.attempt(element)
                if outcome.error is not None:
                    return outcome
                result = outcome.value
            if function.profile.wanted_loop:
                check_first_result_on_loop(function.stage, result)
            if is_awaitable(result):
                function.profile.awaits = True
                if function.timeout is not None:
                    result = self._host.stall_clock.limit(result, function.timeout)
                result = await result
        except BaseException as error:
            if being_cancelled(error):
                raise
            return Outcome(error=error)
        return Outcome(result)

    async def attempt(self, element: Any) -> Outcome:
        try:
            return Outcome(self._function.fn(element))
        except Exception as error:  # Leaving a coroutine would turn a StopIteration into another.
            return Outcome(error=error)

    def close(self, pending: Pending) -> None:
        for job in self.handed_over:
            discard(job.pending)
        for task in self._tasks:
            task.cancel(pending)
