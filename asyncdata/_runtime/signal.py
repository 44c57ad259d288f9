"""Waking tasks that wait for a condition."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from asyncdata._runtime.scheduler import Scheduler

LINGER = 0.001


class Signal:
    """Wakes whoever waits now. Waiters check their condition again, so a spare wake is harmless."""

    __slots__ = ("_host", "_posted", "waiters")

    def __init__(self, host: Scheduler) -> None:
        self._host = host
        self.waiters: list[asyncio.Future[None]] = []
        self._posted = False

    def notify(self) -> None:
        self._posted = False
        if self.waiters:
            waiters, self.waiters = self.waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def notify_threadsafe(self) -> None:
        if self.waiters and not self._posted:
            self._posted = True
            self._host.post(self.notify)

    def wait(self) -> asyncio.Future[None]:
        waiters = self.waiters
        while waiters and waiters[-1].done():  # Left by reads that timed out.
            waiters.pop()
        waiter = self._host.loop.create_future()
        waiters.append(waiter)
        return waiter

    async def until(self, ready: Callable[[], object]) -> None:
        while not ready():
            waiter = self.wait()
            if ready():  # Another thread got there before it could see this waiter.
                waiter.cancel()
                return
            await waiter


class ThreadSignal(Signal):
    """A signal from a thread that publishes its results one by one.

    A wake-up costs more than a thousand cheap results. So the thread rings when it has finished,
    and after a single result only while `urgent`.
    """

    __slots__ = ("interrupted", "results_to_skip", "urgent")

    def __init__(self, host: Scheduler) -> None:
        super().__init__(host)
        self.urgent = False
        self.interrupted = False
        self.results_to_skip = 0  # Results that the waiter has no use for until there are more.

    def interrupt(self, interrupted: bool = True) -> None:
        """Tells the thread to stop after its current call."""
        self.interrupted = self.urgent = interrupted

    def publish(self) -> None:
        self.urgent = False
        if self.interrupted:  # Looked at afterwards, or an interrupt in between would be undone.
            self.urgent = True
        self.notify_threadsafe()

    async def collect(self, ready: Callable[[], object], linger: bool) -> None:
        """Waits for `ready`; with `linger`, results may gather for a millisecond first."""
        if linger and not ready():
            timer = self._host.call_later(LINGER, self.notify)
            try:
                await self.wait()
            finally:
                timer.cancel()
        while not ready():
            waiter = self.wait()
            self.urgent = True
            if ready():
                waiter.cancel()
            else:
                await waiter
            self.urgent = self.interrupted


class Deferred:
    """Calls back when the running task next waits, so that a run of small reads costs one wake-up."""

    def __init__(self, host: Scheduler, callback: Callable[[], object]) -> None:
        self._host = host
        self._callback = callback
        self._due = False

    def __call__(self) -> None:
        if not self._due:
            self._due = True
            self._host.call_soon(self._call_back)

    def _call_back(self) -> None:
        self._due = False
        self._callback()
