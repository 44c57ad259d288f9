"""Neighbouring maps with like settings become one stage."""

from __future__ import annotations

from asyncdata._ops.map import Map
from asyncdata._optimizer.fusing import fuse, is_map
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def map_fusion(node: Node, planning: Planning) -> Node | None:
    if isinstance(node, Map) and is_map(node) and is_map(node.input):
        return fuse("map_fusion", node.input, node, planning)
    return None
