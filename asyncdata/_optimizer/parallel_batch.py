"""Large elements are copied into their batch on several threads."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._elements.collate import collate
from asyncdata._ops.batch import Batch
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def parallel_batch(node: Node, planning: Planning) -> Node | None:
    if isinstance(node, Batch) and node.collate is collate and not node.parallel:
        return replace(node, parallel=True)
    return None
