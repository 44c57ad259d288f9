"""A cache in memory."""

from __future__ import annotations

from typing import Any

from asyncdata._elements.copying import copies, snapshots
from asyncdata._elements.sizes import size_of

_READ_BYTES = 1 << 18
_READ_COUNT = 1024


class MemoryStore:
    blocks = False

    def __init__(self) -> None:
        self.complete: MemoryPass | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryStore, ()

    def find(self) -> MemoryPass | None:
        return self.complete

    def draft(self, origin: str) -> MemoryPass:
        return MemoryPass(self, origin)


class MemoryPass:
    def __init__(self, store: MemoryStore, origin: str) -> None:
        self.origin = origin
        self.count = 0
        self._store = store
        self._elements: list[Any] = []

    def add(self, elements: list[Any]) -> None:
        self._elements += snapshots(elements)
        self.count = len(self._elements)

    def publish(self) -> None:
        self._store.complete = self._store.complete or self

    def read(self, position: int) -> list[Any]:
        count = min(_READ_COUNT, 1 + _READ_BYTES // size_of(self._elements[position]))
        return copies(self._elements[position : position + count])

    def close(self) -> None:
        pass
