"""A sequential, pure map gets tuned concurrency."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._base.checks import AUTOTUNE
from asyncdata._ops.map import Map
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def map_parallelization(node: Node, planning: Planning) -> Node | None:
    if not isinstance(node, Map) or node.concurrency is not None or not node.call.pure:
        return None
    if planning.options.optimization.autotune is False or planning.strictly_bounded:
        return None
    # A resource may not be safe for several calls at once, and the user's limits have to hold.
    if node.call.resource is not None or node.buffer_size is not None or node.call.tracks_calls:
        return None
    return replace(node, concurrency=AUTOTUNE, deterministic=True)
