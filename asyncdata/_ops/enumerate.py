"""`enumerate`."""

from __future__ import annotations

from functools import partial
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._ops.reindex import Reindex, linear
from asyncdata._ops.zip import Zip
from asyncdata._plan.bases import OneToOne
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._stages.open_failures import CountedFailures
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Enumerate(OneToOne):
    kind = "enumerate"
    start: int

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        after, moved = OneToOne.advanced(self, cursor, count)
        return {**after, "index": cursor.get("index", self.start) + moved}, moved

    def at_indices(self, indices: Node) -> Node:
        numbers = Reindex(indices, partial(linear, 1, self.start), self)
        return Zip((numbers, self.input.at_indices(indices)))


@runs(Enumerate)
class EnumerateStage(UnaryStage[Enumerate]):
    kept = ("index",)

    def _input_context(self) -> Context:
        return self.ctx.replace(counts_errors=True)

    def _setup(self, node: Enumerate) -> None:
        self._counted = CountedFailures(self.ctx)
        self.index = node.start

    async def _read(self, n: int) -> list[Any]:
        try:
            items = list(enumerate(await self.input.read(n), self.index))
        except Failure as failure:
            if not failure.truncates:
                self.index += 1
                self._counted.add(failure)
            raise
        if items and self._counted.rows:
            self._counted.close()
        self.index += len(items)
        return items

    def _save(self, saved: Saved) -> None:
        saved.update(index=self.index - len(self._counted.to_take_back()), input=self.input.save())

    def _rewind(self, count: int) -> Saved | None:
        return self._with_input_rewound(count, index=self.index - count)
