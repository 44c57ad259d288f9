"""`split`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any

from asyncdata._base import limits
from asyncdata._base.errors import Failure
from asyncdata._ops.reindex import Reindex
from asyncdata._plan.bases import Selection
from asyncdata._plan.node import UNKNOWN, Cardinality, Node, plan_node
from asyncdata._plan.permutation import Permutation
from asyncdata._plan.randomness import Draws, digest
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._stages.history import History
from asyncdata._stages.open_failures import CountedFailures
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage

_MEMBER_BLOCK = 1 << 16


@plan_node
class Split(Selection):
    """The elements whose rank, a random function of their position, is in `[low, high)`."""

    kind = "split"
    low: float
    high: float
    seed: int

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

        def choose(start: int, count: int) -> Any:
            positions = np.arange(start, start + count)
            # An error that passes a stage such as `batch` takes a position that `length` lacks.
            if start + count > length:
                positions %= length
            return _between(ranks(positions), low, high)

        return choose

    def at_indices(self, indices: Node) -> Node:
        if not isinstance(length := self.input.cardinality(), int):
            return Node.at_indices(self, indices)
        return self.input.at_indices(Reindex(indices, _members(self, length).item, self))


def _members(split: Split, length: int) -> Any:
    import numpy as np

    if length > limits.LISTED:
        raise ValueError(
            f"global_shuffle lists the members of a split, so that can be of at most "
            f"{limits.LISTED:,} elements, not {length:,}. Cut it with take and skip instead"
        )
    choose = split.chooser()
    blocks = [
        start + np.flatnonzero(choose(start, min(_MEMBER_BLOCK, length - start)))
        for start in range(0, length, _MEMBER_BLOCK)
    ]
    return np.concatenate(blocks) if blocks else np.empty(0, int)


def _between(values: Any, low: float, high: float) -> Any:
    return (low <= values) & (values < high)


@runs(Split)
class SplitStage(UnaryStage[Split]):
    kept = ("seen",)
    drops = True

    def _input_context(self) -> Context:
        # Inner datasets may shuffle, which the plan does not show. Every pass needs the same order.
        return self.ctx.replace(epoch=0, path=(), in_order=True, sharded=True, counts_errors=True)

    def _setup(self, node: Split) -> None:
        self.seen = 0
        self._chosen = History()
        self._counted = CountedFailures(self.ctx)
        self._choose = node.chooser()

    async def _read(self, n: int) -> list[Any]:
        try:
            while elements := await self.input.read(self.inputs_for(n)):
                self._counted.close()
                chosen = self._choose(self.seen, len(elements)).tolist()
                self._chosen.add(chosen)
                self.seen += len(elements)
                if items := list(compress(elements, chosen)):
                    self.hold(items[n:])
                    return items[:n]
        except Failure as failure:
            if not failure.truncates:
                self.seen += 1  # Or every later element might move to another part.
                self._counted.add(failure)
            raise
        return []

    def _save(self, saved: Saved) -> None:
        saved.update(seen=self.seen - len(self._counted.to_take_back()), input=self.input.save())

    def _rewind(self, count: int) -> Saved | None:
        since = self._chosen.last_kept(count)
        return self._with_input_rewound(len(since), seen=self.seen - len(since)) if since else None
