"""The draws of `map(fn, random=RandomUniform(...))` move to a stage that makes them in bulk."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._ops.map import Map
from asyncdata._ops.rewritten.draw import Draw
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node
from asyncdata._plan.random_arguments import RandomUniform


def hoist_random_uniform(node: Node, planning: Planning) -> Node | None:
    if not (isinstance(node, Map) and isinstance(node.random, RandomUniform)):
        return None
    if not planning.reshapes("hoist_random_uniform", node, not node.call.tracks_calls):
        return None
    return replace(node, input=Draw(node.input, node.random), random=None, takes_pairs=True)
