"""`prefetch`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Conduit, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.pump import Pump
from asyncdata._runtime.pumped import PumpedStage
from asyncdata._runtime.stage import Stage

_DEFAULT_SIZE = 8


@plan_node
class Prefetch(Conduit):
    kind = "prefetch"
    buffer_size: int

    @property
    def description(self) -> str:
        return f"{self.kind}({'AUTOTUNE' if self.buffer_size == AUTOTUNE else self.buffer_size})"

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return PrefetchStage(self, ctx, place, ctx)


class PrefetchStage(PumpedStage[Any]):
    def __init__(self, node: Prefetch, ctx: Context, place: Place, input_ctx: Context) -> None:
        super().__init__(ctx, place)
        default = min(_DEFAULT_SIZE, ctx.run.max_read_ahead)
        self._capacity = place.setting("buffer_size", node.buffer_size, default)
        self._capacity.most = ctx.run.options.max_read_ahead
        stage = self.build(node.input, ctx=input_ctx)
        self.pump = Pump(stage, place, self._on_output, self._capacity)

    def _on_output(self) -> None:
        self.output.notify()

    def _refill(self) -> None:
        self.pump.start()
        self.pump.space.notify()

    async def _read(self, n: int) -> list[Any]:
        capacity, ready = self._capacity, self.pump.buffer.ready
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
