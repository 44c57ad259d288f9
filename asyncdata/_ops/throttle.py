"""`throttle`."""

from __future__ import annotations

import asyncio
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Conduit, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage, UnaryStage, unread

_TICK = 0.001  # Timers are no finer, so that much leaves together.
_CATCH_UP = 0.005  # Lateness up to this is made good. A longer pause earns no burst.


@plan_node
class Throttle(Conduit):
    kind = "throttle"
    per_second: float

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return ThrottleStage(self, ctx, place)


class ThrottleStage(UnaryStage[Any]):
    def __init__(self, node: Throttle, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self._rate = node.per_second
        self._waiting: list[Any] = []

    async def _read(self, n: int) -> list[Any]:
        self._waiting = await self.input.read(max(1, min(n, int(self._rate * _TICK))))
        if self._waiting:
            # Kept by the place, so that the pace holds across passes and inner datasets.
            now, due = self.host.clock(), self.place.next_turn
            due = now if now > due + _CATCH_UP else due
            self.place.next_turn = due + len(self._waiting) / self._rate
            if due > now:
                await asyncio.sleep(due - now)
        items, self._waiting = self._waiting, []
        return items

    def save(self) -> Saved:
        return unread(self.input.save(), self._waiting)

    def restore(self, saved: Saved) -> None:
        self.input.restore(saved)
