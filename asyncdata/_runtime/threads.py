"""Worker threads, lent to stages by their place in the plan."""

from __future__ import annotations

import asyncio
import sys
import threading
import traceback
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from asyncdata._base.errors import AsyncDataError
from asyncdata._runtime.place import Place
from asyncdata._runtime.run import Run
from asyncdata._runtime.scheduler import Scheduler
from asyncdata._runtime.task_pool import Pending

T = TypeVar("T")


class Outcome:
    """What a function returned or raised. A future cannot carry `StopIteration`; this can."""

    __slots__ = ("error", "value")

    def __init__(self, value: Any = None, error: BaseException | None = None) -> None:
        self.value = value
        self.error = error


class Handover:
    """Passes an outcome straight to a loop that blocks for it, unless that has stopped waiting."""

    def __init__(self) -> None:
        self._box: SimpleQueue[Outcome] = SimpleQueue()
        self._claim = threading.Lock()

    def give(self, outcome: Outcome) -> bool:
        if in_time := self._claim.acquire(blocking=False):
            self._box.put(outcome)
        return in_time

    def take(self, seconds: float) -> Outcome | None:
        try:
            return self._box.get(timeout=seconds)
        except Empty:
            return None if self._claim.acquire(blocking=False) else self._box.get()


_Work = tuple[Callable[[], Any], Callable[[Outcome], None], Handover | None]


class ThreadOwner(Scheduler):
    """Knows the threads that report to its loop, so that closing can stop them."""

    def __init__(self, run: Run, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(run, loop)
        self.threads: list[WorkerThread] = []

    def register(self, thread: WorkerThread) -> None:
        if len(self.threads) % 64 == 63:
            self.threads = [each for each in self.threads if each.thread.is_alive()]
        self.threads.append(thread)


class IdleThreads(list["WorkerThread"]):
    """A place's slot for the threads that its stages have given back."""


def stop_idle_threads(last: Place) -> None:
    """Stops them at this place and all before it, once that part of the plan has had its turn."""
    for place in last.walk():
        while idle := place.slot(IdleThreads):
            idle.pop().stop()


class WorkerThread:
    """Runs functions in the order given. Its methods are for the host's loop."""

    def __init__(self, host: ThreadOwner, place: Place) -> None:
        self._host = host
        self._place = place
        self._queue: SimpleQueue[_Work | None] = SimpleQueue()
        self._when_idle: list[Callable[[], None]] = []
        self.unfinished = 0
        # A daemon, since a call that never returns must not keep the program alive.
        self.thread = threading.Thread(
            target=host.run.context.copy().run,
            args=(host.guarded, self._serve),
            name=f"asyncdata {place.label}",
            daemon=True,
        )

    @classmethod
    def borrow(cls, host: ThreadOwner, place: Place) -> WorkerThread:
        return idle.pop() if (idle := place.slot(IdleThreads)) else cls(host, place)

    def give_back(self, pending: Pending | None = None) -> None:
        """Returns the thread to its place, once what it is running has ended."""
        if not self.unfinished:
            self._place.slot(IdleThreads).append(self)
            return
        self._when_idle.append(self.give_back)
        if pending is not None:
            pending.append(self.idle())

    def idle(self) -> asyncio.Future[None]:
        future = self._host.loop.create_future()
        self._when_idle.append(lambda: resolve(future, None))
        return future

    def run(
        self, function: Callable[[], Any], then: Callable[[Outcome], None], block: float = 0.0
    ) -> None:
        """Calls `function` on the thread, and then `then` on the loop.

        If it ends within `block` seconds, `then` is called before this returns, which saves two turns.
        """
        self.unfinished += 1
        if self.thread.ident is None:
            try:
                self.thread.start()
            except RuntimeError as error:
                self._host.run.abort(refused := no_more_threads(self._place.label, error))
                self._host.post(self._returned, then, Outcome(error=refused))
                return
            self._host.register(self)
        handover = Handover() if block else None
        self._queue.put((function, then, handover))
        if handover is None:
            return
        try:
            outcome = handover.take(block)
        except BaseException:  # A signal handler's. Closing still has to learn of the call's end.
            if (outcome := handover.take(0)) is not None:
                self._host.post(self._returned, then, outcome)
            raise
        if outcome is not None:
            self._returned(then, outcome)

    def submit(self, function: Callable[[], Any]) -> asyncio.Future[Outcome]:
        future: asyncio.Future[Outcome] = self._host.loop.create_future()
        self.run(function, lambda outcome: resolve(future, outcome))
        return future

    def clean_up(self, function: Callable[[], Any]) -> None:
        """Calls a function that nobody waits for. The pipeline's close raises its error."""
        errors = self._host.run.cleanup_errors
        self.run(function, lambda done: errors.extend([done.error] if done.error else ()))

    def stop(self) -> None:
        self._queue.put(None)

    def stack_text(self) -> str:
        frame = sys._current_frames().get(self.thread.ident or 0)
        return "".join(traceback.format_stack(frame, limit=6)) if frame else ""

    def _serve(self) -> None:
        while (task := self._queue.get()) is not None:
            try:
                outcome = Outcome(task[0]())
            except BaseException as error:
                outcome = Outcome(error=error)
            if task[2] is None or not task[2].give(outcome):
                self._host.post(self._returned, task[1], outcome)
            del task, outcome

    def _returned(self, then: Callable[[Outcome], None], outcome: Outcome) -> None:
        self.unfinished -= 1
        try:
            then(outcome)
        except BaseException as error:  # Caught here, since closing waits for the callbacks below.
            self._host.run.crash(error)
        if self._when_idle and not self.unfinished:
            callbacks, self._when_idle = self._when_idle, []
            for callback in callbacks:
                callback()


def no_more_threads(stage: str, cause: RuntimeError) -> AsyncDataError:
    return AsyncDataError(
        f"the system refused a thread for stage {stage} ({cause}), with "
        f"{threading.active_count()} running: lower concurrency or cycle_length"
    )


def resolve(future: asyncio.Future[T], value: T) -> None:
    if not future.done():
        future.set_result(value)


async def call_on_thread(host: ThreadOwner, place: Place, function: Callable[[], T]) -> T:
    """Runs the library's own blocking code on any thread of the place."""
    thread = WorkerThread.borrow(host, place)
    try:
        outcome = await thread.submit(function)
    finally:
        thread.give_back()
    if outcome.error is not None:
        raise outcome.error
    value: T = outcome.value
    return value
