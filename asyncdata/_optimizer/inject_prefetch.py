"""`autotune_buffers`: a tuned prefetch after each concurrent stage that has no `buffer_size`."""

from __future__ import annotations

from asyncdata._ops.interleave import Interleave
from asyncdata._ops.map import Map
from asyncdata._ops.prefetch import Prefetch
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.node import Node


def inject_prefetch(node: Node, buffered: bool = False) -> Node:
    inputs = tuple(inject_prefetch(each, isinstance(node, Prefetch)) for each in node.inputs)
    node = node.with_inputs(inputs)
    if buffered or not isinstance(node, Map | Interleave) or node.concurrency is None:
        return node
    return Prefetch(node, AUTOTUNE) if node.buffer_size in (None, AUTOTUNE) else node
