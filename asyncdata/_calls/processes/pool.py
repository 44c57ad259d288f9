"""Idle worker processes, kept for the next calls."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from asyncdata._base import machine
from asyncdata._base.errors import WorkerDiedError
from asyncdata._calls.processes.process import Process
from asyncdata._runtime.threads import call_on_thread
from asyncdata._stages.stage import Stage

_TIME_TO_LEAVE = 2.5


class WorkerPool:
    """It knows nothing of any run, so its owner decides how long it lasts. Any thread may use it."""

    def __init__(self, report: Callable[[BaseException], object]) -> None:
        machine.raise_mmap_threshold()
        self._report = report  # Gets the errors of resources that workers exit as they leave.
        self._idle: list[Process] = []
        self._closed = False
        self._lock = threading.Lock()

    def borrow(self) -> Process:
        while True:
            with self._lock:
                process = self._idle.pop() if self._idle else None
            if process is None or process.alive:
                return process or Process()
            process.close()

    def give_back(self, process: Process, keep: int) -> None:
        """The process ends if `keep` others are idle already."""
        with self._lock:
            if process.alive and not self._closed and len(self._idle) < keep:
                self._idle.append(process)
                return
        self._dismiss([process])

    def _dismiss(self, processes: list[Process]) -> None:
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
            process.close()

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._closed = self._idle, [], True
        self._dismiss(idle)


def pool_of(stage: Stage[Any]) -> WorkerPool:
    """The pool of the stage's place, which lasts until the pipeline closes."""
    host, place = stage.host, stage.place
    pool = place.slot(WorkerPool, lambda: WorkerPool(host.run.cleanup_errors.append))

    @asynccontextmanager
    async def closing_pool() -> AsyncIterator[None]:
        try:
            yield
        finally:
            await call_on_thread(host, place, pool.close)

    host.scope.resource(host.tasks, pool, closing_pool)
    return pool
