"""An operator whose arguments make it do nothing, such as `take(-1)`."""

from __future__ import annotations

from typing import Any

from asyncdata._ops.prefetch import Prefetch
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.sample import Sample
from asyncdata._ops.shard import Shard
from asyncdata._ops.shuffle import Shuffle
from asyncdata._ops.skip import Skip
from asyncdata._ops.take import Take
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Conduit, Node, UnaryNode, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage, UnaryStage


@plan_node
class NoOp(Conduit):
    kind = "noop"
    stands_for: Node

    @property
    def label(self) -> str:
        return self.stands_for.label

    @property
    def signature(self) -> str:
        return self.stands_for.signature

    @property
    def description(self) -> str:
        return self.stands_for.description

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return NoOpStage(self, ctx, place)


class NoOpStage(UnaryStage[Any]):
    keeps_positions = True

    async def _read(self, n: int) -> list[Any]:
        return await self.input.read(n)

    def save(self) -> Saved:
        return self.input.save()

    def restore(self, saved: Saved) -> None:
        self.input.restore(saved)


def or_noop(node: UnaryNode) -> Node:
    """So that it leaves no trace in a saved state, whether or not the optimizer drops it."""
    match node:
        case Take(count=-1) | Skip(count=0) | Repeat(count=1) | Shard(num_shards=1):
            return NoOp(node.input, node)
        case Prefetch(buffer_size=0) | Shuffle(buffer_size=1) | Sample(rate=1):
            return NoOp(node.input, node)
    return node
