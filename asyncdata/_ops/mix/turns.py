"""A bounded record of a mix's latest turns, from which an earlier `Order` is worked out again."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from asyncdata._ops.mix.order import Order
from asyncdata._ops.mix.sized import int_if_whole

FAILED = -1.0  # The size that is recorded for an error.

_MOST_TURNS = 1 << 17
_MOST_BYTES = 1 << 22  # Reached first only where the weights change at nearly every turn.
_SPAN = 1024  # The fewest turns between two copies of the order.


class Span:
    """A copy of the order, and what happened to it afterwards."""

    def __init__(self, order: Order) -> None:
        self.start = order.save()
        self.count = len(order.weights)
        self.sources = array("I")
        self.sizes = array("d")
        self.changed_before = array("I")  # The turns before which the weights changed,
        self.weights = array("d")  # and `count` new weights for each.
        self.dropped: dict[int, list[int]] = {}  # The sources found ended before each turn.

    @property
    def nbytes(self) -> int:
        changes = 4 * len(self.changed_before) + 8 * len(self.weights)
        return 1024 + 100 * self.count + 12 * len(self.sizes) + changes

    def replay(self, order: Order, turns: int) -> None:
        order.restore(self.start, range(self.count))
        changes = {turn: at * self.count for at, turn in enumerate(self.changed_before)}
        for turn, size in enumerate(self.sizes[:turns]):
            if (at := changes.get(turn)) is not None:
                order.set_weights(tuple(self.weights[at : at + self.count]))
            self._drop(order, turn)
            order.advance(0 if size == FAILED else int_if_whole(size))
        self._drop(order, turns)

    def _drop(self, order: Order, turn: int) -> None:
        for source in self.dropped.get(turn, ()):
            order.drop(source)


class Latest(NamedTuple):
    sources: Sequence[int]
    sizes: Sequence[float]


class Turns:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._length = max(_SPAN, 8 * len(order.weights))  # So a copy costs little for a turn.
        self._earlier: deque[Span] = deque()
        self._turns = self._bytes = 0  # Of the earlier spans.
        self.span = Span(order)

    def cut(self) -> None:
        """Starts a span. It has to follow any change to the order that a span does not record."""
        self._earlier.append(self.span)
        self._turns += len(self.span.sizes)
        self._bytes += self.span.nbytes
        while self._turns > _MOST_TURNS or self._bytes > _MOST_BYTES:
            oldest = self._earlier.popleft()
            self._turns -= len(oldest.sizes)
            self._bytes -= oldest.nbytes
        self.span = Span(self._order)

    def cut_if_long(self) -> None:
        if len(self.span.sizes) >= self._length or 8 * len(self.span.weights) > _MOST_BYTES // 8:
            self.cut()

    def note_failure(self, source: int) -> None:
        self.span.sources.append(source)
        self.span.sizes.append(FAILED)

    def note_drop(self, source: int, weights_vary: bool) -> None:
        """A span cannot record the order of a drop and new weights, so a drop then ends it."""
        if weights_vary:
            self.cut()
        else:
            self.span.dropped.setdefault(len(self.span.sizes), []).append(source)

    def note_weights(self) -> None:
        self.span.changed_before.append(len(self.span.sizes))
        self.span.weights.extend(self._order.weights)

    def go_back(self, count: int, order: Order) -> Latest | None:
        """Sets `order` to what it was `count` turns ago, and gives those. None if it cannot."""
        sources, sizes = array("I"), array("d")
        for span in (self.span, *reversed(self._earlier)):
            first = len(span.sizes) - (count - len(sizes))
            sources = span.sources[max(0, first) :] + sources
            sizes = span.sizes[max(0, first) :] + sizes
            if first >= 0:
                span.replay(order, first)
                return Latest(sources, sizes)
        return None
