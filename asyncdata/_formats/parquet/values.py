"""Arrow arrays as lists of Python values. The types follow from the schema, and no digit is lost.

A converter takes an array, and for an INT96 column the same array read as nanoseconds, or None.
"""

from __future__ import annotations

import datetime
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from asyncdata._base.extras import require

Converter: TypeAlias = Callable[[Any, Any], list[Any]]

# Nanoseconds minus 1000 times the microseconds, where the nanoseconds are the better reading.
_INEXACT = frozenset(rest - wrap for rest in range(1, 1000) for wrap in (0, 2**64))
_MOST_VIEWED = 32
_viewed: WeakValueDictionary[int, Any] = WeakValueDictionary()  # The batches that have live views.


class UnconvertibleError(ValueError):
    pass


def converter(kind: Any, numpy: bool) -> Converter:
    """With `numpy`, lists of numbers become arrays."""
    pa = require("pyarrow", "parquet")
    types = pa.types
    if types.is_timestamp(kind) or types.is_duration(kind):
        return _nanoseconds if kind.unit == "ns" and not _has_pandas() else _times
    if types.is_date(kind) or types.is_time64(kind):
        return _times
    if isinstance(kind, pa.FixedShapeTensorType) and numpy and _in_order(kind.permutation):
        return lambda array, _: _number_lists(array.storage, None, tuple(kind.shape))
    if types.is_map(kind):
        entry = [converter(part, numpy) for part in (kind.key_type, kind.item_type)]
        return _plain if entry == [_plain, _plain] else partial(_lists, partial(_tuples, entry))
    if numpy and is_number_list(kind):
        return _number_lists
    if _is_list(kind):
        item = converter(kind.value_type, numpy)
        return _plain if item is _plain else partial(_lists, item)
    if types.is_struct(kind):
        fields = [converter(field.type, numpy) for field in kind]
        return _plain if all(each is _plain for each in fields) else partial(_structs, fields)
    if isinstance(kind, pa.BaseExtensionType) and types.is_nested(kind.storage_type) and numpy:
        stored = converter(kind.storage_type, numpy)
        return _plain if stored is _plain else lambda array, _: stored(array.storage, None)
    return _plain


def _is_list(kind: Any) -> bool:
    types = require("pyarrow", "parquet").types
    return any(is_(kind) for is_ in (types.is_list, types.is_large_list, types.is_fixed_size_list))


def is_number_list(kind: Any) -> bool:
    types = require("pyarrow", "parquet").types
    tests = (types.is_integer, types.is_floating, types.is_boolean)
    return _is_list(kind) and any(is_(kind.value_type) for is_ in tests)


def _in_order(axes: list[int] | None) -> bool:
    return axes is None or axes == sorted(axes)


def _plain(array: Any, _: Any) -> list[Any]:
    values: list[Any] = array.to_pylist()
    return values


def _with_nulls(array: Any, values: list[Any]) -> list[Any]:
    if not array.null_count:
        return values
    present = array.is_valid().to_pylist()
    return [value if there else None for value, there in zip(values, present, strict=True)]


def items_and_starts(array: Any) -> tuple[Any, list[int]]:
    """All the items of an array of lists, and where each list starts among them."""
    if (size := getattr(array.type, "list_size", None)) is not None:
        items = array.values.slice(array.offset * size, len(array) * size)
        return items, [at * size for at in range(len(array) + 1)]
    if not len(array):  # It may have no offsets at all.
        return array.values.slice(0, 0), [0]
    offsets = array.offsets.to_numpy()
    starts = (offsets - offsets[0]).tolist()
    return array.values.slice(int(offsets[0]), starts[-1]), starts


def _lists(item: Converter, array: Any, exact: Any) -> list[Any]:
    items, starts = items_and_starts(array)
    values = item(items, None if exact is None else items_and_starts(exact)[0])
    return _with_nulls(array, [values[start:stop] for start, stop in pairwise(starts)])


def _number_lists(array: Any, _: Any, shape: tuple[int, ...] | None = None) -> list[Any]:
    items, starts = items_and_starts(array)
    rows = (_masked_rows if items.null_count else _rows)(items, starts)
    return _with_nulls(array, rows if shape is None else [row.reshape(shape) for row in rows])


