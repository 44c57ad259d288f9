"""The `resource=` argument: a context manager held open by a task of its own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

from asyncdata._runtime.crew import Pending, being_cancelled
from asyncdata._runtime.errors import cancelled_from_outside
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.threads import Outcome, resolve

if TYPE_CHECKING:
    from asyncdata._runtime.host import Host
    from asyncdata._runtime.stage import Stage


class Resource:
    def __init__(self, host: Host, factory: Callable[[], Any]) -> None:
        self._host = host
        self._factory = factory
        self._outcome: Outcome | None = None
        self._entered = Signal(host)
        self._released: asyncio.Future[None] = host.loop.create_future()
        self._users: Pending = []
        self._work = host.crew.start(self._hold)
        host.when_done(self._work.done(), self._fail_if_never_entered)

    async def entered(self) -> Outcome:
        while self._outcome is None:
            await self._entered.wait()
        return self._outcome

    def close(self, pending: Pending) -> None:
        """Exits the context once everything in `pending`, which may still use it, has ended."""
        if self._outcome is None:
            self._work.cancel([])
        self._users = pending.copy()
        resolve(self._released, None)
        pending.append(self._work.done())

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

    def resource(self, host: Host, owner: object, factory: Callable[[], Any]) -> Resource:
        if owner not in self._resources:
            self._resources[owner] = Resource(host, factory)
        return self._resources[owner]

    def close(self, pending: Pending) -> None:
        while self._resources:
            self._resources.popitem()[1].close(pending)


async def resource_of(stage: Stage[Any], owner: object, factory: Callable[[], Any]) -> Any:
    """The value of a stage's resource. One that cannot be entered ends the stage."""
    outcome = await stage.ctx.scope.resource(stage.host, owner, factory).entered()
    if outcome.error is not None:
        stage.ended = True
        raise stage.fail(outcome.error, truncates=True)
    return outcome.value
