"""`range`, `from_items` and `from_arrays`: sources in memory, addressed by index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from asyncdata._elements import nest
from asyncdata._elements.nest import Shape
from asyncdata._ops.reindex import ConvertingStage
from asyncdata._plan.bases import OneToOne
from asyncdata._plan.fingerprint import sample_of
from asyncdata._plan.identity import Identity
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._stages.stage import Stage, runs


class Indexed(Node):
    __slots__ = ()

    def cardinality(self) -> int:
        raise NotImplementedError

    def between(self, start: int, stop: int) -> list[Any]:
        raise NotImplementedError

    def at(self, indices: list[int]) -> list[Any]:
        raise NotImplementedError

    def addressed(self, deterministic: bool | None) -> bool:
        return True

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        start = cursor.get("index", 0)
        moved = min(count, self.cardinality() - start)
        return moved_on(cursor, moved, index=start + moved), moved

    def at_indices(self, indices: Node) -> Node:
        return Gather(indices, self)


@plan_node
class Range(Indexed):
    kind = "range"
    values: range

    def cardinality(self) -> int:
        values = self.values  # `len` stops at 2**63.
        return -((values.start - values.stop) // values.step) if values else 0

    def between(self, start: int, stop: int) -> list[Any]:
        return list(self.values[start:stop])

    def at(self, indices: list[int]) -> list[Any]:
        return list(map(self.values.__getitem__, indices))


@plan_node
class Indices(Range):
    """The indices that `from_source` looks up."""

    @property
    def label(self) -> str:
        return ""

    def at_indices(self, indices: Node) -> Node:
        return indices


@plan_node
class Items(Indexed):
    kind = "from_items"
    items: Sequence[Any]

    def cardinality(self) -> int:
        return len(self.items)

    def between(self, start: int, stop: int) -> list[Any]:
        return list(self.items[start:stop])

    def at(self, indices: list[int]) -> list[Any]:
        return list(map(self.items.__getitem__, indices))

    def shape(self) -> Shape:
        return _common_shape(self.items)

    def outline(self) -> dict[str, Any]:
        return {"count": len(self.items), "sample": sample_of(self.items)}


@plan_node
class ReturnedList(Items):
    """A list from an interleave's function, which might not make the same one again."""

    def outline(self) -> dict[str, Any]:
        return {}


@plan_node
class Arrays(Indexed):
    kind = "from_arrays"
    structure: Any
    length: int

    def cardinality(self) -> int:
        return self.length

    def between(self, start: int, stop: int) -> list[Any]:
        return nest.rows(self.structure, lambda leaf: list(leaf[start:stop]), stop - start)

    def at(self, indices: list[int]) -> list[Any]:
        return nest.rows(self.structure, lambda leaf: [leaf[i] for i in indices], len(indices))

    def shape(self) -> Shape:
        shapes = [getattr(leaf, "shape", ())[1:] for _, leaf in nest.leaves(self.structure)]
        return tuple(sizes[0] for sizes in takewhile(_all_equal, zip(*shapes, strict=False)))

    def outline(self) -> dict[str, Any]:
        leaves = nest.leaves(self.structure)
        shapes = {path: tuple(getattr(leaf, "shape", ()))[1:] for path, leaf in leaves}
        return {"length": self.length, "row_shapes": shapes}


@plan_node
class Gather(OneToOne):
    """The elements of a source in memory, at the indices that its input gives."""

    kind = "gather"
    source: Indexed

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def written(self) -> Identity | None:
        return self.source

    def shape(self) -> Shape:
        return self.source.shape()

    def at_indices(self, indices: Node) -> Node:
        return replace(self, input=self.input.at_indices(indices))

    def converted(self, indices: list[int]) -> list[Any]:
        return self.source.at(indices)


runs(Gather)(ConvertingStage)


def _all_equal(sizes: Sequence[int]) -> bool:
    return len(set(sizes)) == 1


def _common_shape(items: Sequence[Any]) -> Shape:
    try:
        lengths = [nest.common_length(item, "") for item in items]
    except ValueError:
        return ()
    return (lengths[0],) if _all_equal(lengths) else ()


@runs(Indexed)
class IndexedStage(Stage[Indexed]):
    kept = ("index",)

    def _setup(self, node: Indexed) -> None:
        self.index = 0
        self._length = node.cardinality()

    async def _read(self, n: int) -> list[Any]:
        start = self.index
        self.ended = start + n >= self._length
        self.index = self._length if self.ended else start + n
        return self.node.between(start, self.index)

    def _rewind(self, count: int) -> Saved | None:
        return {"index": self.index - count}


@runs(ReturnedList)
class ReturnedListStage(IndexedStage):
    def save(self) -> Saved:
        rest = [
            *(self.held or ()),
            *([] if self.ended else self.node.between(self.index, self._length)),
        ]
        return {"position": self.position, "held": rest, "ended": True}

    def _rewind(self, count: int) -> Saved | None:
        return None
