"""`filter(RandomUniform(seed=s) < rate)` becomes `sample(rate, seed=s)`."""

from __future__ import annotations

from asyncdata._ops.filter import RandomFilter
from asyncdata._ops.sample import Sample
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def filter_with_random_uniform_fusion(node: Node, planning: Planning) -> Node | None:
    if not isinstance(node, RandomFilter):
        return None
    random, limit = node.predicate.random, node.predicate.limit
    # Scaling the limit to another range could round it past a draw.
    if not planning.reshapes(
        "filter_with_random_uniform_fusion", node, (random.low, random.high) == (0, 1)
    ):
        return None
    return Sample(node.input, limit, random._seed)
