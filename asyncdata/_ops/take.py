"""`take`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import INFINITE, Cardinality, Positional, moved_on, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage, UnaryStage


@plan_node
class Take(Positional):
    kind = "take"
    count: int  # -1 takes all.

    def cardinality(self) -> Cardinality:
        available = self.input.cardinality()
        if self.count < 0:
            return available
        if self.count == 0 or available is INFINITE:
            return self.count
        return min(available, self.count) if isinstance(available, int) else available

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.count,)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        left = cursor.get("left", self.count)
        wanted = count if left < 0 else min(count, left)
        before, moved = self.input.advanced(cursor.get("input", {}), wanted)
        left -= moved if left > 0 else 0
        return moved_on(cursor, moved, input=before, left=left, ended=not left), moved

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return TakeStage(self, ctx, place)


class TakeStage(UnaryStage[Any]):
    kept = ("left",)
    keeps_positions = True

    def __init__(self, node: Take, ctx: Context, place: Place) -> None:
        before = ctx.copy()
        before.limited = True
        super().__init__(node, ctx, place, before)
        self.left = node.count
        self.ended = node.count == 0

    async def _read(self, n: int) -> list[Any]:
        if self.left < 0:
            return await self.input.read(n)
        try:
            items = await self.input.read(min(n, self.left))
        except Failure as failure:
            self._use(failure.counts)
            raise
        self._use(len(items))
        return items

    def _use(self, count: int) -> None:
        self.left -= count
        if not self.left:
            self.end_early()
