"""One epoch of a sampler. It is drawn on the consumer's thread, so that its draws keep their order."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple


class Indices(NamedTuple):
    position: int  # Of the batch's first sample, in the epoch.
    indices: Any


def length_of(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


class Order:
    def __init__(self, sampler: Any, is_batched: bool) -> None:
        self.waiting: deque[Indices] = deque()  # Drawn, and not yet delivered.
        self.drawn = 0
        self.position = 0
        self.length = length_of(sampler)
        self._is_batched = is_batched
        self._sampler: Iterator[Any] | None = None
        self._error: Exception | None = None

    def open(self, sampler: Any) -> None:
        self._sampler = iter(sampler)

    @property
    def is_spent(self) -> bool:
        """Whether all of the epoch has been drawn."""
        return self._sampler is None and self._error is None

    def draw(self, count: float) -> None:
        """Draws until `count` batches wait. After the last, it exhausts the sampler as `for` would."""
        while self._sampler is not None and (
            len(self.waiting) < count or self.drawn == self.length
        ):
            try:
                indices = next(self._sampler)
            except Exception as error:
                self._sampler = None
                self._error = None if isinstance(error, StopIteration) else error
                return
            if self._is_batched and isinstance(indices, list | Iterator):
                indices = list(indices)  # The sampler may fill the same list again.
            self.waiting.append(Indices(self.position, indices))
            self.drawn += 1
            self.position += len(indices) if self._is_batched else 1

    def skip(self, count: int) -> None:
        for _ in range(count):
            self.draw(1)
            if not self.waiting:
                return
            self.waiting.popleft()

    def raise_error(self) -> None:
        """Raises the sampler's error, if any. Call it once the batches before it are delivered."""
        error, self._error = self._error, None
        if error is not None:
            raise error

    def unsent(self, sent: int, most: int) -> list[Indices]:
        return list(islice(self.waiting, sent, most))
