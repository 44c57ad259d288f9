"""`pad_to`."""

from __future__ import annotations

from typing import Any

from asyncdata._elements.copying import copies
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import Cardinality, plan_node
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class PadTo(UnaryNode):
    kind = "pad_to"
    count: int
    value: Any

    def cardinality(self) -> Cardinality:
        return self.count


@runs(PadTo)
class PadToStage(UnaryStage[PadTo]):
    kept = ("left",)

    def _setup(self, node: PadTo) -> None:
        self.left = node.count

    async def _read(self, n: int) -> list[Any]:
        items = await self.input.read(max(1, min(n, self.left)))
        if len(items) > self.left:
            self.end_early()
            raise ValueError(f"pad_to({self.node.count}) was given more elements than that")
        if not items:
            items = copies([self.node.value] * min(n, self.left))
            self.meter.padded += len(items)
        self.left -= len(items)
        return items
