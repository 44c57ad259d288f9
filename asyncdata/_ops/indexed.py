"""`range`, `from_items` and `from_arrays`: sources in memory, addressed by index."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from asyncdata._runtime import nest
from asyncdata._runtime.context import Context
from asyncdata._runtime.fingerprint import sample_of
from asyncdata._runtime.node import Node, Shape, moved_on, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage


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

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return IndexedStage(self, ctx, place)


@plan_node
class Range(Indexed):
    kind = "range"
    values: range

    def cardinality(self) -> int:
        values = self.values  # `len` stops at 2**63.
        return max(0, -((values.start - values.stop) // values.step))

    def between(self, start: int, stop: int) -> list[Any]:
        return list(self.values[start:stop])

    def at(self, indices: list[int]) -> list[Any]:
        return list(map(self.values.__getitem__, indices))

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.values.start, self.values.stop, self.values.step)


@plan_node
class Indices(Range):
    """The indices that `from_source` looks up."""

    @property
    def label(self) -> str:
        return ""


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

    @property
    def signature(self) -> str:
        return f"{self.kind}({len(self.items)} items, {sample_of(self.items)})"

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.items,)


@plan_node
class Made(Items):
    """A list from an interleave's function, which might not make the same one again."""

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return MadeStage(self, ctx, place)

    @property
    def signature(self) -> str:
        return self.kind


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

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.length, *sorted(path for path, _ in nest.leaves(self.structure) if path))

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.structure,)


def _all_equal(sizes: Sequence[int]) -> bool:
    return len(set(sizes)) == 1


def _common_shape(items: Sequence[Any]) -> Shape:
    try:
        lengths = [nest.common_length(item, "") for item in items]
    except ValueError:
        return ()
    return (lengths[0],) if _all_equal(lengths) else ()


class IndexedStage(Stage[Any]):
    kept = ("index",)

    def __init__(self, node: Indexed, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self.index = 0
        self._node = node
        self._length = node.cardinality()

    async def _read(self, n: int) -> list[Any]:
        start = self.index
        self.index = min(start + n, self._length)
        self.ended = self.index == self._length
        return self._node.between(start, self.index)


class MadeStage(IndexedStage):
    def save(self) -> Saved:
        rest = [
            *(self.held or ()),
            *([] if self.ended else self._node.between(self.index, self._length)),
        ]
        return {"position": self.position, "held": rest, "ended": True}
