"""`skip`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import Cardinality, Positional, moved_on, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage, UnaryStage


@plan_node
class Skip(Positional):
    kind = "skip"
    count: int  # -1 skips all.

    def cardinality(self) -> Cardinality:
        if self.count < 0:
            return 0
        available = self.input.cardinality()
        return max(0, available - self.count) if isinstance(available, int) else available

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.count,)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        left = cursor.get("left", self.count)
        if left < 0:
            return moved_on(cursor, 0, ended=True), 0
        skipped = left if count else 0
        before, moved = self.input.advanced(cursor.get("input", {}), skipped + count)
        moved = max(0, moved - skipped)
        return moved_on(cursor, moved, input=before, left=left - skipped), moved

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return SkipStage(self, ctx, place)


class SkipStage(UnaryStage[Any]):
    kept = ("left",)
    keeps_positions = True

    def __init__(self, node: Skip, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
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
                if not failure.counts:
                    raise
                skipped = failure.delivered = True
            self.left -= skipped
        return await self.input.read(n)
