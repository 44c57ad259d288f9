"""`pad_to`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.copying import copies
from asyncdata._runtime.node import Cardinality, UnaryNode, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage, UnaryStage


@plan_node
class PadTo(UnaryNode):
    kind = "pad_to"
    count: int
    value: Any

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.count,)

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.value,)

    def cardinality(self) -> Cardinality:
        return self.count

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return PadToStage(self, ctx, place)


class PadToStage(UnaryStage[Any]):
    kept = ("left",)

    def __init__(self, node: PadTo, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.left = node.count
        self._node = node

    async def _read(self, n: int) -> list[Any]:
        items = await self.input.read(max(1, min(n, self.left)))
        if len(items) > self.left:
            self.end_early()
            raise ValueError(f"pad_to({self._node.count}) was given more elements than that")
        if not items:
            items = copies([self._node.value] * min(n, self.left))
            self.meter.padded += len(items)
        self.left -= len(items)
        return items
