"""The next pass's shuffle buffer fills while this one drains."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._ops.repeat import Repeat
from asyncdata._ops.shuffle import Shuffle
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.node import Node


def shuffle_and_repeat_fusion(node: Node, planning: Planning) -> Node | None:
    if not isinstance(node, Repeat) or node.fills_ahead or planning.strictly_bounded:
        return None
    return replace(node, fills_ahead=True) if isinstance(node.input, Shuffle) else None
