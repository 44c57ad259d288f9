"""Stacking elements into a batch."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import countOf
from typing import Any

from asyncdata._runtime import nest

_NUMBERS = (int, float, complex)
_NUMERIC_KINDS = "biufc"


def collate(items: list[Any]) -> Any:
    return by_field(items, stack)


def by_field(items: list[Any], join: Callable[[list[Any], str], Any], path: str = "") -> Any:
    """Rebuilds the elements' structure from `join(a leaf's values, its path)`."""
    first = items[0]
    if isinstance(first, _NUMBERS) or (level := nest.branch(first)) is None:
        return join(items, path)
    _check_alike(items, path)
    try:
        columns = [list(map(level.getter(key), items)) for key in level.keys]
    except KeyError:
        raise _unlike(items, path) from None
    fields = zip(level.keys, columns, strict=True)
    return level.rebuild([by_field(column, join, level.path(path, key)) for key, column in fields])


def of_one_type(items: list[Any]) -> bool:
    return countOf(map(type, items), type(items[0])) == len(items)


def _check_alike(items: list[Any], path: str) -> None:
    first = items[0]
    if not of_one_type(items):
        if len({_outline(item) for item in items}) > 1:
            raise _unlike(items, path)
    elif isinstance(first, tuple | Mapping) and len(set(map(len, items))) > 1:
        raise _unlike(items, path)


def _outline(item: Any) -> str:
    if isinstance(item, Mapping):
        return f"keys {sorted(map(str, item))}"
    if type(item) is tuple:
        return f"a tuple of {len(item)}"
    return type(item).__name__


def _unlike(items: list[Any], path: str, describe: Callable[[Any], str] = _outline) -> ValueError:
    first = describe(items[0])
    remedy = "padded_batch, or collate=list" if describe is _shape else "collate=list"
    other = next((i for i, item in enumerate(items) if describe(item) != first), 0)
    return ValueError(
        f"cannot batch {field_name(path)}: element 0 has {first}, and element {other} has "
        f"{describe(items[other])}. Use {remedy}"
    )


def field_name(path: str) -> str:
    return f"field {path}" if path else "the elements"


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def is_numeric(value: Any) -> bool:
    """A number, an array, or a list of those. An empty list may be any of them."""
    while isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, str | bytes):
        return False
    return isinstance(value, (*_NUMBERS, list)) or hasattr(value, "dtype")


def stack(column: list[Any], path: str) -> Any:
    import numpy as np

    first = column[0]
    if type(first) is int and of_one_type(column):
        with suppress(struct.error):  # Quicker than `np.array`, for those that fit 64 bits.
            batch = np.empty(len(column), np.int64)
            struct.pack_into(f"{len(column)}q", batch.data, 0, *column)
            return batch
    if is_tensor(first):
        if any(not is_tensor(item) or item.shape != first.shape for item in column):
            raise _unlike(column, path, _shape)
        return sys.modules["torch"].stack(column)
    if not is_numeric(first) or (type(first) is list and not all(map(is_numeric, column))):
        return column
    try:
        batch = np.array(column)
    except ValueError:
        if all(map(is_numeric, column)):
            raise _unlike(column, path, _shape) from None
        return column
    kind = batch.dtype.kind
    if kind not in _NUMERIC_KINDS:
        # NumPy would turn numbers beside strings into strings.
        return batch if all(hasattr(item, "dtype") for item in column) else column
    if kind == "f" and type(first) is int and all(type(item) is int for item in column):
        return column  # No integer type holds them all, and floats would round them.
    return batch


def _shape(item: Any) -> str:
    import numpy as np

    try:
        return f"shape {tuple(np.shape(item))}"
    except ValueError:
        return "rows of unequal lengths"
