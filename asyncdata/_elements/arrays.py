"""Making NumPy arrays and torch tensors of users' values, with no value changed and no mask lost.

Where no other dtype holds the values, the array has dtype object. Each operator decides what to
do with such an array.
"""

from __future__ import annotations

import struct
import sys
from array import array as buffer_array
from collections import UserList, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from itertools import accumulate, pairwise
from operator import attrgetter, countOf, iadd
from typing import Any

from asyncdata._elements import dtypes, tables

NUMBERS = (int, float, complex)
_NUMBER_TYPES = frozenset({bool, *NUMBERS})
_SEQUENCES = (list, tuple, range, deque, UserList)
_BUFFERS = (buffer_array, bytearray, memoryview)
_dtype_of = attrgetter("dtype")
_shape_of = attrgetter("shape")
_LONG = 32  # Items of a list, from which packing each list is quicker than flattening them.
_SMALL = 1 << 13  # Bytes of an array, up to which joining its bytes is quicker than `np.array`.
# NumPy gives up the GIL for each array. Up to this size, getting it back costs more than the copy.
_MEDIUM = 1 << 16


class RaggedError(ValueError):
    """The values differ in shape. The operator says so in its own words, with the field."""


def of_one_type(items: Sequence[Any]) -> bool:
    return countOf(map(type, items), type(items[0])) == len(items)


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def is_masked(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def first_item(value: Any) -> Any:
    """The first item of nested lists that is not a list, or the empty list where there is none."""
    while isinstance(value, list) and value:
        value = value[0]
    return value


def as_array(value: Any) -> Any:
    """As `np.asarray`, but exact. A masked array stays one."""
    import numpy as np

    if isinstance(value, _SEQUENCES):
        return stacked(value if type(value) is list else list(value)) if value else np.empty(0)
    if type(value) is np.ndarray or is_masked(value):
        return value
    if isinstance(value, str | bytes):  # An array of strings would drop trailing NULs.
        return _object(value)
    if isinstance(value, (*NUMBERS, *_BUFFERS, np.generic, np.ndarray)):
        return np.asarray(value)
    if is_tensor(value):
        try:
            return value.numpy()
        except (TypeError, RuntimeError):  # It has a gradient, a device or a dtype of its own.
            return _object(value)
    if tables.is_frame(value):
        return _from_frame(value)
    if (values := tables.exact_values(value)) is not None:
        return np.fromiter(values, object, len(values))
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return np.asarray(value) if is_array else _object(value)


def as_arrays(values: list[Any]) -> list[Any]:
    """`as_array` of each. Lists of ints are converted in one go, which is quicker."""
    import numpy as np

    kinds = set(map(type, values))
    if kinds == {np.ndarray}:
        return values
    are_tokens = kinds == {list} and all(row and type(row[0]) is int for row in values)
    if are_tokens and (joined := _joined_ints(values)) is not None:
        ends = pairwise(accumulate(map(len, values), initial=0))
        return [joined[start:stop] for start, stop in ends]
    return list(map(as_array, values))


def _object(value: Any) -> Any:
    import numpy as np

    array = np.empty((), object)
    array[()] = value
    return array


def _from_frame(frame: Any) -> Any:
    import numpy as np

    columns = [as_array(column) for _, column in frame.items()]
    array = np.asarray(frame)
    if array.dtype != object and all(dtypes.holds(array.dtype, each) for each in columns):
        return array
    return np.asarray(frame.astype(object))


def stacked(values: list[Any]) -> Any:
    """As `np.array(values)`, but exact. `values` is not empty.

    The usual cases avoid the slow `np.array`, which makes up for checking each value's type.
    """
    import numpy as np

    kind, count = type(values[0]), len(values)
    if countOf(map(type, values), kind) != count:
        if _NUMBER_TYPES.issuperset(map(type, values)):
            return _from_numbers(values)
    elif kind is int or kind is float:
        dtype, layout = (np.int64, f"{count}q") if kind is int else (np.float64, f"{count}d")
        array = np.empty(count, dtype)
        try:
            struct.pack_into(layout, array, 0, *values)  # type: ignore[arg-type]
        except struct.error:
            return _from_numbers(values)
        return array
    elif kind is list:
        return _from_lists(values)
    elif kind is np.ndarray:
        return _from_arrays(values)
    elif kind in _NUMBER_TYPES:
        return np.fromiter(values, kind, count)
    elif issubclass(kind, np.generic) and (dtype := values[0].dtype).kind in "biufc":
        return np.frombuffer(bytearray().join(values), dtype)
    return _from_any(values)


def _from_lists(rows: list[list[Any]]) -> Any:
    import numpy as np

    count, length = len(rows), len(rows[0])
    if countOf(map(len, rows), length) != count:
        raise RaggedError
    if length >= _LONG and type(rows[0][0]) is int and (joined := _joined_ints(rows)) is not None:
        return joined.reshape(count, length)
    flat = stacked(reduce(iadd, rows, [])) if length else np.empty(0)
    return flat.reshape(count, length, *flat.shape[1:])


def _joined_ints(rows: list[list[Any]]) -> Any:
    """The lists end to end, if they hold only Python's integers within int64. Otherwise None."""
    import numpy as np

    layouts = {length: struct.Struct(f"{length}q").pack for length in set(map(len, rows))}
    with suppress(struct.error, TypeError, OverflowError), np.errstate(all="ignore"):
        data = bytearray().join([layouts[len(row)](*row) for row in rows])
        # `pack` also takes NumPy's integers, even masked ones, but their sum is not an int.
        if type(sum(map(sum, rows))) is int:
            return np.frombuffer(data, np.int64)
    return None


def _from_numbers(values: list[Any]) -> Any:
    import numpy as np

    array = np.array(values)
    if array.dtype.kind not in "fc" or not (abs(array.real) >= dtypes.WHOLE_FLOATS).any():
        return array
    if all(isinstance(value, int) and value >= 0 for value in values):
        return np.array(values, np.uint64)
    return array if dtypes.same_numbers(values, array.tolist()) else np.array(values, object)


def _from_arrays(arrays: list[Any]) -> Any:
    import numpy as np

    first, count = arrays[0], len(arrays)
    dtype, shape = first.dtype, first.shape
    if dtype.kind not in "biufc" or countOf(map(_dtype_of, arrays), dtype) != count:
        return _from_any(arrays)
    size = first.nbytes
    is_plain = 0 < size <= _MEDIUM and dtype.isnative and first.flags.c_contiguous
    if is_plain and countOf(map(_shape_of, arrays), shape) == count:
        try:
            if size <= _SMALL:
                return np.ndarray((count, *shape), dtype, bytearray().join(arrays))
            batch = np.empty((count, *shape), dtype)
            data = batch.data.cast("B")
            for at, array in enumerate(arrays):
                data[at * size : (at + 1) * size] = array.data.cast("B")
            return batch
        except TypeError:  # A later one is not contiguous.
            pass
    try:
        return np.array(arrays)
    except ValueError:
        raise RaggedError from None


def _from_any(values: list[Any]) -> Any:
    arrays = list(map(as_array, values))
    shape = arrays[0].shape
    if any(array.shape != shape for array in arrays):
        raise RaggedError
    batch = blank((len(arrays), *shape), common_dtype(arrays), arrays)
    for at, array in enumerate(arrays):
        put(batch, (at, ...), array)
    return batch


def common_dtype(arrays: Sequence[Any]) -> Any:
    """`np.ma.masked` is a float64, which must not make floats of the others."""
    masked = getattr(sys.modules.get("numpy.ma"), "masked", None)
    return dtypes.common([each for each in arrays if each is not masked] or arrays)


def blank(shape: tuple[int, ...], dtype: Any, arrays: Sequence[Any]) -> Any:
    """Zeros for the arrays to be `put` in. It has a mask if one of them has."""
    import numpy as np

    zeros = np.zeros(shape, dtype)
    masked = [each for each in arrays if type(each) is not np.ndarray and is_masked(each)]
    if not masked:
        return zeros
    # The public `fill_value` would give a default, which need not fit the dtype.
    chosen = next((each._fill_value for each in masked if each.dtype == dtype), None)
    batch = np.ma.MaskedArray(zeros, np.ma.make_mask_none(shape, dtype))
    batch._fill_value = chosen  # type: ignore[attr-defined]
    return batch


def put(batch: Any, index: Any, array: Any) -> None:
    """`batch[index] = array`, where the batch's dtype holds the array's values."""
    import numpy as np

    if type(batch) is np.ndarray:
        batch[index] = array if array.dtype == batch.dtype else _cast(array, batch.dtype)
    elif array is np.ma.masked:
        batch.mask[index] = True
    else:
        put(batch.data, index, np.asarray(array))
        if is_masked(array) and array.dtype.names == batch.dtype.names:
            batch.mask[index] = np.ma.getmaskarray(array)
        else:
            batch.mask[index] = getattr(array, "recordmask", False)


def concatenated(arrays: list[Any]) -> Any:
    """As `np.concatenate` of 1-D arrays, but exact. Integers stay integers."""
    import numpy as np

    if (
        type(arrays[0]) is np.ndarray
        and of_one_type(arrays)
        and len(set(map(_dtype_of, arrays))) == 1
    ):
        return np.concatenate(arrays)
    dtype = dtypes.common(arrays, keep_integers=True)
    joined, start = blank((sum(map(len, arrays)),), dtype, arrays), 0
    for array in arrays:
        put(joined, slice(start, start := start + len(array)), array)
    return joined


def _cast(array: Any, dtype: Any) -> Any:
    import numpy as np

    if dtype.kind == "O" and array.dtype.kind in "mMV":  # `astype` would make ints of some times.
        return np.fromiter(array.copy().flat, object, array.size).reshape(array.shape)
    with np.errstate(all="ignore"):  # What lies under a mask need not fit.
        return array.astype(dtype)


def tensors_in(values: list[Any]) -> tuple[list[Any], tuple[int, ...]] | None:
    """The tensors in nested lists of nothing else, and the shape of the lists. Otherwise None."""
    shape = [len(values)]
    while values and all(isinstance(each, list) for each in values):
        if len(set(map(len, values))) > 1:
            raise RaggedError
        shape.append(len(values[0]))
        values = reduce(iadd, values, [])
    return (values, tuple(shape)) if values and all(map(is_tensor, values)) else None


def stacked_tensors(tensors: list[Any], outer: tuple[int, ...]) -> Any:
    """As `torch.stack`, with `outer` as the first axes. None if no dtype holds all the values."""
    if len({tensor.shape for tensor in tensors}) > 1:
        raise RaggedError
    if (dtype := dtypes.common_for_tensors(tensors)) is None:
        return None
    batch = sys.modules["torch"].stack([t if t.dtype == dtype else t.to(dtype) for t in tensors])
    return batch if len(outer) == 1 else batch.reshape(*outer, *batch.shape[1:])
