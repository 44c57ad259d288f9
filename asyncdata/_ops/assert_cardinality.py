"""`assert_cardinality`."""

from __future__ import annotations

from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._plan.bases import Selection
from asyncdata._plan.node import Cardinality, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class AssertCardinality(Selection):
    kind = "assert_cardinality"
    count: int

    @property
    def inputs_per_output(self) -> int:
        return 1

    def cardinality(self) -> Cardinality:
        return self.count


@runs(AssertCardinality)
class AssertCardinalityStage(UnaryStage[AssertCardinality]):
    """A cardinality holds only if no element fails, so errors can excuse a pass that is too short."""

    kept = ("seen", "has_failed")

    def _setup(self, node: AssertCardinality) -> None:
        self.seen = 0
        self.has_failed = False

    async def _read(self, n: int) -> list[Any]:
        count = self.node.count
        try:
            items = await self.input.read(max(1, min(n, count - self.seen)))
        except Failure:
            self.has_failed = True
            raise
        self.seen += len(items)
        if self.seen > count or (not items and self.seen < count and not self.has_failed):
            self.end_early()
            found = "more elements" if items else f"only {self.seen:,}"
            raise ValueError(f"assert_cardinality({count}) was given {found}")
        return items

    def _rewind(self, count: int) -> Saved | None:
        return self._with_input_rewound(count, seen=self.seen - count, has_failed=self.has_failed)
