"""`interleave`, `parallel_interleave` and `flat_map`."""

from __future__ import annotations

from typing import Any

from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.interleave.parallel import ParallelInterleave
from asyncdata._ops.interleave.sequential import SequentialInterleave
from asyncdata._runtime.context import Context
from asyncdata._runtime.place import Place
from asyncdata._stages.buffered import CoalescingStage
from asyncdata._stages.stage import Stage, runs

__all__ = ["Interleave"]


@runs(Interleave)
def _open(node: Interleave, ctx: Context, place: Place) -> Stage[Any]:
    if node.concurrency is None:
        return CoalescingStage(SequentialInterleave(node, ctx, place))
    return ParallelInterleave(node, ctx, place)
