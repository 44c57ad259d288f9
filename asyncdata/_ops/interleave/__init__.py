"""`interleave`, `parallel_interleave` and `flat_map`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from asyncdata._ops.interleave.parallel import ParallelInterleave
from asyncdata._ops.interleave.sequential import SequentialInterleave
from asyncdata._runtime.call_stage import CallNode
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import INFINITE, UNKNOWN, Cardinality, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.pumped import Gathering
from asyncdata._runtime.randomness import Seed
from asyncdata._runtime.stage import Stage


@plan_node
class Interleave(CallNode):
    kind = "interleave"
    draws_select = False
    cycle_length: int
    block_length: int
    seed: Seed  # For inner datasets that have none.
    concurrency: int | None = None
    deterministic: bool | None = None
    buffer_size: int = AUTOTUNE
    look_ahead: int = AUTOTUNE
    name: str | None = None
    count: int | None = None  # Of all the inputs' elements, where a reader knows it.

    @property
    def label(self) -> str:
        return self.name or self.call.label(self.kind)

    @property
    def identity(self) -> Hashable:
        return (self.kind, self.call.identity, self.concurrency is None)

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.cycle_length, self.block_length)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return (self.seed,)

    def cardinality(self) -> Cardinality:
        if self.count is not None:
            return self.count
        count = self.input.cardinality()
        # With no end of inputs there is no end of elements, or else a wait that never ends.
        if count == 0 or (count is INFINITE and self.concurrency is not None):
            return count
        return UNKNOWN

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        if self.concurrency is None:
            return Gathering(SequentialInterleave(self, ctx, place))
        return ParallelInterleave(self, ctx, place)
