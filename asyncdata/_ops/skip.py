"""`skip`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Cardinality, UnaryNode
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage, UnaryStage


@dataclass(frozen=True, slots=True, eq=False)
class Skip(UnaryNode):
    kind = "skip"
    count: int  # -1 skips all.

    def cardinality(self) -> Cardinality:
        if self.count < 0:
            return 0
        available = self.input.cardinality()
        return max(0, available - self.count) if isinstance(available, int) else available

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return SkipStage(self, ctx, place)


class SkipStage(UnaryStage[Any]):
    kept = ("left",)

    def __init__(self, node: Skip, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.left = node.count
        self.ended = node.count < 0

    async def _read(self, n: int) -> list[Any]:
        while self.left and not self.input.finished:
            skipped = await self.input.read(self.left)
            self.left -= len(skipped)
        return await self.input.read(n)
