"""`concatenate`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Cardinality, Node, Shape, moved_on, plan_node, total
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage
from asyncdata._runtime.succession import Succession

_WARM_PARTS = 4  # Parts that keep their threads for the next pass.


@plan_node
class Concatenate(Node):
    kind = "concatenate"
    parts: tuple[Node, ...]

    @classmethod
    def of(cls, first: Node, second: Node) -> Concatenate:
        """One flat node, so that joining datasets in a loop does not deepen the plan."""
        sides = [side.parts if isinstance(side, cls) else (side,) for side in (first, second)]
        return cls(sides[0] + sides[1])

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    def cardinality(self) -> Cardinality:
        return total([part.cardinality() for part in self.parts])

    @property
    def arguments(self) -> tuple[object, ...]:
        return (len(self.parts),)

    def shape(self) -> Shape:
        axes = zip(*(part.shape() for part in self.parts), strict=False)
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)

    def addressed(self, deterministic: bool | None) -> bool:
        return all(part.addressed(deterministic) for part in self.parts)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        index = cursor.get("index", 0)
        part, moved = self.parts[index].advanced(cursor.get("part", {}), count)
        while moved < count and index + 1 < len(self.parts):
            index += 1
            part, more = self.parts[index].advanced({}, count - moved)
            moved += more
        return moved_on(cursor, moved, index=index, part=part, produced=True), moved

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return ConcatenateStage(self, ctx, place)


class ConcatenateStage(Succession):
    def __init__(self, node: Concatenate, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self._parts = node.parts

    def _part(self, index: int) -> Stage[Any] | None:
        if index >= _WARM_PARTS:
            self.place.child(index - 1, self._parts[index - 1]).dismiss_threads()
        return self.build(self._parts[index], index) if index < len(self._parts) else None
