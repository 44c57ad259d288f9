"""Columns of long lists of numbers, such as tokens, whose rows are taken out one by one.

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

        from asyncdata._elements.list_rows import Lists

        arrays = [items.to_numpy(zero_copy_only=False) for items, _ in parts]
        numbers = [at for at, (_, edges) in enumerate(parts) for _ in edges[1:]]
        starts = [start for _, edges in parts for start in edges[:-1]]
        stops = [stop for _, edges in parts for stop in edges[1:]]
        spans = np.array([numbers, starts, stops], np.int64)
        self.lists = Lists(arrays, [each.data for each in arrays], spans)
        self.nbytes: int = sum(each.nbytes for each in arrays) + spans.nbytes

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

        lists = self.lists.at(indices)
        dtype = lists.arrays[0].dtype
        return [ndarray(len(each), dtype, bytearray(each)) for each in lists.slices(lists.memory)]
