"""Scheduling callbacks on an event loop so that their errors reach the consumer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Any

from asyncdata._base.errors import cancelled_from_outside
from asyncdata._runtime.run import Run


class Scheduler:
    def __init__(self, run: Run, loop: asyncio.AbstractEventLoop) -> None:
        self.run = run
        self.loop = loop
        # uvloop's clock has whole milliseconds; any other may be a test's virtual one.
        self.clock = loop.time if isinstance(loop, asyncio.BaseEventLoop) else perf_counter
        self._task: asyncio.Task[Any] | None = None  # The task that owns all the others.
        self._due_soon: list[asyncio.Future[None]] = []

    def post(self, callback: Callable[..., object], *args: Any) -> bool:
        """Schedules a callback from any thread. False if the loop is gone."""
        try:
            self.loop.call_soon_threadsafe(self.guarded, callback, *args)
        except RuntimeError:
            return False
        return True

    def call_soon(self, callback: Callable[[], object]) -> None:
        self.loop.call_soon(self.guarded, callback)

    def call_later(self, delay: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
        return self.loop.call_later(delay, self.guarded, callback)

    def resolve_soon(self, future: asyncio.Future[None], within: float) -> None:
        """Unless it is done by then. Futures share a timer, so it may be resolved earlier."""
        if not self._due_soon:
            self.call_later(within, self._resolve_due)
        self._due_soon.append(future)

    def _resolve_due(self) -> None:
        futures, self._due_soon = self._due_soon, []
        for future in futures:
            if not future.done():
                future.set_result(None)

    def when_done(self, future: asyncio.Future[Any], callback: Callable[[], object]) -> None:
        future.add_done_callback(lambda _: self.guarded(callback))

    def guarded(self, callback: Callable[..., object], *args: Any) -> None:
        """Every callback runs in here. The loop would only log its error, and the consumer hang."""
        try:
            callback(*args)
        except (KeyboardInterrupt, SystemExit) as error:  # A signal handler's, for the program.
            self.run.abort(error)
            raise
        except BaseException as error:
            self.run.crash(error)

    @property
    def torn_down(self) -> bool:
        """Whether the end of `asyncio.run` has cancelled every task."""
        return self._task is not None and self._task.cancelling() > 0

    def cancelled_from_outside(self) -> None:
        self.run.abort(cancelled_from_outside())
