"""What the consumer of a `rollout` has asked for, which tells how many updates it has done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from asyncdata._runtime.place import Place


class Updates:
    """Counts for one iterator. Each has one writer, so they need no lock on any thread."""

    def __init__(self) -> None:
        self.asked = 0  # The number, from 0, of the last batch that the consumer asked for.
        self.depth = 0  # Of the rollout's place. Later stages have smaller ones.
        self.wake: Callable[[], object] = lambda: None  # Tells the rollout of a change.
        self._ended: Counter[Place | None] = Counter()

    def ask(self, batch: int) -> None:
        if batch > self.asked:
            self.asked = batch
            self.wake()

    def is_after_rollout(self, place: Place) -> bool:
        return place.depth < self.depth

    def error_ended(self, place: Place | None = None) -> None:
        """An error was raised to the consumer, or dropped by the stage at `place`."""
        if place is None or self.is_after_rollout(place):
            self._ended[place] += 1
            self.wake()

    @property
    def errors_ended(self) -> int:
        return sum(list(self._ended.values()))
