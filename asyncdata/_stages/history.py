"""A bounded record of a stage's latest reads, so that it can rewind."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from typing import Any

_MOST_BYTES = 1 << 21


class History:
    """One value for each recent element, such as whether a filter kept it."""

    __slots__ = ("_bytes", "_reads")

    def __init__(self) -> None:
        self._reads: deque[tuple[Sequence[Any], int]] = deque()
        self._bytes = 0

    def add(self, values: Sequence[Any], bytes_each: int = 8) -> None:
        size = 128 + bytes_each * len(values)
        self._reads.append((values, size))
        self._bytes += size
        while self._bytes > _MOST_BYTES:
            self._bytes -= self._reads.popleft()[1]

    def clear(self) -> None:
        self._reads.clear()
        self._bytes = 0

    def _newest_first(self) -> Iterator[Any]:
        return chain.from_iterable(values[::-1] for values, _ in reversed(self._reads))

    def last(self, count: int) -> list[Any] | None:
        """The last `count` values, in order, or None if some are forgotten."""
        found = list(islice(self._newest_first(), count))
        return found[::-1] if len(found) == count else None

    def last_kept(self, count: int) -> list[Any] | None:
        """For a record of which elements were kept: the values from the `count`-th last true one on."""
        lengths = compress(itertools.count(1), self._newest_first())
        length = next(islice(lengths, count - 1, None), None) if count else 0
        return None if length is None else self.last(length)
