"""Long-lived tasks in an anyio task group."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

from asyncdata._runtime.scheduler import Scheduler
from asyncdata._runtime.sniffing import call_as_asyncio

if TYPE_CHECKING:
    from anyio.abc import TaskGroup


# What a stage's `close` leaves unfinished, for whoever has to wait for it.
Pending: TypeAlias = list[asyncio.Future[None]]


def being_cancelled(error: BaseException) -> bool:
    """Tells this task's own cancellation from one that user code merely raised."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


def was_altered(task: asyncio.Task[Any] | None, context: Context) -> bool:
    """Whether user code has left a mark on the running task, which later calls would see.

    That is a context variable, or the `cancelling()` count that a failed TaskGroup leaves raised.
    """
    try:
        return copy_context() != context or (task is not None and task.cancelling() > 0)
    except Exception:  # Only values that are not the same object are compared.
        return True


class TaskHandle:
    """A coroutine function that a `TaskPool` runs, or will run."""

    __slots__ = ("_done", "_tasks", "cancelled", "function", "task")

    def __init__(self, tasks: TaskPool, function: Callable[[], Awaitable[None]]) -> None:
        self._tasks = tasks
        self._done: asyncio.Future[None] | None = None
        self.function: Callable[[], Awaitable[None]] | None = function
        self.task: asyncio.Task[object] | None = None
        self.cancelled = False

    def cancel(self, pending: Pending) -> None:
        """Sends one native cancel. anyio's would come again at each await of a `finally`."""
        if self.task is None:
            self.finish()
            return
        already = self.cancelled or (self._tasks.host.torn_down and self.task.cancelling())
        self.cancelled = True
        if not already:
            self.task.cancel()
        pending.append(self.done())

    def done(self) -> asyncio.Future[None]:
        if self._done is None:
            self._done = self._tasks.host.loop.create_future()
            if self.function is None:
                self._done.set_result(None)
        return self._done

    def finish(self) -> None:
        self.function = self.task = None
        self._tasks.active.discard(self)
        if self._done is not None and not self._done.done():
            self._done.set_result(None)


class TaskPool:
    """Runs coroutine functions on reused tasks. A new anyio task costs as much as 100 elements."""

    def __init__(self, host: Scheduler, name: str) -> None:
        self.host = host
        self.active: set[TaskHandle] = set()
        self._name = f"asyncdata {name}"
        self._group: TaskGroup | None = None
        self._early: list[TaskHandle] = []
        self._idle: list[asyncio.Future[TaskHandle | None]] = []
        self._unstarted: dict[TaskHandle, Coroutine[Any, Any, None]] = {}
        self._closed = False

    def start(self, function: Callable[[], Awaitable[None]]) -> TaskHandle:
        handle = TaskHandle(self, function)
        if self._closed:
            handle.finish()
            return handle
        self.active.add(handle)
        while self._idle:
            if not (idle := self._idle.pop()).done():
                idle.set_result(handle)
                return handle
        if self._group is None:
            self._early.append(handle)
        else:
            self._spawn(self._group, handle)
        return handle

    async def serve_until(self, until: Callable[[], Awaitable[None]]) -> None:
        """Owns the task group, in the calling task, until `until` returns and all work has ended."""
        try:
            async with anyio.create_task_group() as group:
                self._group = group
                for handle in self._early:
                    self._spawn(group, handle)
                self._early.clear()
                try:
                    await until()
                except Exception as error:  # Or the group would wrap it.
                    self.host.run.crash(error)
                finally:
                    if group.cancel_scope.cancel_called:  # By a task that never took a step.
                        self.host.cancelled_from_outside()
                    self._shut_down()
        finally:
            # Their tasks were cancelled before the first step, which would be warned about.
            while self._unstarted:
                handle, serving = self._unstarted.popitem()
                serving.close()
                handle.finish()

    def _shut_down(self) -> None:
        self._closed = True
        self._group = None
        for idle in self._idle:
            if not idle.done():
                idle.set_result(None)

    def _spawn(self, group: TaskGroup, handle: TaskHandle) -> None:
        context = self.host.run.context.copy()
        serving = self._unstarted[handle] = self._serve(handle)
        try:
            context.run(call_as_asyncio, lambda: group.start_soon(lambda: serving, name=self._name))
        except Exception as error:  # Our caller might pass it on as one element's error.
            self._unstarted.pop(handle).close()
            handle.finish()
            self.host.run.crash(error)

    async def _serve(self, first: TaskHandle) -> None:
        handle: TaskHandle | None = first
        del self._unstarted[first], first
        task, context = asyncio.current_task(), copy_context()
        with anyio.CancelScope(shield=True):
            try:
                while handle is not None:
                    if handle.function is not None:
                        handle.task = task
                        await handle.function()
                    handle.finish()
                    if handle.cancelled or self._closed or was_altered(task, context):
                        return
                    idle = self.host.loop.create_future()
                    self._idle.append(idle)
                    handle = None
                    handle = await idle
            except asyncio.CancelledError:
                if handle is None or not handle.cancelled:
                    self.host.cancelled_from_outside()
            except BaseException as error:
                self.host.run.crash(error)
            finally:
                if handle is not None:
                    handle.finish()
