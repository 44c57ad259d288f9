"""A cache in memory."""

from __future__ import annotations

import sys
from typing import Any

from asyncdata._runtime import nest
from asyncdata._runtime.sizes import size_of

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
_READ_BYTES = 1 << 18
_READ_COUNT = 1024


def _copies(values: list[Any]) -> list[Any]:
    return values.copy() if _IMMUTABLE.issuperset(map(type, values)) else list(map(_copy, values))


def _copy(value: Any) -> Any:
    """Otherwise a later stage that works in place would change the next epoch's data."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {key: _copy(part) for key, part in value.items()}
    if kind is list:
        return _copies(value)
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return value.copy()
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        return value.clone()
    if not hasattr(value, "keys") and (level := nest.branch(value)) is not None:
        return level.rebuild(_copies(level.parts(value)))
    return value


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
        self._elements += _copies(elements)
        self.count = len(self._elements)

    def publish(self) -> None:
        self._store.complete = self._store.complete or self

    def read(self, position: int) -> list[Any]:
        count = min(_READ_COUNT, 1 + _READ_BYTES // size_of(self._elements[position]))
        return _copies(self._elements[position : position + count])

    def close(self) -> None:
        pass
