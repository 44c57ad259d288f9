"""Columns of long lists of numbers, such as tokens, whose rows are copied out one by one.

Arrow's `take` handles each item of a list on its own, which costs more than decoding it did.
"""

from __future__ import annotations

from typing import Any

from asyncdata._formats.parquet.values import is_number_list, items_and_starts

_LONG = 64  # Items of the average list. Below this, Arrow is quicker.


class LongLists:
    """One column of several batches. Their items stay where they were decoded."""

    def __init__(self, parts: list[tuple[Any, list[int]]]) -> None:
        import numpy as np

        arrays = [items.to_numpy(zero_copy_only=False) for items, _ in parts]
        self._dtype = dtype = arrays[0].dtype
        self._batches = [each.view(np.uint8).data for each in arrays]
        edges = [np.array(starts, np.int64) * dtype.itemsize for _, starts in parts]
        numbers = np.arange(len(parts)).repeat([len(each) - 1 for each in edges])
        starts = np.concatenate([each[:-1] for each in edges])
        stops = np.concatenate([each[1:] for each in edges])
        self._spans = np.stack([numbers, starts, stops, (stops - starts) // dtype.itemsize])
        self.nbytes: int = sum(each.nbytes for each in arrays) + self._spans.nbytes

    @classmethod
    def of(cls, columns: list[Any]) -> LongLists | None:
        """None for any other column, and for one that has a null."""
        if not is_number_list(columns[0].type) or any(each.null_count for each in columns):
            return None
        parts = list(map(items_and_starts, columns))
        if any(items.null_count for items, _ in parts):
            return None
        is_long = sum(len(items) for items, _ in parts) >= _LONG * sum(map(len, columns))
        return cls(parts) if is_long else None

    def take(self, indices: Any) -> list[Any]:
        """Copies, since a view would keep its batch alive. NumPy's `copy` would give up the GIL."""
        from numpy import ndarray

        batches, dtype = self._batches, self._dtype
        spans = zip(*self._spans[:, indices].tolist(), strict=True)
        return [ndarray(size, dtype, bytearray(batches[at][a:b])) for at, a, b, size in spans]
