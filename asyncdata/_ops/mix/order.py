"""The two rules for which source goes next. Saved states rely on them never changing."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from heapq import heapify, heappop, heappush, heapreplace
from typing import ClassVar

from asyncdata._ops.live_weights import LiveWeights
from asyncdata._plan.randomness import Draws
from asyncdata._plan.seeking import Saved

_DRAWS_AT_ONCE = 256
_MOST_EMPTY_TURNS = 32


class Order:
    """Sources go by number. One is live if it has a weight and has not been found ended."""

    totals: ClassVar[tuple[str, ...]] = ("amount",)  # The saved attributes that are numbers,
    columns: ClassVar[tuple[str, ...]] = ("weights", "spent")  # and those with one for each source.

    def __init__(self, count: int) -> None:
        self.amount: float = 0
        self.weights: Sequence[float] = (0.0,) * count
        self.spent = [False] * count

    def next_source(self) -> int | None:
        """None if no source is live. Asking does not change the answer."""
        raise NotImplementedError

    def advance(self, size: float) -> None:
        """The next source has given an element of that size. An error has size 0."""
        raise NotImplementedError

    def drop(self, source: int) -> None:
        """The next source has turned out to have ended."""
        raise NotImplementedError

    def set_weights(self, weights: Sequence[float]) -> None:
        self.weights = weights
        self._arrange()

    def _arrange(self) -> None:
        """Works out all that is not saved."""
        raise NotImplementedError

    def _live(self) -> list[int]:
        return [at for at, weight in enumerate(self.weights) if weight and not self.spent[at]]

    def save(self) -> Saved:
        saved = {name: getattr(self, name) for name in self.totals}
        return saved | {name: list(getattr(self, name)) for name in self.columns}

    def restore(self, saved: Saved, numbers: Sequence[int | None]) -> None:
        """`numbers` has each source's number in `saved`, or None for a new one."""
        for name in self.totals:
            setattr(self, name, saved[name])
        for name in self.columns:
            setattr(self, name, [0 if at is None else saved[name][at] for at in numbers])
        self.weights = tuple(self.weights)
        self._arrange()


class Drawn(Order):
    """Each turn draws among the live sources, by weight, as a mix of a list does."""

    totals = (*Order.totals, "drawn")

    def __init__(self, count: int, key: int) -> None:
        super().__init__(count)
        self.drawn = 0
        self._draws = Draws(key)
        self._first = 0  # The position of the first of `_points`.
        self._points: list[float] = []
        self._arrange()

    def _arrange(self) -> None:
        pairs = zip(self.weights, self.spent, strict=True)
        self._choice = LiveWeights([0.0 if spent else weight for weight, spent in pairs])

    def next_source(self) -> int | None:
        if not (choice := self._choice).count:
            return None
        if not 0 <= (at := self.drawn - self._first) < len(self._points):
            self._points = self._draws.at(self.drawn, _DRAWS_AT_ONCE).tolist()
            self._first, at = self.drawn, 0
        if not choice.is_current:
            return choice.pick(self._points[at])
        ends = choice.ends  # The same as `pick`, whose call would be a tenth of an element's cost.
        return choice.inputs[bisect_right(ends, self._points[at] * ends[-1], 0, len(ends) - 1)]

    def advance(self, size: float) -> None:
        self.drawn += 1
        self.amount += size

    def drop(self, source: int) -> None:
        self.drawn += 1
        self.spent[source] = True
        self._choice.drop(source)


class FurthestBehind(Order):
    """The live source with the least `given / weight` goes next; in a tie, the first.

    `level` is the highest such ratio at which a source has had a turn. When the weights change,
    each source keeps only what it has given beyond that level, which is at most one element. So
    none makes up for the time before.

    After `_MOST_EMPTY_TURNS` turns in a row of size 0, a source is passed over (`sits_out`) after
    each further one, until another source has given something or no other is left.
    """

    totals = (*Order.totals, "level")
    columns = (*Order.columns, "given", "empty_turns", "sits_out")

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.level = 0.0
        self.given = [0.0] * count
        self.empty_turns = [0] * count
        self.sits_out = [False] * count
        self._arrange()

    def _arrange(self) -> None:
        entries = [(self.given[at] / self.weights[at], at) for at in self._live()]
        self._heap = [entry for entry in entries if not self.sits_out[entry[1]]]
        self._out = [entry for entry in entries if self.sits_out[entry[1]]]
        heapify(self._heap)
        if not self._heap:
            self._readmit()

    def _readmit(self) -> None:
        while self._out:
            heappush(self._heap, entry := self._out.pop())
            self.sits_out[entry[1]] = False

    def next_source(self) -> int | None:
        return self._heap[0][1] if self._heap else None

    def advance(self, size: float) -> None:
        heap = self._heap
        ratio, source = heap[0]
        if ratio > self.level:
            self.level = ratio
        if size:
            self.amount += size
            self.empty_turns[source] = 0
            given = self.given[source] = self.given[source] + size
            heapreplace(heap, (given / self.weights[source], source))
            if self._out:
                self._readmit()
        elif self.empty_turns[source] < _MOST_EMPTY_TURNS:
            self.empty_turns[source] += 1
        else:
            self.sits_out[source] = True
            self._out.append(heappop(heap))
            if not heap:
                self._readmit()

    def drop(self, source: int) -> None:
        self.spent[source] = True
        heappop(self._heap)
        if not self._heap:
            self._readmit()

    def set_weights(self, weights: Sequence[float]) -> None:
        pairs = zip(self.given, self.weights, strict=True)
        self.given = [max(0.0, given - self.level * weight) for given, weight in pairs]
        self.level = 0.0
        super().set_weights(weights)
