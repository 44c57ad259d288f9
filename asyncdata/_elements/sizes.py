"""Estimates of the memory that elements hold, for the RAM budget."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

_SCALARS = frozenset({int, float, bool, type(None)})
_STRINGS = frozenset({str, bytes})
_SCALAR_BYTES = 32
_SAMPLE = 16
_DEPTH = 6
_LARGE = 1 << 16  # From here on, each element of a chunk is measured.


def size_of(value: Any, depth: int = _DEPTH) -> int:
    kind = type(value)
    if kind in _SCALARS:
        return _SCALAR_BYTES
    if kind is bytes or kind is str:
        return len(value) + _SCALAR_BYTES
    if kind.__name__ == "ndarray":
        return int(value.nbytes) + 3 * _SCALAR_BYTES
    if kind is dict and depth and len(value) <= _SAMPLE:
        return _SCALAR_BYTES + sum([size_of(part, depth - 1) for part in value.values()])
    if isinstance(value, dict):
        return _size_of_parts(value.values(), depth)
    if isinstance(value, list | tuple):
        return _size_of_parts(value, depth)
    try:
        if isinstance(size := getattr(value, "nbytes", None), int):
            return size + 3 * _SCALAR_BYTES
        if hasattr(kind, "getbands"):  # A Pillow image.
            return int(value.width * value.height * len(value.getbands()))
        fields = list(getattr(value, "__dict__", {}).values())
        fields += [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
        return sys.getsizeof(value) + _size_of_parts(fields, min(depth, 2))
    except Exception:  # An estimate must never fail a pipeline.
        return _SCALAR_BYTES


def quick_sizer(value: Any) -> Callable[[Any], int] | None:
    """A lower bound on the size, in nanoseconds, for this type of value. None if all are small."""
    kind = type(value)
    if kind in _SCALARS:
        return None
    if kind in (bytes, bytearray, str, list):
        return len
    return attrgetter("nbytes") if kind.__name__ == "ndarray" else _no_bound


def _no_bound(_: Any) -> int:
    return 0


def _size_of_parts(parts: Collection[Any], depth: int) -> int:
    count = len(parts)
    if not depth or not count:
        return _SCALAR_BYTES + 8 * count
    some = list(islice(parts, _SAMPLE))
    if _SCALARS.issuperset(kinds := set(map(type, some))):
        return _SCALAR_BYTES * (1 + count)
    if _STRINGS.issuperset(kinds):
        return _SCALAR_BYTES * (1 + count) + sum(map(len, some)) * count // len(some)
    sample = [size_of(part, depth - 1) for part in some]
    return _SCALAR_BYTES + sum(sample) * count // len(sample)


def size_runs(items: Sequence[Any]) -> list[tuple[int, int]]:
    """The sizes of a chunk's elements, as (count, bytes each). Small ones are sampled."""
    count = len(items)
    if type(items[-1]) in _SCALARS and type(items[0]) in _SCALARS:
        return [(count, _SCALAR_BYTES)]
    size = size_of(items[-1])
    if count > 1:
        size = max(size, size_of(items[0]))
        if size >= _LARGE:
            return [(1, size_of(item)) for item in items]
    return [(count, size)]
