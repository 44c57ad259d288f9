"""The full rows that some documents make, laid end to end."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from asyncdata._ops.pack.columns import as_documents


@lru_cache(maxsize=4)
def _counting(length: int) -> memoryview:
    return np.arange(length, dtype=np.int32).data


class FullRows:
    """A piece is the part of a document that is in one row."""

    def __init__(self, fields: list[list[Any]], length: int) -> None:
        """For each field, the documents' arrays or their memory: none empty, all of one dtype."""
        self._fields = fields
        self._dtypes = [np.asarray(field[0]).dtype for field in fields]
        sizes: list[int] = []  # Of the pieces.
        ids: list[int] = []
        # The start, and then each row's end: the document there, the tokens of it that are used,
        # and the number of pieces so far.
        self.ends = ends = [(0, 0, 0)]
        room, segment = length, 1
        for at, size in enumerate(map(len, fields[0])):
            left = size
            while left >= room:
                sizes.append(room)
                ids.append(segment)
                left -= room
                ends.append((at, size - left, len(ids)))
                room, segment = length, 1
            if left:
                sizes.append(left)
                ids.append(segment)
                room -= left
                segment += 1
        self._sizes, self._ids = np.array(sizes, np.intp), np.array(ids, np.int32)
        counting = _counting(length)
        self._positions = [counting[:size] for size in sizes]

    def __len__(self) -> int:
        return len(self.ends) - 1

    def arrays(self, start: int, stop: int) -> list[Any]:
        """New 1-D arrays for these rows: each field, the segment ids, and the positions."""
        (first, skip, low), (last, taken, high) = self.ends[start], self.ends[stop]
        arrays = []
        for field, dtype in zip(self._fields, self._dtypes, strict=True):
            some = field[first : last + 1]
            some[-1] = some[-1][:taken]
            some[0] = some[0][skip:]
            arrays.append(_joined(some, dtype))
        arrays.append(self._ids[low:high].repeat(self._sizes[low:high]))
        arrays.append(_joined(self._positions[low:high], self._ids.dtype))
        return arrays

    def rest(self) -> list[tuple[Any, ...]]:
        """The pieces after the last full row."""
        last, taken, _ = self.ends[-1]
        first, *others = as_documents([field[last:] for field in self._fields])
        if taken == len(first[0]):
            return others
        return [tuple([values[taken:] for values in first]), *others]


def _joined(arrays: list[Any], dtype: Any) -> Any:
    try:  # `np.concatenate` is slower, and gives up the GIL for each array.
        data = bytearray().join(arrays)
    except TypeError:  # One is not contiguous.
        return np.concatenate(arrays)
    return np.ndarray(len(data) // dtype.itemsize, dtype, data)