def _rows(items: Any, starts: list[int]) -> list[Any]:
    """Views are quicker than copies, but each keeps its whole batch in memory.

    So once rows of many batches are being kept, as by a shuffle, later rows are copies.
    """
    import numpy as np

    numbers = items.to_numpy(zero_copy_only=False)
    if len(_viewed) >= _MOST_VIEWED or not len(numbers):
        return [numbers[start:stop].copy() for start, stop in pairwise(starts)]
    if not numbers.flags.writeable:  # Nothing else uses a batch's buffer.
        offset = items.offset * numbers.itemsize
        numbers = np.frombuffer(items.buffers()[1], numbers.dtype, len(numbers), offset)
        numbers = numbers if numbers.flags.writeable else numbers.copy()
    _viewed[id(numbers)] = numbers
    return [numbers[start:stop] for start, stop in pairwise(starts)]


def _masked_rows(items: Any, starts: list[int]) -> list[Any]:
    """A row that has a null is a masked array: NaN would turn integers into floats."""
    import numpy as np

    missing = items.is_null().to_numpy(zero_copy_only=False)
    bare = type(items).from_buffers(
        items.type, len(items), [None, items.buffers()[1]], 0, items.offset
    )
    numbers = bare.to_numpy(zero_copy_only=False).copy()
    numbers[missing] = 0
    rows = ((numbers[a:b].copy(), missing[a:b].copy()) for a, b in pairwise(starts))
    return [np.ma.array(row, mask=mask) if mask.any() else row for row, mask in rows]


def _tuples(fields: list[Converter], array: Any, exact: Any) -> list[Any]:
    exacts = [None] * len(fields) if exact is None else exact.flatten()
    parts = zip(fields, array.flatten(), exacts, strict=True)
    return list(zip(*(convert(part, other) for convert, part, other in parts), strict=True))


def _structs(fields: list[Converter], array: Any, exact: Any) -> list[Any]:
    names = [field.name for field in array.type]
    if len(set(names)) < len(names):
        raise ValueError("a struct has two fields of one name")
    rows = _tuples(fields, array, exact)
    return _with_nulls(array, [dict(zip(names, row, strict=True)) for row in rows])


@cache
def _has_pandas() -> bool:
    """pyarrow then gives nanoseconds as pandas' types, which hold them."""
    pa = require("pyarrow", "parquet")
    return type(pa.scalar(0, pa.timestamp("ns")).as_py()) is not datetime.datetime


def _counts(array: Any) -> list[Any]:
    return _plain(array.view(f"int{array.type.bit_width}"), None)


def _as_numpy(kind: Any, count: int, unit: str | None = None) -> Any:
    import numpy as np

    name = str(kind)
    unit = unit or getattr(kind, "unit", None) or ("D" if kind.bit_width == 32 else "ms")
    make: Any = np.datetime64 if name.startswith(("timestamp", "date")) else np.timedelta64
    return make(count, unit)


def _nanoseconds(array: Any, _: Any) -> list[Any]:
    counts = array.view("int64").fill_null(0).to_numpy()
    return _with_nulls(array, list(counts.view(_as_numpy(array.type, 0).dtype)))


def _times(array: Any, exact: Any) -> list[Any]:
    """A value that `datetime`'s types cannot hold comes as NumPy's."""
    kind = array.type
    try:
        values = _plain(array, None)
    except (ValueError, OverflowError):
        values = [_time(scalar, count) for scalar, count in zip(array, _counts(array), strict=True)]
    if str(kind) == "time64[ns]":
        for at, count in enumerate(_counts(array)):
            if count and count % 1000:
                values[at] = _as_numpy(kind, count)
    elif exact is not None and exact.type != kind:
        for at, (micro, nano) in enumerate(zip(_counts(array), _counts(exact), strict=True)):
            # Older pyarrow writes a time before 1970 in a way that only `exact` reads rightly.
            if micro is not None and nano - 1000 * micro in _INEXACT:
                whole = require("pyarrow", "parquet").scalar(nano // 1000, kind)
                values[at] = _as_numpy(kind, nano, "ns") if nano % 1000 else whole.as_py()
    return values


def _time(scalar: Any, count: int) -> Any:
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):
        return _as_numpy(scalar.type, count)
