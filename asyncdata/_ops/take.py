"""`take`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import INFINITE, Cardinality, UnaryNode
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage, UnaryStage


@dataclass(frozen=True, slots=True, eq=False)
class Take(UnaryNode):
    kind = "take"
    count: int  # -1 takes all.

    def cardinality(self) -> Cardinality:
        available = self.input.cardinality()
        if self.count < 0:
            return available
        if self.count == 0 or available is INFINITE:
            return self.count
        return min(available, self.count) if isinstance(available, int) else available

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return TakeStage(self, ctx, place)


class TakeStage(UnaryStage[Any]):
    kept = ("left",)

    def __init__(self, node: Take, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.left = node.count
        self.ended = node.count == 0

    async def _read(self, n: int) -> list[Any]:
        if self.left < 0:
            return await self.input.read(n)
        items = await self.input.read(min(n, self.left))
        self.left -= len(items)
        if not self.left:
            self.end_early()
        return items
