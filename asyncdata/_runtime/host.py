"""A pipeline's presence on one event loop: the task that owns all its other tasks."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol

from asyncdata._runtime.crew import Crew, Pending
from asyncdata._runtime.errors import cancelled_from_outside, logger
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.stall import StallClock
from asyncdata._runtime.threads import WorkerThread, resolve

if TYPE_CHECKING:
    from asyncdata._runtime.context import Run
    from asyncdata._runtime.loop_thread import LoopThread

SLICE = 0.0005  # The loop turns at least once in two slices of work.
GRACE = 5.0  # Seconds that closing waits for user code.


class Closable(Protocol):
    def close(self, pending: Pending) -> None: ...


class Pausable(Protocol):
    """Runs user code outside `Stage.read`, so has to be told when the state is being saved."""

    def interrupt(self) -> None: ...

    async def settle(self, drain: bool) -> None: ...

    def resume(self) -> None: ...


async def wait_for_closing(pending: Pending) -> None:
    if pending:
        await asyncio.wait(pending, timeout=GRACE)


class Host:
    def __init__(self, run: Run, loop: asyncio.AbstractEventLoop) -> None:
        self.run = run
        self.loop = loop
        # uvloop's clock has whole milliseconds; any other may be a test's virtual one.
        self.clock = loop.time if isinstance(loop, asyncio.BaseEventLoop) else perf_counter
        self.crew = Crew(self, "worker")
        self.scope = Scope()
        self.stall_clock = StallClock(self)
        self.roots: set[Closable] = set()
        self.pausables: set[Pausable] = set()
        self.threads: list[WorkerThread] = []
        self.children: list[LoopThread] = []
        self.resumed = Signal(self)
        self.deadline = 0.0
        self.turns = 0  # Of the loop, counted once a slice.
        self.closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.closed.set_running_or_notify_cancel()  # So that no waiter can cancel it.
        self._turned = True
        self._stop: asyncio.Future[None] = loop.create_future()
        self._task: asyncio.Task[Any] | None = None
        run.hosts.append(self)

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
            await self.crew.employ(self._serve)
        except Exception as error:
            self.run.crash(error)
            self.drop()

    def stop(self) -> None:
        resolve(self._stop, None)

    def enlist(self, thread: WorkerThread) -> None:
        if len(self.threads) % 64 == 63:
            self.threads = [each for each in self.threads if each.thread.is_alive()]
        self.threads.append(thread)

    def mark_closed(self) -> None:
        with suppress(concurrent.futures.InvalidStateError):
            self.closed.set_result(None)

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

    async def breathe(self) -> None:
        """Called once `deadline` has passed: shares the loop, and waits out a pause."""
        if not self._turned:
            await asyncio.sleep(0)
        while self.run.paused:
            await self.resumed.wait()
        if self._turned:
            self._turned = False
            self.deadline = perf_counter() + SLICE
            self.call_soon(self._turn)

    def _turn(self) -> None:
        self.turns += 1
        self._turned = True

    @property
    def stopping(self) -> bool:
        return self._stop.done()

    @property
    def torn_down(self) -> bool:
        """Whether the end of `asyncio.run` has cancelled every task."""
        return self._task is not None and self._task.cancelling() > 0

    def cancelled_from_outside(self) -> None:
        self.run.abort(cancelled_from_outside())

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
            await self._wait([work.done() for work in self.crew.working], GRACE)
        await self._give_up_on_tasks()

    async def _close(self) -> None:
        pending: Pending = []
        for root in list(self.roots):
            root.close(pending)
        # Parts of the pipeline that were closed earlier may still be cleaning up.
        cancelled = {work for work in self.crew.working if work.cancelled}
        pending += [work.done() for work in cancelled]
        busy = {thread: thread.idle() for thread in self.threads if thread.unfinished}
        await self._wait([*pending, *busy.values()], GRACE)
        stuck = {thread for thread, idle in busy.items() if not idle.done()}
        for child in self.children:
            child.stop()
        self.scope.close([])
        await self._wait([work.done() for work in self.crew.working - cancelled], GRACE)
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
        await self._wait([asyncio.wrap_future(child.host.closed) for child in self.children], None)
        for child in self.children:
            child.join()
        for count, thread in enumerate(self.threads, 1):
            if thread.unfinished:
                name, where = thread.thread.name, thread.whereabouts()
                logger.warning("%s is still in a call %g s after close:\n%s", name, GRACE, where)
            else:
                thread.thread.join()
            if count % 16 == 0:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0)

    async def _give_up_on_tasks(self) -> None:
        if not self.crew.working:
            return
        logger.warning("user code is still running %g s after it was cancelled", GRACE)
        self._cancel_all_tasks()
        await self._wait([work.done() for work in self.crew.working], GRACE / 5)
        if self.crew.working:
            self.mark_closed()

    def _cancel_all_tasks(self) -> None:
        for work in self.crew.working:
            if work.task is not None:
                work.cancelled = True
                work.task.cancel()
