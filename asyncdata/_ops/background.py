"""`background`: a prefetch whose input runs on a loop of its own."""

from __future__ import annotations

import asyncio
import concurrent.futures
from typing import Any

from asyncdata._ops.prefetch import Prefetch, PrefetchStage
from asyncdata._runtime.context import Context
from asyncdata._runtime.crew import Pending
from asyncdata._runtime.loop_thread import LoopThread
from asyncdata._runtime.node import plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.signal import Deferred
from asyncdata._runtime.stage import Stage


@plan_node
class Background(Prefetch):
    kind = "background"

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return BackgroundStage(self, ctx, place)


class BackgroundStage(PrefetchStage):
    def __init__(self, node: Background, ctx: Context, place: Place) -> None:
        if place.loop_thread is None:
            place.loop_thread = LoopThread(ctx.run)
            ctx.host.children.append(place.loop_thread)
        there = ctx.copy()
        there.host = self._there = place.loop_thread.host
        self._inner_scope = None if ctx.scope is ctx.host.scope else Scope()
        there.scope = self._inner_scope or there.host.scope
        super().__init__(node, ctx, place, there)
        place.executor = "thread"
        self._started = False
        self._announce = Deferred(self._there, self.output.notify_threadsafe)

    def _on_output(self) -> None:
        self._announce()

    def _refill(self) -> None:
        if self._started:
            self.pump.space.notify_threadsafe()
        else:
            self._started = True
            self._there.post(self._start_there)

    def _start_there(self) -> None:
        self._there.roots.add(self.pump)
        self.pump.start()

    def _close(self, pending: Pending) -> None:
        closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        closed.set_running_or_notify_cancel()
        if not self._there.stopping and self._there.post(self._close_there, closed):
            pending.append(asyncio.wrap_future(closed, loop=self.host.loop))

    def _close_there(self, closed: concurrent.futures.Future[None]) -> None:
        pending: Pending = []
        self._there.roots.discard(self.pump)
        try:
            self.pump.close(pending)
            if self._inner_scope is not None:
                self._inner_scope.close(pending)
        finally:
            if pending:
                self._there.when_done(asyncio.gather(*pending), lambda: closed.set_result(None))
            else:
                closed.set_result(None)
