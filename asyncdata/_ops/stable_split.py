"""Where a `split` has to go, so that an element is on the same side in every epoch."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._ops.filter import Filter
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.indexed import Indices
from asyncdata._ops.lookup import Gather, looked_up, narrowed
from asyncdata._ops.map import Map
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.sample import Sample
from asyncdata._ops.shuffle import Shuffle
from asyncdata._ops.split import Split
from asyncdata._runtime.node import Conduit, Node


def _unsettles(node: Node) -> bool:
    draws = isinstance(node, Map) and node.random is not None
    return draws or node.redraws or node.unseeded or isinstance(node, Repeat)


def beneath_reordering(plan: Node, low: float, high: float, seed: int) -> Node:
    culprits = [node for node in plan.walk() if _unsettles(node)]
    if not culprits:
        return narrowed(plan, lambda node: Split(node, low, high, seed))
    if isinstance(plan, Shuffle | Repeat | Map | Filter | Sample | Gather | Conduit):
        return replace(plan, input=beneath_reordering(plan.input, low, high, seed))
    if isinstance(plan, Permute) and isinstance(plan.input, Indices):
        members = Split(plan.input, low, high, seed)
        count = round(high * plan.length) - round(low * plan.length)
        return looked_up(members, replace(plan, input=Indices(range(count)), length=count))
    raise ValueError(
        f"split goes by position, and positions after {culprits[0].label} and {plan.label} are not "
        "the same in every epoch and process. Split first"
    )
