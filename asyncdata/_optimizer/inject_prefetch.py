"""`autotune_buffers`: a tuned prefetch after each concurrent stage that has no `buffer_size`."""

from __future__ import annotations

from asyncdata._base.checks import AUTOTUNE
from asyncdata._ops.batch import Batch
from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.map import Map
from asyncdata._ops.prefetch import Prefetch
from asyncdata._plan.node import Node


def _needs_prefetch(node: Node) -> bool:
    if isinstance(node, Batch) and node.fused:
        return _needs_prefetch(node.input)
    concurrent = isinstance(node, Map | Interleave) and node.concurrency is not None
    return concurrent and getattr(node, "buffer_size", None) in (None, AUTOTUNE)


def inject_prefetch(node: Node, buffered: bool = False) -> Node:
    """`buffered` says that a prefetch follows the node already, or follows its fused batch."""
    buffers_input = isinstance(node, Prefetch) or (isinstance(node, Batch) and node.fused)
    node = node.with_inputs(tuple(inject_prefetch(each, buffers_input) for each in node.inputs))
    return Prefetch(node, AUTOTUNE) if _needs_prefetch(node) and not buffered else node
