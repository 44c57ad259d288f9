"""What `rollout` adds to `_calls`: a call knows when it began, and can be cancelled alone."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._calls.awaitables import discard
from asyncdata._calls.dispatcher import Dispatcher
from asyncdata._calls.function import Function
from asyncdata._calls.job import Job
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.on_loop import LoopExecutor
from asyncdata._elements.sizes import size_of
from asyncdata._plan.call_spec import CallSpec
from asyncdata._runtime.place import Setting
from asyncdata._stages.stage import Stage


class Input:
    """An element, with the number of updates that were done when its latest attempt began."""

    __slots__ = ("began", "element")

    def __init__(self, element: Any) -> None:
        self.element = element
        self.began: int | None = None  # None while it waits for its first worker or `limit`.


class RolloutCall(Job):
    """The job of one input."""

    __slots__ = ("cancelled", "input", "kept", "number", "scope", "tries")

    def __init__(self, position: int, element: Any, number: int, tries: int) -> None:
        self.input = Input(element)
        super().__init__(position, [self.input])
        self.number = number  # Calls are numbered as they are issued.
        self.tries = tries  # How often its input has been issued.
        self.kept = False  # It has a result, which `keep` has accepted.
        self.cancelled = False
        self.scope: asyncio.Timeout | None = None  # Around what a task awaits for it.


class RolloutFunction(Function):
    def __init__(self, stage: Stage[Any], spec: CallSpec) -> None:
        super().__init__(stage, spec, concurrent=True)
        self.profile.movable = False  # A worker process could not tell when a call begins.

    def bind(self, fn: Callable[..., Any], updates: Callable[[], int], *resource: Any) -> None:
        def attempt(given: Input) -> Any:
            # On a thread, the count can rise between reading it and storing it.
            while given.began != (now := updates()):
                given.began = now
            return fn(given.element, *resource)

        self.fn = attempt

    def failure(self, call: RolloutCall, error: BaseException) -> Failure:
        """For an error of `fn` or of `keep`."""
        return self.stage.fail_call(error, call.position, call.input.element)

    def give_up(self, job: Job, error: BaseException) -> None:
        assert isinstance(job, RolloutCall)
        job.failed = True
        # A cancelled call's input was issued again or dropped, so its error is not raised.
        job.results.append(None if job.cancelled else self.failure(job, error))


class RolloutQueue(JobQueue):
    def __init__(self, function: Function, concurrency: Setting, batch_size: int) -> None:
        super().__init__(function, concurrency)
        self.result_bytes = 0  # The latest result's size.
        self._batch_size = batch_size

    def admit(self, job: Job, retry: bool = False) -> int:
        assert isinstance(job, RolloutCall)
        return 0 if retry and job.cancelled else super().admit(job, retry)

    def finish(self, job: Job) -> None:
        assert isinstance(job, RolloutCall) and self.finished is not None
        if job.cancelled:
            return
        if not job.failed:
            job.nbytes = self.result_bytes = size_of(job.results[0])
            self._meter.element_bytes = job.nbytes * self._batch_size  # Its elements are lists.
        with self._meter.lock:
            self._meter.made += 1
        self.finished.append(job)

    def cancel(self, call: RolloutCall) -> None:
        """A call on a thread cannot be interrupted, and keeps its worker until it returns."""
        call.cancelled = True
        if call.scope is not None:
            call.scope.reschedule(0)
        elif call.unfinished:
            with suppress(ValueError):
                self.waiting.remove(call)


class _CancellableExecutor(LoopExecutor):
    async def _call_one(self, job: Job) -> None:
        assert isinstance(job, RolloutCall)
        if job.cancelled:  # It was on its way here from a thread.
            self.handed_over.discard(job)
            discard(job.pending)
        else:
            try:
                async with asyncio.timeout(None) as job.scope:
                    await super()._call_one(job)
            except TimeoutError:
                self.awaiting -= 1
            finally:
                job.scope = None
        if job.cancelled:
            job.results = [None]  # So that its worker goes on to the next.
            self._queue.idle.notify()


class RolloutDispatcher(Dispatcher):
    def __init__(self, queue: RolloutQueue, wanted: Iterable[RolloutCall]) -> None:
        """`wanted` is a live view of the calls that have not been cancelled."""
        super().__init__(queue, always_drains=False)
        self._loop = _CancellableExecutor(queue, self._slicer, self._choose)
        self._executors["inline"] = self._loop
        self._wanted = wanted

    def _has_calls_in_progress(self) -> bool:
        """A save does not wait for a cancelled call that is still on its thread."""
        running = (call.unfinished and call.input.began is not None for call in self._wanted)
        return super()._has_calls_in_progress() and any(running)
