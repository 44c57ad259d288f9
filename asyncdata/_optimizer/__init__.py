"""Rewrites from plan to plan."""

from __future__ import annotations

from asyncdata._optimizer.inject_prefetch import inject_prefetch
from asyncdata._runtime.node import Node
from asyncdata._runtime.options import Options


def optimized(plan: Node, options: Options) -> Node:
    tuning = options.optimization
    if tuning.autotune_buffers and tuning.autotune is not False and options.max_read_ahead is None:
        return inject_prefetch(plan)
    return plan
