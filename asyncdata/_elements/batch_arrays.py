"""The arrays of batches to come, which a map's workers fill as they make their results."""

from __future__ import annotations

import math
import sys
import threading
from typing import Any
from weakref import WeakValueDictionary

from asyncdata._elements import nest
from asyncdata._elements.collate import by_field, stack

WORTH_COPYING = 1 << 14  # Bytes of an array, below which stacking it later is quicker.
_LARGEST_BATCH = 1 << 30


def is_plain(dtype: Any) -> bool:
    return bool(dtype.kind in "biufc" and dtype.isnative)


class BatchArrays:
    """A result's large arrays become views of their rows, so it stays an ordinary element.

    If a batch then turns out to be all the rows of one array, there is nothing left to copy. If
    not, as after an error, it is stacked like any other.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._shift = 0  # Inputs that gave no element.
        self._arrays: WeakValueDictionary[tuple[int, int, str], Any] = WeakValueDictionary()
        self._ours: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._lock = threading.Lock()

    def align(self, position: int, output: int) -> None:
        self._shift = position - output

    def row(self, position: int, path: str, shape: tuple[int, ...], dtype: Any) -> Any:
        """Where an array of that input's result belongs in its batch. None leaves it to be stacked."""
        nbytes = math.prod(shape) * dtype.itemsize
        if not (WORTH_COPYING <= nbytes <= _LARGEST_BATCH // self._size and is_plain(dtype)):
            return None
        shift = self._shift
        number, at = divmod(position - shift, self._size)
        with self._lock:
            if (array := self._arrays.get(key := (shift, number, path))) is None:
                array = sys.modules["numpy"].empty((self._size, *shape), dtype)
                self._arrays[key] = self._ours[id(array)] = array
        row = array[at]
        return row if row.shape == shape and row.dtype == dtype else None

    def copy_in(self, position: int, result: Any) -> Any:
        """Copies the result's large arrays to their batch, and gives the result with views of those."""
        array_type, moved = getattr(sys.modules.get("numpy"), "ndarray", None), False

        def move(path: str, leaf: Any) -> Any:
            nonlocal moved
            if type(leaf) is not array_type:
                return leaf
            if (row := self.row(position, path, leaf.shape, leaf.dtype)) is None:
                return leaf
            row[...] = leaf  # NumPy copies nothing if the function wrote into that very row.
            moved = True
            return row

        try:
            placed = nest.map_leaves(move, result)
        except Exception:  # Collating it will say what is wrong.
            return result
        return placed if moved else result

    def _whole(self, column: list[Any]) -> Any:
        base = getattr(column[0], "base", None)
        if base is not None and len(column) == self._size and self._ours.get(id(base)) is base:
            return base if all(getattr(row, "base", None) is base for row in column) else None
        return None

    def collate_if_filled(self, elements: list[Any]) -> list[Any]:
        """The batch, in a list; or an empty list, if large arrays would have to be copied."""

        def join(column: list[Any], path: str) -> Any:
            if (whole := self._whole(column)) is not None:
                return whole
            if getattr(column[0], "nbytes", 0) >= WORTH_COPYING:
                raise LookupError
            return stack(column, path)

        try:
            return [by_field(elements, join)] if self._ours else []
        except Exception:
            return []
