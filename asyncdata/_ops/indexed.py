"""`range`, `from_items` and `from_arrays`: sources in memory, addressed by index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from asyncdata._runtime import nest
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage


class Indexed(Node):
    __slots__ = ()

    def cardinality(self) -> int:
        raise NotImplementedError

    def between(self, start: int, stop: int) -> list[Any]:
        raise NotImplementedError

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return IndexedStage(self, ctx, place)


@dataclass(frozen=True, slots=True, eq=False)
class Range(Indexed):
    kind = "range"
    values: range

    def cardinality(self) -> int:
        values = self.values  # `len` stops at 2**63.
        return max(0, -((values.start - values.stop) // values.step))

    def between(self, start: int, stop: int) -> list[Any]:
        return list(self.values[start:stop])


@dataclass(frozen=True, slots=True, eq=False)
class Indices(Range):
    """The indices that `from_source` looks up."""

    @property
    def label(self) -> str:
        return ""


@dataclass(frozen=True, slots=True, eq=False)
class Items(Indexed):
    kind = "from_items"
    items: Sequence[Any]

    def cardinality(self) -> int:
        return len(self.items)

    def between(self, start: int, stop: int) -> list[Any]:
        return list(self.items[start:stop])


@dataclass(frozen=True, slots=True, eq=False)
class Arrays(Indexed):
    kind = "from_arrays"
    structure: Any
    length: int

    def cardinality(self) -> int:
        return self.length

    def between(self, start: int, stop: int) -> list[Any]:
        return nest.rows(self.structure, lambda leaf: list(leaf[start:stop]), stop - start)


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
