"""Estimates of the memory that elements hold, for the RAM budget."""

from __future__ import annotations

import sys
from collections import UserDict, deque
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

SMALL = 1024  # Bytes, up to which the limits on the number of elements are enough.
LARGE = 1 << 16  # From here on, each element of a chunk is measured.

NUMBER_TYPES = frozenset({int, float, bool, type(None)})
_STRINGS = frozenset({str, bytes})
NUMBER_BYTES = 32
_SAMPLE = 16  # Of a list's items, which are usually alike. A dict's or a tuple's fields are not.
_SHORT_LIST = 64
_DEPTH = 8
_PARTS = 4096  # The most that are looked at on one level of a value.
_ATTRIBUTES = 64  # The same for any other object, which may refer to the whole program.
_OBJECT_DEPTH = 3


def size_of(value: Any, depth: int = _DEPTH, most: int = _PARTS) -> int:
    """Never 0, since buffers divide their room by it."""
    kind = type(value)
    if kind in NUMBER_TYPES:
        return NUMBER_BYTES
    if kind is bytes or (kind is str and value.isascii()):
        return len(value) + NUMBER_BYTES
    if kind.__name__ == "ndarray" and not value.dtype.hasobject:
        return int(value.nbytes) + 3 * NUMBER_BYTES
    if kind is dict and depth and len(value) <= _SAMPLE <= most:
        depth, most = depth - 1, most // (len(value) or 1)
        return NUMBER_BYTES + sum([size_of(part, depth, most) for part in value.values()])
    try:
        return _size_of_other(value, depth, most)
    except Exception:  # An estimate must never fail a pipeline.
        return NUMBER_BYTES


def _size_of_other(value: Any, depth: int, most: int) -> int:
    kind = type(value)
    if isinstance(value, list):
        return _size_of_items(value, depth, most)
    if isinstance(value, tuple):
        return _size_of_parts(value[:most], len(value), depth, most)
    if kind is str:
        return sys.getsizeof(value)
    if isinstance(value, dict | UserDict):
        fields = value.data if isinstance(value, UserDict) else value
        return _size_of_parts(list(islice(fields.values(), most)), len(fields), depth, most)
    if isinstance(value, deque | set | frozenset):
        return _size_of_parts(list(islice(value, min(most, _SAMPLE))), len(value), depth, most)
    if isinstance(size := getattr(value, "nbytes", None), int):
        if getattr(getattr(value, "dtype", None), "kind", None) == "O" and hasattr(kind, "flat"):
            return size + _size_of_items(value.flat, depth, most)
        return size + 3 * NUMBER_BYTES
    if hasattr(kind, "getbands"):  # A Pillow image, which pads each pixel of most modes to 4 bytes.
        pixel = 1 if value.mode in ("1", "L", "P") else 4
        return int(value.width * value.height * pixel) + NUMBER_BYTES
    attributes = list(getattr(value, "__dict__", {}).values())
    attributes += [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
    if not hasattr(kind, "__dataclass_fields__"):
        depth, most = min(depth, _OBJECT_DEPTH), min(most, _ATTRIBUTES)
    return sys.getsizeof(value) + _size_of_parts(attributes[:most], len(attributes), depth, most)


def _size_of_items(items: Any, depth: int, most: int) -> int:
    count = len(items)
    sampled = min(most, count if count <= _SHORT_LIST else _SAMPLE) or 1
    # From the end, where a list that is built by appending has its latest item.
    return _size_of_parts(items[:: -max(1, -(-count // sampled))], count, depth, most)


def _size_of_parts(some: Collection[Any], count: int, depth: int, most: int) -> int:
    """Of a container that has `count` parts, judged by `some` of them."""
    if not depth or not count:
        return NUMBER_BYTES + 8 * count
    if NUMBER_TYPES.issuperset(kinds := set(map(type, some))):
        return NUMBER_BYTES * (1 + count)
    if _STRINGS.issuperset(kinds):
        return NUMBER_BYTES * (1 + count) + sum(map(len, some)) * count // len(some)
    depth, most = depth - 1, max(1, most // len(some))
    others = [size_of(part, depth, most) for part in some if type(part) not in NUMBER_TYPES]
    total = sum(others) + NUMBER_BYTES * (len(some) - len(others))
    return NUMBER_BYTES + total * count // len(some)


def quick_sizer(value: Any, depth: int = _OBJECT_DEPTH) -> Callable[[Any], int] | None:
    """A lower bound on the size, in nanoseconds, for values like this one. None if all are small.

    For a nest it follows the field that is now the largest.
    """
    kind = type(value)
    if kind in NUMBER_TYPES:
        return None
    if kind in (bytes, bytearray, str):
        return len
    if kind.__name__ == "ndarray":
        return attrgetter("nbytes")
    if kind is list and (not value or type(value[-1]) in NUMBER_TYPES):
        return len
    if kind not in (dict, tuple, list) or not value or not depth:
        return _no_bound
    keys = list(islice(value, _SHORT_LIST)) if kind is dict else range(min(len(value), _SHORT_LIST))
    try:
        key = max(keys, key=lambda each: size_of(value[each], 1))
        inner = quick_sizer(value[key], depth - 1)
    except LookupError:  # Another thread has changed it.
        return _no_bound
    if inner is None:
        return len

    def of_largest_field(other: Any) -> int:
        try:
            return inner(other[key]) if type(other) is kind else 0
        except Exception:
            return 0

    return of_largest_field


def _no_bound(_: Any) -> int:
    return 0


def size_runs(items: Sequence[Any], measures_all: bool = False) -> list[tuple[int, int]]:
    """The sizes of a chunk's elements, as (count, bytes each). Small ones are sampled."""
    count = len(items)
    if not measures_all:
        if type(items[-1]) in NUMBER_TYPES and type(items[0]) in NUMBER_TYPES:
            return [(count, NUMBER_BYTES)]
        size = size_of(items[-1])
        if count == 1 or (size := max(size, size_of(items[0]))) < LARGE:
            return [(count, size)]
    return [(1, size_of(item)) for item in items]
