"""The `resource=` argument: a context manager held open by a task of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from asyncdata._base.errors import cancelled_from_outside
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending, TaskPool, being_cancelled
from asyncdata._runtime.threads import Outcome, resolve


class Resource:
    def __init__(self, tasks: TaskPool, factory: Callable[[], Any]) -> None:
        self._host = host = tasks.host
        self._factory = factory
        self._outcome: Outcome | None = None
        self._entered = Signal(host)
        self._released: asyncio.Future[None] = host.loop.create_future()
        self._users: Pending = []
        self._task = tasks.start(self._hold)
        host.when_done(self._task.done(), self._fail_if_never_entered)

    async def entered(self) -> Outcome:
        while self._outcome is None:
            await self._entered.wait()
        return self._outcome

    def close(self, pending: Pending) -> None:
        """Exits the context once everything in `pending`, which may still use it, has ended."""
        if self._outcome is None:
            self._task.cancel([])
        self._users = pending.copy()
        resolve(self._released, None)
        pending.append(self._task.done())

    async def _hold(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                self._settle(Outcome(await self._enter(stack)))
                while not self._released.done():
                    with suppress(asyncio.CancelledError):  # The end of `asyncio.run`.
                        await asyncio.shield(self._released)
                if self._users:
                    await asyncio.wait(self._users)
        except BaseException as error:
            if being_cancelled(error):
                raise
            if self._outcome is None:
                self._settle(Outcome(error=error))
            else:
                self._host.run.cleanup_errors.append(error)

    async def _enter(self, stack: AsyncExitStack) -> Any:
        manager = self._factory()
        if asyncio.iscoroutine(manager) and not hasattr(manager, "__aenter__"):
            manager = await manager
        if hasattr(manager, "__aenter__"):
            return await stack.enter_async_context(manager)
        if hasattr(manager, "__enter__"):
            return stack.enter_context(manager)
        raise TypeError(f"resource must return a context manager, not {type(manager).__name__}")

    def _fail_if_never_entered(self) -> None:
        if self._outcome is None:
            self._settle(Outcome(error=self._host.run.aborted or cancelled_from_outside()))

    def _settle(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._entered.notify()


class Scope:
    """The resources of one dataset, outer or inner. They last through every pass of a `repeat`."""

    __slots__ = ("_resources",)

    def __init__(self) -> None:
        self._resources: dict[object, Resource] = {}

    def resource(self, tasks: TaskPool, owner: object, factory: Callable[[], Any]) -> Resource:
        if owner not in self._resources:
            self._resources[owner] = Resource(tasks, factory)
        return self._resources[owner]

    def close(self, pending: Pending) -> None:
        while self._resources:
            self._resources.popitem()[1].close(pending)
