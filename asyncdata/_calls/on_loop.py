"""The executor that calls a function in tasks. Its tasks also apply every `timeout` and `retry`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from time import perf_counter
from typing import Any

from asyncdata._calls.awaitables import check_first_result_on_loop, discard, is_awaitable, metered
from asyncdata._calls.executor import Executor, WorkerEnded
from asyncdata._calls.job import Job
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.slices import Slicer
from asyncdata._plan.call_spec import wait_before_retry
from asyncdata._runtime.task_pool import Pending, TaskHandle, being_cancelled, was_altered
from asyncdata._runtime.threads import Outcome

_CPU_SAMPLE = 32  # The CPU time of one awaited call in so many is measured.


class LoopExecutor:
    def __init__(self, queue: JobQueue, slicer: Slicer, choose: Callable[[], Executor]) -> None:
        self.awaiting = 0  # Calls in progress.
        self.handed_over: set[Job] = set()  # Jobs on their way from a thread to a task.
        self._queue = queue
        self._function = queue.function
        self._slicer = slicer
        self._choose = choose
        self._host = queue.function.stage.host
        self._tasks: set[TaskHandle] = set()
        self._awaited = 0
        self._guarded = queue.function.timeout is not None or queue.function.spec.retry is not None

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
            if job.pending is not None or function.profile.awaits or function.timeout is not None:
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
        element, result = job.inputs[len(job.results)], job.pending
        job.pending = error = None
        self.handed_over.discard(job)
        self.awaiting += 1
        start = clock()
        if self._guarded:
            outcome = await self._with_retries(job, result)
            result, error = outcome.value, outcome.error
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
        seconds = clock() - start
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

    async def _with_retries(self, job: Job, first: Any) -> Outcome:
        """`first` is what a first attempt has given already: an awaitable, an error, or None."""
        retry, element = self._function.spec.retry, job.inputs[len(job.results)]
        failed = isinstance(first, BaseException)
        outcome = Outcome(error=first) if failed else await self._timed_attempt(element, first)
        for failures in range(1, retry.attempts if retry else 0):
            if retry is None or not isinstance(outcome.error, retry.on):
                break
            if not self._queue.admit(job, retry=True):
                break
            self._function.meter.retries += 1
            await asyncio.sleep(wait_before_retry(retry, failures))
            outcome = await self._timed_attempt(element, None)
        return outcome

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
