"""Stacking elements of unequal shapes into a batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from asyncdata._base import checks, limits
from asyncdata._elements import arrays, dtypes, nest, padding_value
from asyncdata._elements.arrays import RaggedError, first_item, is_tensor
from asyncdata._elements.collate import (
    UNEVEN_LIST,
    USE_A_TUPLE,
    by_field,
    field_name,
    is_numeric,
    stack,
)
from asyncdata._elements.nest import Shape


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

    return nest.map_leaves(checked, shapes, plain_dicts=True)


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
        are_empty_texts = isinstance(value, str | bytes) and all(map(_is_empty_list, column))
        if are_empty_texts or not all(map(is_numeric, column)):
            if not all(isinstance(each, list) for each in column):
                return column
            [length] = self._target([(len(each),) for each in column], path, shape)
            sample = next((each[0] for each in column if each), None)
            filler = sample[:0] if value is None and isinstance(sample, str | bytes) else value
            return [each + [filler] * (length - len(each)) for each in column]
        if not isinstance(column[0], list) and not getattr(column[0], "ndim", 0):
            if shape and nest.branch(self.shapes) is not None:
                raise ValueError(f"cannot pad {field_name(path)}, a scalar, to {shape}")
            return stack(column, path)
        try:
            tensors = _as_tensors(column, path)
            rows = tensors or arrays.as_arrays(column)
        except RaggedError:
            raise ValueError(
                f"cannot pad {field_name(path)}: it is {UNEVEN_LIST}, which makes rows of unequal "
                f"lengths. Use {USE_A_TUPLE}"
            ) from None
        target = self._target([tuple(row.shape) for row in rows], path, shape)
        return (_padded_tensors if tensors else padded_arrays)(rows, tuple(target), value, path)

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


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list) and not value


def _as_tensors(column: list[Any], path: str) -> list[Any] | None:
    """A tensor for each row, if the rows are all tensors or lists of them. Otherwise None."""
    if not all(_is_empty_list(row) or is_tensor(first_item(row)) for row in column):
        return None
    if (sample := next(filter(is_tensor, map(first_item, column)), None)) is None:
        return None
    rows = []
    for row in column:
        if _is_empty_list(row):
            row = sample.new_empty(0)
        elif isinstance(row, list):
            if (found := arrays.tensors_in(row)) is None:
                return None
            if (row := arrays.stacked_tensors(*found)) is None:
                raise _no_common_dtype(found[0], path)
        rows.append(row)
    return rows


def _no_common_dtype(tensors: list[Any], path: str) -> ValueError:
    found = " and ".join(sorted({str(tensor.dtype) for tensor in tensors}))
    return ValueError(
        f"cannot pad {field_name(path)}: no dtype holds its {found} values exactly. "
        "Convert them to one dtype first"
    )


def _unpadded_part(at: int, row: Any) -> tuple[Any, ...]:
    return (at, *map(slice, row.shape))


def _padded_tensors(rows: list[Any], target: tuple[int, ...], value: Any, path: str) -> Any:
    filled = [row for row in rows if row.numel()] or rows[:1]
    if (dtype := dtypes.common_for_tensors(filled)) is None:
        raise _no_common_dtype(filled, path)
    filler = 0
    if value is not None and any(row.shape != target for row in rows):
        filler = padding_value.for_tensor(value, dtype)
        if filler is None:
            raise padding_value.refusal(value, dtype, field_name(path))
    device = filled[0].device if len({row.device for row in filled}) == 1 else "cpu"
    batch = filled[0].new_full((len(rows), *target), filler, dtype=dtype, device=device)
    for at, row in enumerate(rows):
        if row.numel():
            batch[_unpadded_part(at, row)] = row
    return batch


def padded_arrays(rows: list[Any], target: tuple[int, ...], value: Any, path: str) -> Any:
    """Stacks the arrays, each padded to the shape `target` with `value`, or with zeros for None."""
    import numpy as np

    # An empty list became a float array, which must not make floats of the others.
    typed = [row for row in rows if row.size or row.dtype != np.float64]
    otherwise = np.dtype(np.float64 if isinstance(value, float) else np.int64)
    dtype = arrays.common_dtype(typed) if typed else otherwise
    if dtype.kind in "biufc":
        dtype = dtype.newbyteorder("=")
    filler = value
    if value is not None and not (arrays.is_masked(value) and value is np.ma.masked):
        filler = padding_value.for_array(value, dtype)
        # Beside integers, a wrong value is refused in the first batch, even if that is full.
        if filler is None and (dtype.kind in "iu" or any(row.shape != target for row in rows)):
            raise padding_value.refusal(value, dtype, field_name(path))
        if filler is not None and dtype.kind in "SU":
            dtype = np.result_type(dtype, filler.dtype)
    batch = arrays.blank((len(rows), *target), dtype, [*rows, filler])
    if filler is not None:
        arrays.put(batch, ..., filler)
    if len(target) == 1 and type(batch) is np.ndarray and dtype.kind in "biufc":
        for at, row in enumerate(rows):  # The usual case, without a call for each row.
            batch[at, : len(row)] = row
    else:
        for at, row in enumerate(rows):
            if row.size:
                arrays.put(batch, _unpadded_part(at, row), row)
    return batch
