"""Which stages may follow a `rollout`: each of its batches has to reach one consumer, in order."""

from __future__ import annotations

from asyncdata._ops.map import Map
from asyncdata._ops.noop import NoOp
from asyncdata._plan.node import Node

_MAY_FOLLOW = frozenset(["map", "enumerate", "take", "ignore_errors", "prefetch", "background"])


def _may_follow(node: Node) -> bool:
    if isinstance(node, NoOp):
        node = node.stands_for
    return node.kind in _MAY_FOLLOW and not (isinstance(node, Map) and node.deterministic is False)


def final_rollout(plan: Node) -> Node | None:
    """The plan's rollout, if only stages that may follow one come after it."""
    while _may_follow(plan):
        plan = plan.inputs[0]
    return plan if plan.kind == "rollout" else None


def check_next_stage(plan: Node, longer: Node) -> None:
    if (rollout := final_rollout(plan)) is not None and final_rollout(longer) is not rollout:
        unordered = isinstance(longer, Map) and longer.deterministic is False
        refuse_rollout(plan, longer.label + " with deterministic=False" * unordered)


def refuse_rollout(plan: Node, follower: str) -> None:
    if (rollout := final_rollout(plan)) is not None:
        raise ValueError(
            f"{follower} cannot follow {rollout.label}, which counts one update for each batch that "
            "its consumer asks for. Only an ordered map, enumerate, take, ignore_errors, prefetch, "
            "background, to_torch and to_jax can"
        )
