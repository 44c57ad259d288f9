"""`split`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import UNKNOWN, Cardinality, Selection, plan_node
from asyncdata._runtime.permutation import Permutation
from asyncdata._runtime.place import Place
from asyncdata._runtime.randomness import Draws, digest
from asyncdata._runtime.stage import Stage, UnaryStage


@plan_node
class Split(Selection):
    """The elements whose rank, a random function of their position, is in `[low, high)`."""

    kind = "split"
    low: float
    high: float
    seed: int

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.low, self.high, self.seed)

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        if isinstance(count, int):
            return round(self.high * count) - round(self.low * count)
        return count if self.low < self.high else UNKNOWN

    def chooser(self) -> Callable[[int, int], Any]:
        """A function from a position and a count to a mask. A known length gives exact sizes."""
        import numpy as np

        key, length = digest(self.kind, self.seed), self.input.cardinality()
        if not isinstance(length, int):
            draws = Draws(key)
            return lambda start, count: _between(draws.at(start, count), self.low, self.high)
        ranks = Permutation(key, length)
        low, high = round(self.low * length), round(self.high * length)
        return lambda start, count: _between(ranks(np.arange(start, start + count)), low, high)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return SplitStage(self, ctx, place)


def _between(values: Any, low: float, high: float) -> Any:
    return (low <= values) & (values < high)


class SplitStage(UnaryStage[Any]):
    kept = ("seen",)

    def __init__(self, node: Split, ctx: Context, place: Place) -> None:
        before = ctx.copy()
        # Inner datasets may shuffle, unseen when the plan was built. They must not move elements.
        before.epoch, before.path, before.in_order, before.sharded = 0, (), True, True
        super().__init__(node, ctx, place, before)
        self.seen = 0
        self._choose = node.chooser()

    async def _read(self, n: int) -> list[Any]:
        try:
            while elements := await self.input.read(n):
                chosen = self._choose(self.seen, len(elements))
                self.seen += len(elements)
                if items := list(compress(elements, chosen.tolist())):
                    return items
        except Failure as failure:
            self.seen += not failure.truncates  # Else every later element might change sides.
            raise
        return []
