"""Neighbouring filters with one executor become one stage."""

from __future__ import annotations

from asyncdata._ops.filter import Filter
from asyncdata._ops.rewritten.fused import Fused
from asyncdata._optimizer.fusing import fuse, is_filter
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def filter_fusion(node: Node, planning: Planning) -> Node | None:
    if isinstance(node, Filter | Fused) and is_filter(node) and is_filter(node.input):
        return fuse("filter_fusion", node.input, node, planning)
    return None
