"""`unbatch`."""

from __future__ import annotations

from typing import Any

from asyncdata._elements import nest, tables
from asyncdata._elements.nest import Shape
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.identity import setting
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, plan_node
from asyncdata._stages.rewinding import RewindingStage
from asyncdata._stages.stage import MAX_READ, runs


@plan_node
class Unbatch(UnaryNode):
    kind = "unbatch"

    # Remembers the cardinality. `_count` walks the input more than once, which is exponential in
    # a chain of these nodes.
    _counted: list[Cardinality] = setting(default_factory=list, init=False)

    def cardinality(self) -> Cardinality:
        if not self._counted:
            self._counted.append(self._count())
        return self._counted[0]

    def _count(self) -> Cardinality:
        count, batch = self.input.cardinality(), self.input
        size = next(iter(self.input.shape()), None)
        if count == 0 or size == 0:
            return UNKNOWN if count is INFINITE else 0
        if batch.kind == "batch" and not batch.arguments()["drop_remainder"]:
            return batch.inputs[0].cardinality()
        if not isinstance(count, int):
            return count
        return UNKNOWN if size is None else count * size

    def shape(self) -> Shape:
        return self.input.shape()[1:]


@runs(Unbatch)
class UnbatchStage(RewindingStage[Unbatch]):
    """To rewind to a row, it reads that row's batch again, and passes over `skip` rows of it."""

    _rows = MAX_READ  # In the latest batch.

    def _wanted(self, n: int) -> int:
        sparse = self.inputs_for(n)  # Over `n` only if most batches are empty.
        return sparse if sparse > n else max(1, n // self._rows)

    def _feed_many(self, elements: list[Any]) -> None:
        for number, batch in enumerate(elements, self._fed - len(elements)):
            try:
                count = nest.common_length(batch, "the batch")
                rows = nest.rows(batch, tables.rows_of, count)
            except Exception as error:
                self._reject_input(number, error, batch)
                continue
            self._mark(number, self.skip)
            if self.skip:
                rows, self.skip = rows[self.skip :], 0
            self.hold(rows)
            self._made += len(rows)
            self._rows = count or self._rows
