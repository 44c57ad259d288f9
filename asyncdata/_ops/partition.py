"""`partition` of a source with random access: a run of indices, at which that is looked up."""

from __future__ import annotations

from functools import partial
from typing import Any

from asyncdata._ops.indexed import Indices
from asyncdata._ops.reindex import Reindex, linear
from asyncdata._ops.stable_split import refuse_unseeded
from asyncdata._plan.node import Node, plan_node


@plan_node
class PartIndices(Indices):
    kind = "partition"
    count: int
    index: int

    @property
    def label(self) -> str:
        return self.kind

    @property
    def share(self) -> tuple[int, int]:
        return self.count, self.index

    def outline(self) -> dict[str, Any]:
        return {"count": self.count, "index": self.index, "indices": self.values}

    def at_indices(self, indices: Node) -> Node:
        return Reindex(indices, partial(linear, 1, self.values.start), self)


def partitioned(node: Node, count: int, index: int) -> Node:
    if (of_files := node.partitioned(count, index)) is not None:
        return of_files
    refusal = ValueError(
        "partition has to follow a file reader, shuffle_blocks or a finite source with random "
        f"access, and not {node.label}. Move it up, or use shard"
    )
    if not isinstance(length := node.cardinality(), int):
        raise refusal
    if count > 1:
        refuse_unseeded(node)
    ours = range(length * index // count, length * (index + 1) // count)
    try:
        return node.at_indices(PartIndices(ours, count, index))
    except ValueError:
        raise refusal from None
