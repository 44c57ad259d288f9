"""The worker processes of one place in the plan. They last until the pipeline closes."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from asyncdata._runtime import machine
from asyncdata._runtime.errors import WorkerDiedError
from asyncdata._runtime.threads import call_on_thread

if TYPE_CHECKING:
    from asyncdata._runtime.host import Host
    from asyncdata._runtime.place import Place
    from asyncdata._runtime.processes.process import Process

_TIME_TO_LEAVE = 2.5


class ProcessPool:
    """`of` is for the loop, and the rest for any thread."""

    def __init__(self, host: Host, place: Place) -> None:
        machine.widen_the_heap()
        self._host, self._place = host, place
        self._idle: list[Process] = []
        self._lock = threading.Lock()
        self.starting = 0
        self.started = 0
        host.scope.resource(host, self, self._closing)

    @classmethod
    def of(cls, host: Host, place: Place) -> ProcessPool:
        if place.processes is None:
            place.processes = cls(host, place)
        return place.processes

    def borrow(self) -> Process:
        from asyncdata._runtime.processes.process import Process

        while True:
            with self._lock:
                process = self._idle.pop() if self._idle else None
            if process is None or process.alive:
                return process or Process()
            process.close()

    def give_back(self, process: Process, keep: int) -> None:
        with self._lock:
            # Once the host stops, `_close` may have run already, or may never be entered.
            if process.alive and not self._host.stopping and len(self._idle) < keep:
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
                self._host.run.cleanup_errors.append(error)
            process.hang_up()
        for process in processes:
            process.close()

    def _close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        self._dismiss(idle)

    @asynccontextmanager
    async def _closing(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await call_on_thread(self._host, self._place, self._close)
