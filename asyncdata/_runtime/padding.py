"""Stacking elements of unequal shapes into a batch."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from asyncdata._runtime import checks, limits, nest
from asyncdata._runtime.collate import by_field, field_name, is_numeric, is_tensor, stack
from asyncdata._runtime.node import Shape


def checked_shapes(shapes: Any) -> Any:
    def checked(path: str, shape: Any) -> Any:
        name = f"padded_shapes{path}"
        if shape is not None and not isinstance(shape, list):
            raise TypeError(f"{name} must be a list, such as [128] or [None], not {shape!r}")
        sizes = [
            size if size is None else checks.integer(name, size, -1, limits.AXIS)
            for size in shape or ()
        ]
        return shape and [None if size == -1 else size for size in sizes]

    return nest.map_leaves(checked, shapes)


def _for_each_field(name: str, setting: Any, element: Any, path: str = "") -> dict[str, Any]:
    """Spreads one value, or a nest like the element, over the element's fields."""
    if (given := nest.branch(setting)) is None:
        return {field: setting for field, _ in nest.leaves(element, path)}
    level = nest.branch(element)
    by_place = type(setting) is tuple and isinstance(element, tuple)
    if level is None or (
        len(given.keys) != len(level.keys) if by_place else set(given.keys) != set(level.keys)
    ):
        found = "no fields" if level is None else f"the fields {list(level.keys)}"
        raise ValueError(f"{name}{path} has {list(given.keys)}, but the element has {found}")
    parts = setting if by_place else [given.getter(key)(setting) for key in level.keys]
    spread = {}
    for key, own, part in zip(level.keys, parts, level.parts(element), strict=True):
        spread.update(_for_each_field(name, own, part, level.path(path, key)))
    return spread


@dataclass(frozen=True)
class Padding:
    shapes: Any
    values: Any
    length: int | None = None  # For the first axis of every field that has one.

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.shapes, self.values)

    @property
    def shape(self) -> Shape:
        shapes = [shape or () for _, shape in nest.leaves(self.shapes)]
        axes = zip(*shapes, strict=False)
        return tuple(next((size for size in sizes if size is not None), None) for sizes in axes)

    def __call__(self, elements: list[Any]) -> Any:
        shapes = _for_each_field("padded_shapes", self.shapes, elements[0])
        values = _for_each_field("padding_values", self.values, elements[0])
        return by_field(
            elements, lambda column, path: self._join(column, path, shapes[path], values[path])
        )

    def _join(self, column: list[Any], path: str, shape: Any, value: Any) -> Any:
        if not all(map(is_numeric, column)):
            if not all(isinstance(each, list) for each in column):
                return column
            [length] = self._target([(len(each),) for each in column], path, shape)
            sample = next(each[0] for each in column if each)
            filler = sample[:0] if value is None and isinstance(sample, str | bytes) else value
            return [each + [filler] * (length - len(each)) for each in column]
        if not isinstance(column[0], list) and not getattr(column[0], "ndim", 0):
            if shape and nest.branch(self.shapes) is not None:
                raise ValueError(f"cannot pad {field_name(path)}, a scalar, to {shape}")
            return stack(column, path)
        rows = column if is_tensor(column[0]) else [_as_array(each, path) for each in column]
        target = self._target([tuple(row.shape) for row in rows], path, shape)
        batch = _filled(rows, (len(rows), *target), value)
        if len(target) == 1:
            for at, row in enumerate(rows):
                batch[at, : len(row)] = row
        else:
            for at, row in enumerate(rows):
                if len(row):
                    batch[(at, *map(slice, row.shape))] = row
        return batch

    def _target(self, found: list[tuple[int, ...]], path: str, shape: Any) -> list[int]:
        known = [each for each in found if each != (0,)] or found  # [] has any rank.
        ranks = {len(each) for each in (known if shape is None else [*known, shape])}
        if len(ranks) > 1:
            raise ValueError(
                f"cannot pad {field_name(path)}: it has {' and '.join(map(str, sorted(ranks)))} axes"
                + ("" if shape is None else f", counting padded_shapes {shape}")
            )
        longest = list(map(max, zip(*known, strict=True)))
        wanted = [self.length, *[None] * (len(longest) - 1)] if shape is None else shape
        target = [
            need if size is None else size for need, size in zip(longest, wanted, strict=True)
        ]
        if any(need > size for need, size in zip(longest, target, strict=True)):
            raise ValueError(f"cannot pad {field_name(path)} of shape {longest} to {target}")
        return target


def _as_array(value: Any, path: str) -> Any:
    import numpy as np

    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"cannot pad {field_name(path)}: it has rows of unequal lengths") from None


def common_dtype(arrays: Iterable[Any], otherwise: Any) -> Any:
    """An empty list becomes a float array, which must not make floats of the others."""
    import numpy as np

    kinds = {array.dtype for array in arrays if array.size or array.dtype != np.float64}
    return np.result_type(*kinds) if kinds else otherwise


def _filled(rows: list[Any], shape: tuple[int, ...], value: Any) -> Any:
    import numpy as np

    if is_tensor(rows[0]):
        return sys.modules["torch"].full(shape, value or 0, dtype=rows[0].dtype)
    dtype = common_dtype(rows, np.float64 if isinstance(value, float) else np.int64)
    return np.zeros(shape, dtype) if value is None else np.full(shape, fitting(value, dtype), dtype)


def fitting(value: Any, dtype: Any) -> Any:
    """Refuses a padding value that the type would silently change."""
    import numpy as np

    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        if not limits.min <= value <= limits.max or value != int(value):
            raise ValueError(f"the padding value {value!r} does not fit {np.dtype(dtype)}")
    return value
