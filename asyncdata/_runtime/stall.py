"""Timeouts that do not count the time in which the loop was blocked."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from asyncdata._runtime.scheduler import Scheduler

T = TypeVar("T")

_LONGEST_TICK = 0.05


class StallClock:
    """A clock that stands still while the loop is blocked. It ticks only while calls are timed."""

    def __init__(self, host: Scheduler) -> None:
        self._host = host
        self._loop = host.loop
        self._users = 0
        self._tick = _LONGEST_TICK
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0
        self._stalled = 0.0

    async def limit(self, awaitable: Awaitable[T], seconds: float) -> T:
        timer: asyncio.TimerHandle
        self._join(seconds)
        end = self._now() + seconds

        def check() -> None:
            nonlocal timer
            if (left := end - self._now()) > 1e-3:
                timer = self._host.call_later(left, check)
            else:
                scope.reschedule(self._loop.time())

        scope = asyncio.timeout(None)
        timer = self._host.call_later(seconds, check)
        try:
            async with scope:
                return await awaitable
        except TimeoutError:
            if not scope.expired():
                raise
            raise TimeoutError(f"the call took more than timeout={seconds:g} s") from None
        finally:
            timer.cancel()
            self._leave()

    def _now(self) -> float:
        return min(self._loop.time(), self._due) - self._stalled

    def _join(self, seconds: float) -> None:
        self._users += 1
        tick = min(max(seconds / 10, 0.002), self._tick)
        if self._timer is None or tick < self._tick:
            self._tick = tick
            self._restart_timer()

    def _leave(self) -> None:
        self._users -= 1
        if not self._users and self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _restart_timer(self) -> None:
        now = self._loop.time()
        if self._timer is not None:
            self._timer.cancel()
            self._stalled += max(0.0, now - self._due)
        self._due = now + self._tick
        self._timer = self._host.call_later(self._tick, self._restart_timer)
