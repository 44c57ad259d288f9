"""Keeping `split` and `shard` from seeing other positions in another epoch or process."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._ops.filter import Filter
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.indexed import Gather, Indices
from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.keyed import Keyed
from asyncdata._ops.lookup import insert_before_lookups
from asyncdata._ops.map import Map
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.sample import Sample
from asyncdata._ops.shuffle import Shuffle
from asyncdata._ops.split import Split
from asyncdata._plan.bases import PassThrough
from asyncdata._plan.node import Node
from asyncdata._plan.randomness import UNSEEDED_BEFORE_SHARD


def _changes_positions(node: Node) -> bool:
    draws = isinstance(node, Map) and node.random is not None
    return draws or node.redraws or node.unseeded or isinstance(node, Repeat)


def insert_split(plan: Node, low: float, high: float, seed: int) -> Node:
    """Adds a `Split`, before every stage whose order or draws differ by epoch or process."""
    obstacles = [node for node in plan.walk() if _changes_positions(node)]
    if not obstacles:
        return insert_before_lookups(plan, lambda node: Split(node, low, high, seed))
    if isinstance(plan, Shuffle | Repeat | Map | Filter | Sample | Gather | PassThrough):
        return replace(plan, input=insert_split(plan.input, low, high, seed))
    if isinstance(plan, Permute) and type(plan.input) is Indices:  # Not those of a `partition`.
        members = Split(plan.input, low, high, seed)
        count = round(high * plan.length) - round(low * plan.length)
        return members.at_indices(replace(plan, input=Indices(range(count)), length=count))
    stages = dict.fromkeys((node.written or node).label for node in (obstacles[0], plan))
    raise ValueError(
        f"split goes by position, and positions after {' and '.join(stages)} are not "
        "the same in every epoch and process. Split first"
    )


def refuse_unseeded(plan: Node) -> None:
    """For a `shard`: a stage with no seed would give each rank another order."""
    for node in plan.walk():
        if node.unseeded:
            raise ValueError(UNSEEDED_BEFORE_SHARD.format(node.label))
        # These can select by a map's draws.
        if isinstance(node, Filter | Keyed | Interleave) or node.kind in ("unique", "transform"):
            for each in node.walk():
                if isinstance(each, Map) and not all(seed.given for seed in each.seeds):
                    raise ValueError(UNSEEDED_BEFORE_SHARD.format(each.label))
