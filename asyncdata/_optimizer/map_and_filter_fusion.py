"""A filter joins the map before it, so that what it rejects never leaves the worker."""

from __future__ import annotations

from asyncdata._ops.filter import Filter
from asyncdata._ops.map import Map
from asyncdata._ops.rewritten.fused import Fused
from asyncdata._optimizer.fusing import fuse, is_filter
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def map_and_filter_fusion(node: Node, planning: Planning) -> Node | None:
    if not (isinstance(node, Filter | Fused) and is_filter(node)):
        return None
    if isinstance(node.input, Map) and not is_filter(node.input):
        return fuse("map_and_filter_fusion", node.input, node, planning)
    return None
