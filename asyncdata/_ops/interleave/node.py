"""The node of `interleave`, `parallel_interleave` and `flat_map`."""

from __future__ import annotations

from collections.abc import Hashable

from asyncdata._base.checks import AUTOTUNE
from asyncdata._plan.bases import CallNode
from asyncdata._plan.identity import setting
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, plan_node
from asyncdata._plan.randomness import Seed


@plan_node
class Interleave(CallNode):
    kind = "interleave"
    can_rewind = False
    draws_decide_order = False
    cycle_length: int
    block_length: int
    seed: Seed  # For inner datasets that have none.
    concurrency: int | None = setting(default=None)
    deterministic: bool | None = setting(default=None)
    buffer_size: int = setting(default=AUTOTUNE)
    look_ahead: int = setting(default=AUTOTUNE)
    name: str | None = setting(default=None)
    # The number of elements in all the inputs, where a reader knows it.
    count: int | None = setting(default=None)

    @property
    def label(self) -> str:
        return self.name or self.call.label(self.kind)

    @property
    def place_key(self) -> Hashable:
        return (self.kind, self.call.identity, self.concurrency is None)

    def cardinality(self) -> Cardinality:
        if self.count is not None:
            return self.count
        count = self.input.cardinality()
        # With no end of inputs there is no end of elements, or else a wait that never ends.
        if count == 0 or (count is INFINITE and self.concurrency is not None):
            return count
        return UNKNOWN
