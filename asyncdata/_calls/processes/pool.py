"""Worker processes, lent to stages and kept for the next calls."""

from __future__ import annotations

import threading
import weakref
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count

from asyncdata._base import machine
from asyncdata._base.errors import WorkerDiedError
from asyncdata._calls.function import Function
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.processes.process import Process
from asyncdata._runtime.threads import call_on_thread

_TIME_TO_LEAVE = 2.5
_LOOK_EVERY = 0.02  # For the close of a stage that waits for a worker.


class ClosedError(Exception):
    pass


class WorkerPool:
    """Its owner decides how long it lasts. Any thread may use it.

    It holds runs only weakly, since they hold the `ProcessPool` whose end closes it.
    """

    def __init__(self, report: Callable[[BaseException], object], lasting: bool = False) -> None:
        machine.raise_mmap_threshold()
        self.lasting = lasting  # It belongs to a `ProcessPool`.
        self.closed = False
        self._report = report  # Gets the errors of resources that workers exit as they leave.
        self._idle: list[Process] = []
        # For each worker's index: the queue of the stage that has it, or that had it last.
        self._users: dict[int, weakref.ref[JobQueue]] = {}
        self._was_shared = False  # By stages that ran at the same time.
        self._changed = threading.Condition()

    def borrow(self, queue: JobQueue, loaded: object) -> Process:
        """Prefers a worker that has `loaded`. Raises `ClosedError` once the stage or pool closes."""
        while True:
            with self._changed:
                if self.closed or queue.closed:
                    raise ClosedError
                if not (unwanted := self._take_unwanted(queue)):
                    if (process := self._best_idle(queue, loaded)) is not None:
                        self._idle.remove(process)
                        self._users[process.index] = weakref.ref(queue)
                        return process
                    if not self._expects_one_back():
                        index = next(each for each in count() if each not in self._users)
                        self._users[index] = weakref.ref(queue)
                        break
                    self._changed.wait(_LOOK_EVERY)
            self._dismiss(unwanted)
        try:
            return Process(index)
        except BaseException:
            self._release(index)
            raise

    def _running_user(self, index: int) -> JobQueue | None:
        queue = self._users[index]()
        return None if queue is None or queue.closed else queue

    def _take_unwanted(self, queue: JobQueue) -> list[Process]:
        """The dead, and those that an earlier stage had beyond this one's fixed concurrency."""
        self._was_shared = self._was_shared or any(
            self._running_user(index) not in (None, queue) for index in self._users
        )
        trims = self.lasting and not (self._was_shared or queue.is_tuned)
        found = [p for p in self._idle if not p.alive or (trims and p.index >= queue.limit)]
        for process in found:
            self._idle.remove(process)
            self._users[process.index] = weakref.ref(queue)
        return found

    def _best_idle(self, queue: JobQueue, loaded: object) -> Process | None:
        """It leaves another running stage's workers alone, or the two would load in turn forever."""

        def is_free(process: Process) -> bool:
            user = self._running_user(process.index)
            return user is None or user.function.stage.place is queue.function.stage.place

        def cost(process: Process) -> tuple[bool, bool, int]:
            return process.loaded != loaded, process.abandoned_at is not None, process.index

        return min(filter(is_free, self._idle), key=cost, default=None)

    def _expects_one_back(self) -> bool:
        busy = self._users.keys() - {process.index for process in self._idle}
        return self.lasting and any(self._running_user(index) is None for index in busy)

    def give_back(self, process: Process, keep: int) -> None:
        """Unless the pool is a lasting one, the process ends if `keep` others are idle already."""
        with self._changed:
            if process.alive and not self.closed and (self.lasting or len(self._idle) < keep):
                self._idle.append(process)
                self._changed.notify_all()
                return
        self._dismiss([process])

    def _dismiss(self, processes: list[Process]) -> None:
        for process in processes:
            if not process.caught_up(0):
                process.terminate()
        # One that was terminated may have left the reply to an earlier request unread.
        living = [process for process in processes if process.alive]
        for process in living:
            process.send("leave")
        for process in living:
            try:
                with suppress(WorkerDiedError):
                    process.replied(_TIME_TO_LEAVE)
            except Exception as error:
                self._report(error)
            process.hang_up()
        for process in processes:
            try:
                process.close()
            finally:
                self._release(process.index)

    def _release(self, index: int) -> None:
        with self._changed:
            del self._users[index]
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            idle, self._idle, self.closed = self._idle, [], True
        self._dismiss(idle)
        if self.lasting:  # The threads that have the others notice the close, and end them.
            with self._changed:
                self._changed.wait_for(lambda: not self._users, 2 * _TIME_TO_LEAVE)


def pool_of(function: Function) -> WorkerPool:
    """The user's pool, or else that of the stage's place, which lasts until the pipeline closes."""
    if function.spec.pool is not None:
        return function.spec.pool._workers_made_by(partial(WorkerPool, lasting=True))
    host, place = function.stage.host, function.stage.place
    pool = place.slot(WorkerPool, lambda: WorkerPool(host.run.cleanup_errors.append))

    @asynccontextmanager
    async def closing_pool() -> AsyncIterator[None]:
        try:
            yield
        finally:
            await call_on_thread(host, place, pool.close)

    host.scope.resource(host.tasks, pool, closing_pool)
    return pool
