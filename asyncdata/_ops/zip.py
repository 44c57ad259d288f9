"""`zip`."""

from __future__ import annotations

from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._elements.nest import Shape
from asyncdata._plan.bases import MultiInputNode
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.context import Context
from asyncdata._stages.multi_input import MultiInputStage
from asyncdata._stages.open_failures import CountedFailures
from asyncdata._stages.stage import runs, unread


@plan_node
class Zip(MultiInputNode):
    kind = "zip"

    def cardinality(self) -> Cardinality:
        counts = [part.cardinality() for part in self.parts]
        if UNKNOWN in counts and 0 not in counts:
            return UNKNOWN
        return min((count for count in counts if isinstance(count, int)), default=INFINITE)

    def shape(self) -> Shape:
        return max((part.shape() for part in self.parts), key=lambda s: bool(s and s[0]))[:1]

    def addressed(self, deterministic: bool | None) -> bool:
        return all(part.addressed(deterministic) for part in self.parts)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        cursors: list[Saved] = cursor.get("inputs") or [{}] * len(self.parts)
        pairs = list(zip(self.parts, cursors, strict=True))
        alone = [part.advanced(before, count) for part, before in pairs]
        moved = min(reach for _, reach in alone)
        inputs = [
            after if reach == moved else part.advanced(before, moved)[0]
            for (part, before), (after, reach) in zip(pairs, alone, strict=True)
        ]
        return moved_on(cursor, moved, inputs=inputs), moved

    def at_indices(self, indices: Node) -> Node:
        return Zip(tuple(part.at_indices(indices) for part in self.parts))


@runs(Zip)
class ZipStage(MultiInputStage[Zip]):
    def _input_context(self) -> Context:
        return self.ctx.replace(counts_errors=True)

    def _setup(self, node: Zip) -> None:
        self._counted = CountedFailures(self.ctx)

    def expect(self, count: int, is_exact: bool = True) -> None:
        for each, queue in zip(self.inputs, self.queues, strict=True):
            each.expect(max(0, count - len(queue)), is_exact)

    async def _read(self, n: int) -> list[Any]:
        for slot, queue in enumerate(self.queues):
            if not queue:
                await self._refill(slot, n)
            if not queue:
                await self._counted.wait_to_end()
                self.end_early()
                return []
            n = min(n, len(queue))
        columns = [pop_many(queue, n) for queue in self.queues]
        rows = list(zip(*columns, strict=True))
        # An error is read alone, so it can only be first. Its row is dropped, to keep the pairs.
        if failures := [each for each in rows[0] if isinstance(each, Failure)]:
            self.hold(failures + rows[1:])
            self._counted.add(*rows[0])
            return []
        if self._counted.rows:
            self._counted.close()
        return rows

    def _save(self, saved: Saved) -> None:
        rows = self._counted.to_take_back()
        saved["inputs"] = [
            unread(each, [*(row[slot] for row in rows), *self.queues[slot]])
            for slot, each in enumerate(self.inputs)
        ]

    def _rewind(self, count: int) -> Saved | None:
        return self._inputs_rewound([count] * len(self.inputs))
