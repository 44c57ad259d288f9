"""Turning the states of all ranks' `lanes` stages into one for a rank of another count."""

from __future__ import annotations

from collections.abc import Sequence

from asyncdata._base.errors import StateError
from asyncdata._ops.lanes.node import Lanes
from asyncdata._plan.seeking import Saved

NEVER = 1 << 62  # The next step of a slot whose rank had ended.


def merged(node: Lanes, ranks: Sequence[Saved | None]) -> Saved:
    """`ranks` are in order, with None for one that had ended."""
    width = node.global_batch_size // len(ranks)
    steps = [step for rank in ranks for step in (rank["steps"] if rank else [NEVER] * width)]
    running = [rank for rank in ranks if rank]
    # Once a lane is spent, its rank gives fewer rows a step, and so its batches get ahead.
    if len(even := {step for r in running if not r["has_gaps"] for step in r["steps"]}) > 1:
        raise StateError(
            "cannot resume: the ranks were not all saved at the end "
            f"of one global step, but after {min(even)} to {max(even)} steps"
        )
    lanes: dict[int, Saved] = {}
    for index in node.lanes:
        copies = [rank["lanes"][index] for rank in running if index in rank["lanes"]]
        spent = {"row": 0, "spent": True, "inner": None}
        lanes[index] = min(copies, key=lambda lane: (lane["spent"], lane["row"]), default=spent)
    ours = steps[node.slots.start : node.slots.stop]
    return {**running[0], "ended": False, "steps": ours, "lanes": lanes}
