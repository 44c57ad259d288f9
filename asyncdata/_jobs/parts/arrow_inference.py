"""Finding the schema of a job's first Parquet part, row by row."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np

from asyncdata._jobs.parts.arrow_rows import RowChecker, pa
from asyncdata._jobs.parts.values import described, unwrapped

_DEEPEST = 32  # Arrow reads no schema of over 64 levels, and Parquet takes two for a list.
_MOST_CHANGES = 1000  # Each costs as much as the schema is large.
_TYPES = {
    bool: pa.bool_(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    Decimal: pa.decimal128(38, 18),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
}


class Inference:
    """Like a `RowChecker`, but the schema widens for a row where the earlier rows allow that."""

    def __init__(self) -> None:
        self._checker = RowChecker(pa.schema([]), rounds=False)
        self._negative: set[str] = set()  # As a checker's, but only of the rows that passed.
        self._large: set[str] = set()
        self._changes = 0

    @property
    def schema(self) -> Any:
        return self._checker.schema

    def check(self, element: Any) -> Any:
        element = unwrapped(element)
        try:
            return self._check_with(self._checker, element)
        except (TypeError, ValueError) as error:
            if type(element) is not dict:
                raise
            if self._changes == _MOST_CHANGES:
                raise ValueError(
                    f"{error}. The schema has already widened for {_MOST_CHANGES} rows: if a "
                    "dict's keys are data, pass a schema that makes it a map"
                ) from None
        wider = self._joined(pa.struct(list(self.schema)), self._type_of(element, "", 0), "")
        checker = RowChecker(pa.schema(list(wider)), rounds=False)
        row = self._check_with(checker, element)
        self._checker = checker
        self._changes += 1
        return row

    def _check_with(self, checker: RowChecker, element: Any) -> Any:
        checker.negative.clear()
        checker.large.clear()
        row = checker.check(element)
        self._negative |= checker.negative
        self._large |= checker.large
        return row

    def table(self, rows: list[Any]) -> Any:
        """One that Parquet can hold, even while a struct has no field yet."""
        schema = pa.schema(list(_without_empty_structs(pa.struct(list(self.schema)))))
        return pa.Table.from_pylist(rows, schema)

    def _type_of(self, value: Any, path: str, depth: int) -> Any:
        if depth > _DEEPEST:
            raise ValueError(f"cannot write Parquet: {described(path)} is nested too deeply")
        value = unwrapped(value)
        if type(value) is dict:
            return pa.struct(
                (unwrapped(key), self._type_of(each, f"{path}.{key}", depth + 1))
                for key, each in value.items()
                if isinstance(key, str)
            )
        if type(value) is np.ndarray and value.dtype.kind in "biufUS":
            item = _scalar_type(unwrapped(value.dtype.type()))
            return reduce(lambda inner, _: pa.list_(inner), value.shape, item)
        if type(value) in (list, np.ndarray):
            path += "[]"
            kinds = dict.fromkeys(self._type_of(each, path, depth + 1) for each in value)
            return pa.list_(reduce(lambda a, b: self._joined(a, b, path), kinds, pa.null()))
        return _scalar_type(value)

    def _joined(self, old: Any, new: Any, path: str) -> Any:
        """A type for both. If there is none it gives `old`, and the checker words the error."""
        types = pa.types
        if types.is_null(old):
            return new
        if types.is_struct(old) and types.is_struct(new):
            fields = {field.name: field.type for field in old}
            for field in new:
                known = fields.get(field.name, pa.null())
                fields[field.name] = self._joined(known, field.type, f"{path}.{field.name}")
            return pa.struct(fields)
        if types.is_list(old) and types.is_list(new):
            return pa.list_(self._joined(old.value_type, new.value_type, f"{path}[]"))
        if old == new or not all(types.is_integer(x) or types.is_floating(x) for x in (old, new)):
            return old
        if types.is_floating(old) or types.is_floating(new):
            return old if path in self._large else pa.float64()
        if pa.uint64() in (old, new):
            return old if path in self._negative else pa.uint64()
        return pa.from_numpy_dtype(np.promote_types(str(old), str(new)))


def _scalar_type(value: Any) -> Any:
    """Null for a value that no type holds."""
    if type(value) is int:
        return pa.uint64() if value >= 1 << 63 else pa.int64()
    unit = getattr(value, "unit", "us")  # pandas' times have one.
    if isinstance(value, np.datetime64 | np.timedelta64):
        if (unit := np.datetime_data(value.dtype)[0]) != "ns":
            value = value.item()
    elif isinstance(value, np.floating):
        return pa.float32() if value.itemsize <= 4 else pa.float64()
    elif isinstance(value, np.integer):
        return pa.from_numpy_dtype(value.dtype)
    unit = "ns" if unit == "ns" else "us"
    if isinstance(value, datetime.datetime | np.datetime64):
        return pa.timestamp(unit, None if getattr(value, "tzinfo", None) is None else "UTC")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pa.duration(unit)
    return _TYPES.get(type(value), pa.null())


def _without_empty_structs(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        fields = {field.name: _without_empty_structs(field.type) for field in kind}
        return pa.struct(fields or {"": pa.null()})
    return pa.list_(_without_empty_structs(kind.value_type)) if pa.types.is_list(kind) else kind


def untyped_fields(schema: Any) -> list[str]:
    """Those that have had only nulls, empty lists or empty dicts, as an error names them."""
    return list(map(described, _untyped(pa.struct(list(schema)), "")))


def _untyped(kind: Any, path: str) -> Iterator[str]:
    if pa.types.is_list(kind):
        yield from _untyped(kind.value_type, f"{path}[]")
    elif pa.types.is_null(kind) or kind == pa.struct([]):
        yield path
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _untyped(field.type, f"{path}.{field.name}")
