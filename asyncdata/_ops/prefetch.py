"""`prefetch`."""

from __future__ import annotations

from typing import Any

from asyncdata._base.checks import AUTOTUNE
from asyncdata._plan.bases import PassThrough
from asyncdata._plan.node import plan_node
from asyncdata._runtime.context import Context
from asyncdata._stages.buffered import BufferedStage
from asyncdata._stages.read_ahead import ReadAhead
from asyncdata._stages.stage import NO_END, runs

_DEFAULT_SIZE = 8


@plan_node
class Prefetch(PassThrough):
    kind = "prefetch"
    buffer_size: int

    @property
    def description(self) -> str:
        return f"{self.kind}({'AUTOTUNE' if self.buffer_size == AUTOTUNE else self.buffer_size})"

    @property
    def is_noop(self) -> bool:
        return not self.buffer_size


@runs(Prefetch)
class PrefetchStage(BufferedStage[Prefetch]):
    def _input_context(self) -> Context:
        return self.ctx

    def _setup(self, node: Prefetch) -> None:
        default = min(_DEFAULT_SIZE, self.ctx.run.max_read_ahead)
        self._capacity = self.place.setting("buffer_size", node.buffer_size, default)
        self._capacity.most = self.ctx.run.options.max_read_ahead
        stage = self.build(node.input, ctx=self._input_context())
        self.read_ahead = ReadAhead(stage, self.place, self._on_output, self._capacity)

    def _on_output(self) -> None:
        self.output.notify()

    def _refill(self) -> None:
        self.read_ahead.start()
        self.read_ahead.space.notify()

    def expect(self, count: int, is_exact: bool = True) -> None:
        limits = is_exact and self.follows_repeat
        self.read_ahead.horizon = self.position + count if limits else NO_END

    async def _read(self, n: int) -> list[Any]:
        if self.read_ahead.horizon < self.position + n:
            self.read_ahead.horizon = self.position + n
        capacity, ready = self._capacity, self.read_ahead.buffer.ready
        if capacity.tunable:
            # It follows a rise in demand at once, and a fall over some reads.
            wanted = max(2 * n, capacity.value * 15 // 16, capacity.start)
            capacity.value = max(min(wanted, self.ctx.run.max_read_ahead), capacity.least)
        if not ready():
            self._refill()
            await self.output.until(ready)
        try:
            return self._take(n)
        finally:
            self._refill()
