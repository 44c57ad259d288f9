"""An operator whose arguments make it do nothing, such as `take(-1)`."""

from __future__ import annotations

from typing import Any

from asyncdata._plan.bases import PassThrough, UnaryNode
from asyncdata._plan.identity import Identity
from asyncdata._plan.node import Node, plan_node
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import PassThroughStage


@plan_node
class NoOp(PassThrough):
    kind = "noop"
    stands_for: Node

    @property
    def label(self) -> str:
        return self.stands_for.label

    @property
    def written(self) -> Identity | None:
        return self.stands_for.written

    @property
    def description(self) -> str:
        return self.stands_for.description


@runs(NoOp)
class NoOpStage(PassThroughStage[NoOp]):
    keeps_positions = True

    async def _read(self, n: int) -> list[Any]:
        return await self.input.read(n)


def or_noop(node: UnaryNode) -> Node:
    """Wraps an operator that does nothing, so that a saved state never has a layer for it."""
    return NoOp(node.input, node) if node.is_noop else node
