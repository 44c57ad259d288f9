"""Columns of long lists of numbers, such as tokens, whose rows are copied out one by one.

Arrow's `take` handles each item of a list on its own, which costs more than decoding it did.
"""

from __future__ import annotations

from typing import Any

from asyncdata._formats.parquet.values import is_number_list, items_and_starts

_LONG = 64  # Items of the average list. Below this, Arrow is quicker.


class LongLists:
    def __init__(self, items: Any, starts: list[int]) -> None:
        import numpy as np

        numbers = items.to_numpy(zero_copy_only=False)
        self._dtype = numbers.dtype
        self._bytes = numbers.view(np.uint8).data
        self._starts = np.array(starts, np.int64) * numbers.itemsize
        self.nbytes: int = numbers.nbytes + self._starts.nbytes

    @classmethod
    def of(cls, column: Any) -> LongLists | None:
        """None for any other column, and for one that has a null."""
        if not is_number_list(column.type) or column.null_count:
            return None
        items, starts = items_and_starts(column)
        return None if items.null_count or len(items) < _LONG * len(column) else cls(items, starts)

    def take(self, indices: Any) -> list[Any]:
        """Each array has its own memory. NumPy's `copy` would give up the GIL for each of them."""
        from numpy import ndarray

        data, dtype, size = self._bytes, self._dtype, self._dtype.itemsize
        spans = zip(self._starts[indices].tolist(), self._starts[1:][indices].tolist(), strict=True)
        return [ndarray((b - a) // size, dtype, bytearray(data[a:b])) for a, b in spans]
