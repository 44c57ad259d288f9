"""`take`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from asyncdata._base.errors import Failure, StateError
from asyncdata._plan.bases import Positional
from asyncdata._plan.node import INFINITE, Cardinality, Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._runtime.context import Context
from asyncdata._stages.stage import NO_END, runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Take(Positional):
    kind = "take"
    count: int  # -1 takes all. A `NoOp` then runs in its place.

    @property
    def inputs_per_output(self) -> int:
        return 1

    def cardinality(self) -> Cardinality:
        available = self.input.cardinality()
        if self.count == 0 or available is INFINITE:
            return self.count
        return min(available, self.count) if isinstance(available, int) else available

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        left = cursor.get("left", self.count)
        before, moved = self.input.advanced(cursor.get("input", {}), min(count, left))
        left -= moved
        return moved_on(cursor, moved, input=before, left=left, ended=not left), moved

    @property
    def is_noop(self) -> bool:
        return self.count < 0

    def at_indices(self, indices: Node) -> Node:
        return self.input.at_indices(indices)


@runs(Take)
class TakeStage(UnaryStage[Take]):
    kept = ("left",)
    keeps_positions = True

    def _input_context(self) -> Context:
        return self.ctx.replace(limited=True, extendable=False)

    def _setup(self, node: Take) -> None:
        self.left = node.count
        self.ended = node.count == 0
        self._is_exact = True  # Until an error goes uncounted, since more of those may follow.

    async def _read(self, n: int) -> list[Any]:
        self.input.expect(min(self.left, max(n, self.horizon - self.position)), self._is_exact)
        try:
            items = await self.input.read(min(n, self.left))
        except Failure as failure:
            if failure.occupies_position:
                self.ctx.run.dropped(failure)  # A call made again would be counted again.
                self._use(1)
            else:
                self._is_exact = False
            raise
        self._use(len(items))
        return items

    def expect(self, count: int, is_exact: bool = True) -> None:
        self.horizon = self.position + count if is_exact else NO_END

    def _use(self, count: int) -> None:
        self.left -= count
        if not self.left:
            self.end_early()

    def _rewind(self, count: int) -> Saved | None:
        with suppress(StateError):
            return self._with_input_rewound(count, left=self.left + count)
        return None

    def take_back(self, outputs: list[Any]) -> Saved | None:
        if self.held or Failure in map(type, outputs):
            return None
        common = {"position": self.position - len(outputs), "held": [], "ended": False}
        with suppress(StateError):
            before = self.input.take_back(outputs)
            return before and {**common, "left": self.left + len(outputs), "input": before}
        return None

    def _save(self, saved: Saved) -> None:
        try:
            super()._save(saved)
        except StateError:
            # Once finished, it needs its input's state only for a restore with a larger count.
            if not self.ended:
                raise
