"""`background`: a prefetch whose input runs on a loop of its own."""

from __future__ import annotations

import asyncio
import concurrent.futures

from asyncdata._ops.prefetch import Prefetch, PrefetchStage
from asyncdata._plan.node import plan_node
from asyncdata._runtime.context import Context
from asyncdata._runtime.loop_thread import LoopThread
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.signal import Deferred
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.stage import runs


@plan_node
class Background(Prefetch):
    kind = "background"


@runs(Background)
class BackgroundStage(PrefetchStage):
    """The methods that end in `_there` run on the input's loop."""

    def _input_context(self) -> Context:
        self._input_host = self.place.slot(LoopThread, self._start_loop).host
        self._inner_scope = None if self.ctx.scope is self.host.scope else Scope()
        return self.ctx.replace(
            host=self._input_host, scope=self._inner_scope or self._input_host.scope
        )

    def _start_loop(self) -> LoopThread:
        self.host.children.append(thread := LoopThread(self.ctx.run, self.host.peers))
        return thread

    def _setup(self, node: Prefetch) -> None:
        super()._setup(node)
        self.place.executor = "thread"
        self._started = False
        self._notify_reader = Deferred(self._input_host, self.output.notify_threadsafe)

    def _on_output(self) -> None:
        self._notify_reader()

    def _refill(self) -> None:
        if self._started:
            self.read_ahead.space.notify_threadsafe()
        else:
            self._started = True
            self._input_host.post(self._start_there)

    def _start_there(self) -> None:
        self._input_host.roots.add(self.read_ahead)
        self.read_ahead.start()

    def _close(self, pending: Pending) -> None:
        closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        closed.set_running_or_notify_cancel()
        if not self._input_host.stopping and self._input_host.post(self._close_there, closed):
            pending.append(asyncio.wrap_future(closed, loop=self.host.loop))

    def _close_there(self, closed: concurrent.futures.Future[None]) -> None:
        pending: Pending = []
        self._input_host.roots.discard(self.read_ahead)
        try:
            self.read_ahead.close(pending)
            if self._inner_scope is not None:
                self._inner_scope.close(pending)
        finally:
            if pending:
                self._input_host.when_done(
                    asyncio.gather(*pending), lambda: closed.set_result(None)
                )
            else:
                closed.set_result(None)
