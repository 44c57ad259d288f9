"""Stacking elements into a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from asyncdata._elements import arrays, mappings, nest
from asyncdata._elements.arrays import NUMBERS, RaggedError, first_item, is_tensor, of_one_type

UNEVEN_LIST = "a list whose items differ in shape"
USE_A_TUPLE = "a tuple for fields of different shapes, as in (image, label)"


def collate(items: list[Any]) -> Any:
    return by_field(items, stack)


def by_field(items: list[Any], join: Callable[[list[Any], str], Any], path: str = "") -> Any:
    """Rebuilds the elements' structure from `join(a leaf's values, its path)`."""
    first = items[0]
    if type(first) in NUMBERS or (level := nest.branch(first)) is None:
        return join(items, path)
    alike = of_one_type(items)
    _check_alike(items, path, alike)
    # A defaultdict or a Counter would make up a value for a key that it lacks.
    plain = type(first) is dict and alike
    custom = not plain and isinstance(first, Mapping)
    if custom and any(set(item) != set(level.keys) for item in items):
        raise _unlike(items, path)
    try:
        columns = [list(map(level.getter(key), items)) for key in level.keys]
    except KeyError:
        raise _unlike(items, path) from None
    fields = zip(level.keys, columns, strict=True)
    batch = level.rebuild([by_field(column, join, level.path(path, key)) for key, column in fields])
    return mappings.regrouped(items, batch) if custom else batch


def _check_alike(items: list[Any], path: str, same_type: bool) -> None:
    if not same_type:
        if len({_outline(item) for item in items}) > 1:
            raise _unlike(items, path)
    elif isinstance(items[0], tuple | Mapping) and len(set(map(len, items))) > 1:
        raise _unlike(items, path)


def _outline(item: Any) -> str:
    if isinstance(item, Mapping):
        return f"keys {sorted(item, key=repr)}"
    if type(item) is tuple:
        return f"a tuple of {len(item)}"
    return type(item).__name__


def _unlike(
    items: list[Any],
    path: str,
    describe: Callable[[Any], str] = _outline,
    remedy: str = "collate=list",
) -> ValueError:
    first = describe(items[0])
    other = next((i for i, item in enumerate(items) if describe(item) != first), 0)
    return ValueError(
        f"cannot batch {field_name(path)}: element 0 has {first}, and element {other} has "
        f"{describe(items[other])}. Use {remedy}"
    )


def field_name(path: str) -> str:
    return f"field {path}" if path else "the elements"


def is_numeric(value: Any) -> bool:
    """A number, an array, or a list that starts with one. An empty list may be any of them."""
    value = first_item(value)
    if isinstance(value, (*NUMBERS, list)):
        return True
    return hasattr(value, "dtype") and not isinstance(value, str | bytes)


def stack(column: list[Any], path: str) -> Any:
    """An array or a tensor that holds exactly these values, or else the list itself."""
    first = column[0]
    kind = type(first)
    try:
        if kind is not int and kind is not float and kind.__name__ != "ndarray":
            if not is_numeric(first) or (kind is list and not all(map(is_numeric, column))):
                return column
            if is_tensor(first_item(first)) and (found := arrays.tensors_in(column)):
                return _stack_tensors(column, path, *found)
        batch = arrays.stacked(column)
    except RaggedError:
        if all(map(is_numeric, column)):
            _check_shapes(column, path)
        return column
    made = batch.dtype.kind
    if made not in "biufc":
        return batch if _belong_in(batch, column) else column
    if kind is int and made != "i" and of_one_type(column) and min(column) < 2**63:
        return column  # Some need uint64, and the others would be int64 in any other batch.
    return batch


def _belong_in(batch: Any, column: list[Any]) -> bool:
    """An array of strings, times or objects is made only of arrays that are such already."""
    if not all(hasattr(item, "dtype") and not is_tensor(item) for item in column):
        return False
    return batch.dtype.kind != "O" or any(arrays.as_array(i).dtype.kind == "O" for i in column)


def _stack_tensors(column: list[Any], path: str, tensors: list[Any], outer: tuple[int, ...]) -> Any:
    try:
        batch = arrays.stacked_tensors(tensors, outer)
    except RuntimeError as error:  # They are on different devices, say.
        raise RuntimeError(f"cannot batch {field_name(path)}: {error}") from error
    return column if batch is None else batch


def _check_shapes(column: list[Any], path: str) -> None:
    shapes = list(map(_shape, column))
    if None in shapes:
        raise ValueError(
            f"cannot batch {field_name(path)}: element {shapes.index(None)} is {UNEVEN_LIST}. "
            f"Use {USE_A_TUPLE}, or collate=list"
        ) from None
    if len(set(shapes)) > 1:
        remedy = "padded_batch, or collate=list"
        raise _unlike(shapes, path, "shape {}".format, remedy) from None


def _shape(item: Any) -> tuple[int, ...] | None:
    """None for a list whose items differ in shape."""
    if not isinstance(item, list | tuple):
        return tuple((item if is_tensor(item) else arrays.as_array(item)).shape)
    inner = set(map(_shape, item)) or {()}
    return None if len(inner) > 1 or (shape := inner.pop()) is None else (len(item), *shape)
