"""Long-lived tasks in an anyio task group."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

from asyncdata._runtime.sniffing import call_as_asyncio

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from asyncdata._runtime.host import Host

# What a stage's `close` leaves unfinished, for whoever has to wait for it.
Pending: TypeAlias = list[asyncio.Future[None]]


def being_cancelled(error: BaseException) -> bool:
    """Tells this task's own cancellation from one that user code merely raised."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


def spoiled(task: asyncio.Task[Any] | None, context: Context) -> bool:
    """Whether user code has left a mark on the running task, which later calls would see.

    That is a context variable, or the `cancelling()` count that a failed TaskGroup leaves raised.
    """
    try:
        return copy_context() != context or (task is not None and task.cancelling() > 0)
    except Exception:  # Only values that are not the same object are compared.
        return True


class Work:
    """A coroutine function given to a crew."""

    __slots__ = ("_crew", "_done", "cancelled", "function", "task")

    def __init__(self, crew: Crew, function: Callable[[], Awaitable[None]]) -> None:
        self._crew = crew
        self._done: asyncio.Future[None] | None = None
        self.function: Callable[[], Awaitable[None]] | None = function
        self.task: asyncio.Task[object] | None = None
        self.cancelled = False

    def cancel(self, pending: Pending) -> None:
        """Sends one native cancel. anyio's would come again at each await of a `finally`."""
        if self.task is None:
            self.finish()
            return
        already = self.cancelled or (self._crew.host.torn_down and self.task.cancelling())
        self.cancelled = True
        if not already:
            self.task.cancel()
        pending.append(self.done())

    def done(self) -> asyncio.Future[None]:
        if self._done is None:
            self._done = self._crew.host.loop.create_future()
            if self.function is None:
                self._done.set_result(None)
        return self._done

    def finish(self) -> None:
        self.function = self.task = None
        self._crew.working.discard(self)
        if self._done is not None and not self._done.done():
            self._done.set_result(None)


class Crew:
    """Runs works on tasks that it reuses: a new anyio task costs as much as a hundred elements."""

    def __init__(self, host: Host, name: str) -> None:
        self.host = host
        self.working: set[Work] = set()
        self._name = f"asyncdata {name}"
        self._group: TaskGroup | None = None
        self._early: list[Work] = []
        self._idle: list[asyncio.Future[Work | None]] = []
        self._unstarted: dict[Work, Coroutine[Any, Any, None]] = {}
        self._dismissed = False

    def start(self, function: Callable[[], Awaitable[None]]) -> Work:
        work = Work(self, function)
        if self._dismissed:
            work.finish()
            return work
        self.working.add(work)
        while self._idle:
            if not (idle := self._idle.pop()).done():
                idle.set_result(work)
                return work
        if self._group is None:
            self._early.append(work)
        else:
            self._hire(self._group, work)
        return work

    async def employ(self, until: Callable[[], Awaitable[None]]) -> None:
        """Owns the task group, in the calling task, until `until` returns and all work has ended."""
        try:
            async with anyio.create_task_group() as group:
                self._group = group
                for work in self._early:
                    self._hire(group, work)
                self._early.clear()
                try:
                    await until()
                except Exception as error:  # Or the group would wrap it.
                    self.host.run.crash(error)
                finally:
                    if group.cancel_scope.cancel_called:  # By a task that never took a step.
                        self.host.cancelled_from_outside()
                    self._dismiss()
        finally:
            # Their tasks were cancelled before the first step, which would be warned about.
            while self._unstarted:
                work, serving = self._unstarted.popitem()
                serving.close()
                work.finish()

    def _dismiss(self) -> None:
        self._dismissed = True
        self._group = None
        for idle in self._idle:
            if not idle.done():
                idle.set_result(None)

    def _hire(self, group: TaskGroup, work: Work) -> None:
        context = self.host.run.context.copy()
        serving = self._unstarted[work] = self._serve(work)
        try:
            context.run(call_as_asyncio, lambda: group.start_soon(lambda: serving, name=self._name))
        except Exception as error:  # Our caller might pass it on as one element's error.
            self._unstarted.pop(work).close()
            work.finish()
            self.host.run.crash(error)

    async def _serve(self, first: Work) -> None:
        work: Work | None = first
        del self._unstarted[first], first
        task, context = asyncio.current_task(), copy_context()
        with anyio.CancelScope(shield=True):
            try:
                while work is not None:
                    if work.function is not None:
                        work.task = task
                        await work.function()
                    work.finish()
                    if work.cancelled or self._dismissed or spoiled(task, context):
                        return
                    idle = self.host.loop.create_future()
                    self._idle.append(idle)
                    work = None
                    work = await idle
            except asyncio.CancelledError:
                if work is None or not work.cancelled:
                    self.host.cancelled_from_outside()
            except BaseException as error:
                self.host.run.crash(error)
            finally:
                if work is not None:
                    work.finish()
