"""What `rollout` adds to `_calls`: a call knows when it began, and can be cancelled alone."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asyncdata._calls.awaitables import discard
from asyncdata._calls.dispatcher import Dispatcher
from asyncdata._calls.executor import Executor
from asyncdata._calls.function import Function
from asyncdata._calls.job import Job
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.on_loop import LoopExecutor
from asyncdata._calls.slices import Slicer
from asyncdata._runtime.place import Setting


class Call(Job):
    """The job of one input."""

    __slots__ = ("began", "cancelled", "kept", "number", "scope", "tries")

    def __init__(self, position: int, element: Any, number: int, tries: int = 1) -> None:
        super().__init__(position, [element])
        self.number = number  # Calls are numbered as they are issued.
        self.tries = tries  # How often its input has been issued.
        self.began: int | None = None  # The updates that were done when it began.
        self.kept = False  # It has a result, which `keep` has accepted.
        self.cancelled = False
        self.scope: asyncio.Timeout | None = None  # Around what a task awaits for it.


class CallQueue(JobQueue):
    def __init__(
        self, function: Function, concurrency: Setting, updates: Callable[[], int]
    ) -> None:
        super().__init__(function, concurrency)
        self.updates = updates

    def next_job(self, first: bool, in_hand: int = 1) -> Job | None:
        if isinstance(call := super().next_job(first, in_hand), Call):
            call.began = self.updates()
        return call

    def admit(self, job: Job, retry: bool = False) -> int:
        return 0 if retry and isinstance(job, Call) and job.cancelled else super().admit(job, retry)

    def cancel(self, call: Call) -> None:
        """A call on a thread cannot be interrupted, and keeps its worker until it returns."""
        call.cancelled = True
        if call.scope is not None:
            call.scope.reschedule(0)
        else:
            with suppress(ValueError):
                self.waiting.remove(call)


class _CancellableExecutor(LoopExecutor):
    def __init__(self, queue: CallQueue, slicer: Slicer, choose: Callable[[], Executor]) -> None:
        def choose_for_attempt() -> Executor:
            # A wait for `limit` comes before this, and does not make the call any older.
            if call := self._before_first_attempt.pop(asyncio.current_task(), None):
                call.began = queue.updates()
            return choose()

        super().__init__(queue, slicer, choose_for_attempt)
        self._before_first_attempt: dict[object, Call] = {}

    async def _call_one(self, job: Job) -> None:
        assert isinstance(job, Call)
        if job.cancelled:  # On its way here from a thread.
            self.handed_over.discard(job)
            discard(job.pending)
        else:
            task = asyncio.current_task()
            if job.pending is None:
                self._before_first_attempt[task] = job
            try:
                async with asyncio.timeout(None) as job.scope:
                    await super()._call_one(job)
            except TimeoutError:
                self.awaiting -= 1
            finally:
                job.scope = None
                self._before_first_attempt.pop(task, None)
        if job.cancelled:
            job.results = job.results or [None]  # So that its worker goes on to the next.
            self._queue.idle.notify()


class CallDispatcher(Dispatcher):
    def __init__(self, queue: CallQueue) -> None:
        super().__init__(queue, always_drains=False)
        self._loop = _CancellableExecutor(queue, self._slicer, self._choose)
        self._executors["inline"] = self._loop
