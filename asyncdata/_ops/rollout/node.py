"""The node of `rollout`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from asyncdata._plan.bases import CallNode
from asyncdata._plan.identity import setting
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, plan_node


@plan_node
class Rollout(CallNode):
    kind = "rollout"
    can_rewind = False
    batch_size: int
    max_lag: int
    keep: Callable[[Any], Any] | None
    late: str
    concurrency: int = setting()
    name: str | None = setting()

    @property
    def label(self) -> str:
        return self.name or self.call.label(self.kind)

    @property
    def most_under_way(self) -> int:
        return (self.max_lag + 1) * self.batch_size

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        if self.keep is None and isinstance(count, int) and self.late != "drop":
            return -(-count // self.batch_size)
        return INFINITE if self.keep is None and count is INFINITE else UNKNOWN
