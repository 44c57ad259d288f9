"""`throttle`."""

from __future__ import annotations

import asyncio
from typing import Any

from asyncdata._plan.bases import PassThrough
from asyncdata._plan.node import plan_node
from asyncdata._runtime.place import Role
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import PassThroughStage

_TICK = 0.001  # Timers are no finer than this, so one tick's elements leave together.
_CATCH_UP = 0.005  # It makes up for being this late. Longer idle time is not saved up as credit.


@plan_node
class Throttle(PassThrough):
    kind = "throttle"
    per_second: float


class Pace:
    """Kept in the `Place`, so that the rate holds across passes and inner datasets."""

    next_turn = float("-inf")


@runs(Throttle)
class ThrottleStage(PassThroughStage[Throttle]):
    def _setup(self, node: Throttle) -> None:
        self._pace = self.place.slot(Pace)
        self.place.role = Role.PACE

    async def _read(self, n: int) -> list[Any]:
        rate = self.node.per_second
        self.waiting = items = await self.input.read(max(1, min(n, int(rate * _TICK))))
        if items:
            now, due = self.host.clock(), self._pace.next_turn
            due = now if now > due + _CATCH_UP else due
            self._pace.next_turn = due + len(items) / rate
            if due > now:
                await asyncio.sleep(due - now)
        self.waiting = ()
        return items
