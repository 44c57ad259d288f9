"""Moves `take`, `skip` and `shard` ahead of a prefetch, and of a pure, ordered map."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._ops.map import Map
from asyncdata._ops.noop import NoOp
from asyncdata._ops.prefetch import Prefetch
from asyncdata._ops.shard import Shard
from asyncdata._ops.skip import Skip
from asyncdata._ops.take import Take
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import Node


def reorder_data_discarding_ops(node: Node, planning: Planning) -> Node | None:
    if not isinstance(node, Take | Skip | Shard):
        return None
    # A buffer that moves to after a shard reads `num_shards` times as far ahead in the source.
    if isinstance(node, Shard) and planning.strictly_bounded and not planning.replaying:
        return None
    passed: list[UnaryNode] = []
    before = node.input
    while isinstance(before, Prefetch | NoOp):  # A state does not show whether these were there.
        passed.append(before)
        before = before.input
    if type(before) is Map and before.random is None and not before.takes_pairs:
        deterministic = (
            planning.options.deterministic if before.deterministic is None else before.deterministic
        )
        ordered = before.concurrency is None or deterministic is not False
        movable = before.call.pure and ordered and not before.call.tracks_calls
        if planning.reshapes("reorder_data_discarding_ops", before, movable):
            passed.append(
                replace(
                    before,
                    numbering=_renumbered(before.numbering, node),
                    deterministic=True if before.concurrency else before.deterministic,
                )
            )
    if all(isinstance(each, NoOp) for each in passed):
        return None
    moved: Node = replace(node, input=passed[-1].input)
    for each in reversed(passed):
        moved = replace(each, input=moved)
    return moved


def _renumbered(numbering: tuple[int, int], node: Take | Skip | Shard) -> tuple[int, int]:
    """A map's `numbering` once `node` comes before it, so that errors name the same positions."""
    first, step = numbering
    if isinstance(node, Shard):
        return first + step * node.index, step * node.num_shards
    return first + step * (node.count if isinstance(node, Skip) else 0), step
