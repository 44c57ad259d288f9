"""A pipeline's presence on one event loop: the task that owns all its other tasks."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections import deque
from contextlib import suppress
from time import perf_counter
from typing import Protocol

from asyncdata._base.errors import logger
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.run import Run
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.stall import StallClock
from asyncdata._runtime.task_pool import Pending, TaskPool
from asyncdata._runtime.threads import ThreadOwner, resolve

SLICE = 0.0005  # The loop turns at least once in two slices of work.
GRACE = 5.0  # Seconds that closing waits for user code.


class Closable(Protocol):
    def close(self, pending: Pending) -> None: ...


class Pausable(Protocol):
    """Runs user code outside `Stage.read`, so has to be told when the state is being saved."""

    def interrupt(self) -> None: ...

    async def settle(self, drain: bool) -> None: ...

    def resume(self) -> None: ...


class Child(Protocol):
    """Another event loop, which has to end before this one's host does."""

    closed: concurrent.futures.Future[None]

    def stop(self) -> None: ...

    def join(self) -> None: ...


async def wait_for_closing(pending: Pending) -> None:
    if pending:
        await asyncio.wait(pending, timeout=GRACE)


class Host(ThreadOwner):
    def __init__(self, run: Run, loop: asyncio.AbstractEventLoop, peers: list[Host]) -> None:
        super().__init__(run, loop)
        self.peers = peers  # All the hosts of this run, one for each loop.
        self.tasks = TaskPool(self, "worker")
        self.scope = Scope()
        self.stall_clock = StallClock(self)
        self.roots: set[Closable] = set()
        self.pausables: set[Pausable] = set()
        self.children: list[Child] = []
        self.resumed = Signal(self)
        self.deadline = 0.0
        self.turns = 0  # Of the loop, counted once a slice.
        self.closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.closed.set_running_or_notify_cancel()  # So that no waiter can cancel it.
        self._turned = True
        self._line: deque[asyncio.Future[None]] = deque()
        self._stop: asyncio.Future[None] = loop.create_future()
        peers.append(self)

    def start(self) -> None:
        """Starts the host task on the running loop."""
        main = self._main_despite_early_cancel()
        main.send(None)  # Into its `try`: a task cancelled before its first step runs no code.
        self._task = self.loop.create_task(
            main, name="asyncdata host", context=self.run.context.copy()
        )
        self._task.add_done_callback(lambda _: self.mark_closed())

    async def _main_despite_early_cancel(self) -> None:
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            self.cancelled_from_outside()
            self.stop()
        await self.main()

    async def main(self) -> None:
        self._task = asyncio.current_task()
        try:
            await self.tasks.serve_until(self._serve)
        except Exception as error:
            self.run.crash(error)
            self.drop()

    def stop(self) -> None:
        resolve(self._stop, None)

    def mark_closed(self) -> None:
        with suppress(concurrent.futures.InvalidStateError):
            self.closed.set_result(None)

    async def yield_if_due(self) -> None:
        """Called once `deadline` has passed: shares the loop, and waits out a pause."""
        if not self._turned:
            await asyncio.sleep(0)
        await self._begin_slice()

    async def _begin_slice(self) -> None:
        while self.run.paused:
            await self.resumed.wait()
        if self._turned:
            self._turned = False
            self.deadline = perf_counter() + SLICE
            self.call_soon(self._turn)

    async def yield_in_line(self) -> None:
        """As `yield_if_due`, but each turn of the loop wakes one waiter, which gets a whole slice.

        Dozens of lanes that all woke would get one read each, on data that has left the CPU's cache.
        """
        try:
            if not self._turned:
                self._line.append(waiter := self.loop.create_future())
                await waiter
            await self._begin_slice()
        except asyncio.CancelledError:
            self._wake_next()  # It may have been woken already, and would have woken the next.
            raise

    def _wake_next(self) -> None:
        while self._line:
            if not (waiter := self._line.popleft()).done():
                waiter.set_result(None)
                return

    def _turn(self) -> None:
        self.turns += 1
        self._turned = True
        self._wake_next()

    @property
    def stopping(self) -> bool:
        return self._stop.done()

    def drop(self) -> None:
        """Ends what can still be ended when the loop was closed under a running pipeline."""
        for thread in self.threads:
            thread.stop()
        for child in self.children:
            child.stop()

    async def _serve(self) -> None:
        try:
            await self._stop
        except asyncio.CancelledError:
            self.cancelled_from_outside()
        try:
            await self._close()
        except Exception as error:  # The task group would wait for ever for tasks left running.
            self.run.crash(error)
            self.drop()
            self.scope.close([])
            self._cancel_all_tasks()
            await self._wait([task.done() for task in self.tasks.active], GRACE)
        await self._give_up_on_tasks()

    async def _close(self) -> None:
        pending: Pending = []
        for root in list(self.roots):
            root.close(pending)
        # Parts of the pipeline that were closed earlier may still be cleaning up.
        cancelled = {task for task in self.tasks.active if task.cancelled}
        pending += [task.done() for task in cancelled]
        busy = {thread: thread.idle() for thread in self.threads if thread.unfinished}
        await self._wait([*pending, *busy.values()], GRACE)
        stuck = {thread for thread, idle in busy.items() if not idle.done()}
        for child in self.children:
            child.stop()
        self.scope.close([])
        await self._wait([task.done() for task in self.tasks.active - cancelled], GRACE)
        # Threads stop last: until now a task could still give them work, and be cancelled.
        late = [thread for thread in self.threads if thread.unfinished and thread not in stuck]
        await self._wait([thread.idle() for thread in late], GRACE)
        await self._join_threads()

    async def _wait(self, pending: Pending, timeout: float | None) -> None:
        deadline = None if timeout is None else self.loop.time() + timeout
        while not all(future.done() for future in pending):
            # Closing is never cancelled, not even by the end of `asyncio.run`.
            with suppress(asyncio.CancelledError):
                left = None if deadline is None else deadline - self.loop.time()
                await asyncio.wait(pending, timeout=left)
                return

    async def _join_threads(self) -> None:
        for thread in self.threads:
            thread.stop()
        await self._wait([asyncio.wrap_future(child.closed) for child in self.children], None)
        for child in self.children:
            child.join()
        for count, thread in enumerate(self.threads, 1):
            if thread.unfinished:
                name, where = thread.thread.name, thread.stack_text()
                logger.warning("%s is still in a call %g s after close:\n%s", name, GRACE, where)
            else:
                thread.thread.join()
            if count % 16 == 0:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0)

    async def _give_up_on_tasks(self) -> None:
        if not self.tasks.active:
            return
        logger.warning("user code is still running %g s after it was cancelled", GRACE)
        self._cancel_all_tasks()
        await self._wait([task.done() for task in self.tasks.active], GRACE / 5)
        if self.tasks.active:
            self.mark_closed()

    def _cancel_all_tasks(self) -> None:
        for handle in self.tasks.active:
            if handle.task is not None:
                handle.cancelled = True
                handle.task.cancel()
