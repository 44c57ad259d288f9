"""`skip`."""

from __future__ import annotations

from functools import partial
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._ops.reindex import Reindex, linear
from asyncdata._plan.bases import Positional
from asyncdata._plan.node import Cardinality, Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Skip(Positional):
    kind = "skip"
    count: int  # -1 skips all.

    def cardinality(self) -> Cardinality:
        if self.count < 0:
            return 0
        available = self.input.cardinality()
        return max(0, available - self.count) if isinstance(available, int) else available

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        left = cursor.get("left", self.count)
        if left < 0:
            return moved_on(cursor, 0, ended=True), 0
        skipped = left if count else 0
        before, moved = self.input.advanced(cursor.get("input", {}), skipped + count)
        moved = max(0, moved - skipped)
        return moved_on(cursor, moved, input=before, left=left - skipped), moved

    @property
    def is_noop(self) -> bool:
        return not self.count

    def at_indices(self, indices: Node) -> Node:
        return self.input.at_indices(Reindex(indices, partial(linear, 1, self.count), self))


@runs(Skip)
class SkipStage(UnaryStage[Skip]):
    kept = ("left",)
    needs_an_input_each = True
    keeps_positions = True

    def _setup(self, node: Skip) -> None:
        self.left = node.count
        self.ended = node.count < 0
        before = node.input
        if (
            self.left > 0
            and before.addressed(None)
            and not any(n.has_effects for n in before.walk())
        ):
            self.input.restore(before.advanced({}, self.left)[0])
            self.left = 0

    async def _read(self, n: int) -> list[Any]:
        while self.left and not self.input.finished:
            try:
                skipped = len(await self.input.read(self.left))
            except Failure as failure:
                if not failure.occupies_position:
                    raise
                skipped = 1
                self.ctx.run.dropped(failure)
            self.left -= skipped
        return await self.input.read(n)

    def _rewind(self, count: int) -> Saved | None:
        return self._with_input_rewound(count, left=0)
