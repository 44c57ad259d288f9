"""The bounded queue between one producer and one consumer."""

from __future__ import annotations

from collections import deque
from itertools import repeat, starmap
from threading import get_ident
from time import sleep
from typing import Any, Generic, TypeVar

from asyncdata._base.errors import Failure
from asyncdata._elements.sizes import LARGE, SMALL, size_runs
from asyncdata._runtime.meter import Meter

T = TypeVar("T")

_WATCHED = 1024  # Elements after a large one, which are all measured.


def pop_many(items: deque[T], n: int) -> list[T]:
    """Up to `n` from the left, at C speed. Another thread may append meanwhile."""
    return list(starmap(items.popleft, repeat((), min(n, len(items)))))


class Buffer(Generic[T]):
    """Elements, then perhaps a failure, then perhaps the end. The sides may be on two threads.

    The consumer pops `items` directly; the producer works out from their number what is left.
    It reads no further while a failure waits.
    """

    __slots__ = (
        "_bytes_added",
        "_marks",
        "_meter",
        "_putter",
        "_watched_until",
        "added",
        "ended",
        "failure",
        "items",
    )

    def __init__(self, meter: Meter) -> None:
        self.items: deque[T] = deque()
        self.failure: Failure | None = None
        self.ended = False
        self.added = 0
        self._meter = meter
        self._bytes_added = 0
        self._watched_until = 0
        self._putter = 0  # The thread that has counted some elements, and is still adding them.
        # For each run of equal sizes: elements and bytes added by its end, and the size.
        self._marks: deque[tuple[int, int, int]] = deque()

    def put(self, items: list[T]) -> None:
        marks, added = self._marks, self.added
        taken = added - len(self.items)
        while marks and marks[0][0] <= taken:
            marks.popleft()
        for count, size in size_runs(items, added < self._watched_until):
            added += count
            if size >= LARGE:
                self._watched_until = added + _WATCHED
            self._bytes_added += count * size
            if marks and marks[-1][2] == size:
                marks.pop()
            marks.append((added, self._bytes_added, size))
        self._meter.element_bytes = size
        try:
            self._putter = get_ident()
            self.added = added
            self.items.extend(items)
        finally:
            self._putter = 0

    @property
    def may_be_heavy(self) -> bool:
        """Whether the latest element was not small, or a recent one was large."""
        return self._meter.element_bytes > SMALL or self.added < self._watched_until

    def room(self, capacity: int, byte_limit: int) -> int:
        """How many elements the producer may add now. An empty buffer always takes one."""
        held = len(self.items)
        if held >= capacity or self.failure is not None or self.ended:
            return 0
        size = self._meter.element_bytes
        if not held:
            return max(1, min(capacity, byte_limit // size)) if size else 1
        return max(0, min(capacity - held, (byte_limit - self.buffered_bytes()) // size))

    def buffered_bytes(self) -> int:
        taken = self.added - len(self.items)
        try:
            for count, total, size in self._marks:
                if count > taken:
                    return self._bytes_added - total + (count - taken) * size
        except RuntimeError:  # Statistics were read from another thread during a `put`.
            return len(self.items) * self._meter.element_bytes
        return 0

    def taken(self) -> int:
        """Exact for the consumer. It takes no lock, which a signal handler could keep from the loop."""
        while True:
            added, putter, held = self.added, self._putter, len(self.items)
            if added == self.added and (not putter or putter == get_ident()):
                return added - held
            sleep(0)

    def buffered_elements(self) -> int:
        return len(self.items)

    def ready(self) -> bool:
        return bool(self.items) or self.failure is not None or self.ended

    def take(self, n: int) -> list[T]:
        """For a buffer that is `ready`: up to `n` elements, or its failure, or [] at the end."""
        if self.items:
            return pop_many(self.items, n)
        failure, self.failure = self.failure, None
        if failure is not None:
            raise failure
        return []

    def contents(self) -> list[Any]:
        return [*self.items, self.failure] if self.failure is not None else list(self.items)
