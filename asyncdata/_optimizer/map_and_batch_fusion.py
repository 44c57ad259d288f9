"""A map's workers write into the batch's arrays, and wake the loop once a batch."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._elements.collate import collate
from asyncdata._ops.batch import Batch
from asyncdata._ops.map import Map
from asyncdata._ops.rewritten.fused import Fused
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def map_and_batch_fusion(node: Node, planning: Planning) -> Node | None:
    if isinstance(node, Batch) and is_plain_batch(node) and isinstance(node.input, Map):
        filters = isinstance(node.input, Fused) and node.input.filters
        if not (node.fused or filters or node.input.call.tracks_calls):
            return replace(node, fused=True)
    return None


def is_plain_batch(node: Node) -> bool:
    return (
        type(node) is Batch
        and node.collate is collate
        and len(node.sizes) == 1
        and node.max_wait is None
    )
