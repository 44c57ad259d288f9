"""Drops `take(-1)`, `skip(0)`, `repeat(1)`, `prefetch(0)`, `shard(1, 0)` and their like."""

from __future__ import annotations

from asyncdata._ops.noop import NoOp
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def noop_elimination(node: Node, planning: Planning) -> Node | None:
    return node.input if isinstance(node, NoOp) else None
