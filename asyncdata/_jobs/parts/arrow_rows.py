"""Checking rows against an Arrow schema.

pyarrow's own conversion drops unknown keys, cuts off fractions and reads text as a list of letters.
"""

from __future__ import annotations

import datetime
import math
import reprlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from asyncdata._base.extras import require
from asyncdata._jobs.parts.values import as_items, check_text, described, unwrapped

pa = require("pyarrow", "parquet")

Check: TypeAlias = Callable[[Any], Any]  # It returns the value in a form that pyarrow keeps.

_EXACT_IN_FLOAT = 1 << 53


def _mismatch(path: str, kind: Any, value: Any, error: type[Exception] = TypeError) -> Exception:
    shown = f"{reprlib.repr(value)} ({type(value).__name__})"
    if not path:
        return error(f"cannot write Parquet: a row must be a dict, not {shown}")
    wanted = "any Parquet type" if pa.types.is_null(kind) else f"its type in the schema, {kind}"
    return error(f"cannot write Parquet: {described(path)} is {shown}, which does not fit {wanted}")


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


class RowChecker:
    """With `rounds`, a float is rounded to a narrower type. Without, that must lose nothing."""

    def __init__(self, schema: Any, rounds: bool) -> None:
        self.schema = schema
        self.negative: set[str] = set()  # The paths at which a negative integer was seen.
        self.large: set[str] = set()  # The same for integers that a float cannot hold exactly.
        self._rounds = rounds
        self._row = self._struct(pa.struct(list(schema)), "")

    def check(self, row: Any) -> Any:
        return self._row(unwrapped(row))

    def table(self, rows: list[Any]) -> Any:
        return pa.Table.from_pylist(rows, self.schema)

    def _field(self, field: Any, path: str) -> Check:
        check, nullable = self._of_type(field.type, path), _takes_null(field)

        def check_field(value: Any) -> Any:
            if (value := unwrapped(value)) is not None:
                return check(value)
            if not nullable:
                raise ValueError(f"cannot write Parquet: {described(path)} must not be null")
            return None

        return check_field

    def _of_type(self, kind: Any, path: str) -> Check:
        types = pa.types
        if isinstance(kind, pa.BaseExtensionType):
            return self._of_type(kind.storage_type, path)
        if types.is_dictionary(kind):
            return self._of_type(kind.value_type, path)
        if types.is_struct(kind):
            return self._struct(kind, path)
        if types.is_map(kind):
            return self._map(kind, path)
        if _is_list(kind):
            return self._list(kind, path)
        if types.is_integer(kind):
            return self._integer(kind, path)
        if types.is_floating(kind):
            return self._float(kind, path)
        if str(kind) in ("string", "large_string", "string_view"):
            return _text(kind, path)
        if str(kind) in ("binary", "large_binary", "binary_view", "bool"):
            return _instance(kind, path, bool if types.is_boolean(kind) else bytes)
        return _by_round_trip(kind, path)

    def _struct(self, kind: Any, path: str) -> Check:
        checks = {field.name: self._field(field, f"{path}.{field.name}") for field in kind}
        required = [field.name for field in kind if not _takes_null(field)]
        if len(checks) < kind.num_fields:
            raise ValueError("two fields have the same name")

        def check(value: Any) -> Any:
            if type(value) is not dict:
                raise _mismatch(path, kind, value)
            row = {}
            for key, each in value.items():
                if (check_field := checks.get(key)) is None:
                    raise _unknown_key(path, key)
                row[key if type(key) is str else unwrapped(key)] = check_field(each)
            for name in required:
                if name not in row:
                    raise ValueError(
                        f"cannot write Parquet: {described(f'{path}.{name}')} is missing, and "
                        "must not be null"
                    )
            return row

        return check

    def _map(self, kind: Any, path: str) -> Check:
        check_key = self._field(kind.key_field, f"{path}.key")
        check_item = self._field(kind.item_field, f"{path}.value")

        def check(value: Any) -> Any:
            pairs = list(value.items()) if type(value) is dict else value
            if type(pairs) is not list or not all(
                isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs
            ):
                raise _mismatch(path, kind, value)
            return [(check_key(key), check_item(item)) for key, item in pairs]

        return check

    def _list(self, kind: Any, path: str) -> Check:
        check_item = self._field(kind.value_field, f"{path}[]")
        size, dtype = getattr(kind, "list_size", None), _dtype(kind.value_type)

        def check(value: Any) -> Any:
            if type(value) not in (list, np.ndarray):
                raise _mismatch(path, kind, value)
            if size is not None and len(value) != size:
                raise _mismatch(path, kind, value, ValueError)
            if dtype is not None and len(value):
                if (numbers := self._all_at_once(value, dtype, check_item)) is not None:
                    return numbers
                value = value if type(value) is list else as_items(value)
            return [check_item(each) for each in value]

        return check

    def _all_at_once(self, values: Any, dtype: np.dtype[Any], check_item: Check) -> Any:
        """For embeddings and tokens. None leaves it to the check of each item."""
        if type(values) is list:
            kinds = set(map(type, values))
            if kinds == {int} and dtype.kind in "iu":
                check_item(min(values)), check_item(max(values))
                return values
            if kinds != {float}:
                return None
            values = np.array(values)
        if values.ndim != 1:
            return None
        if values.dtype.kind in "iu" and dtype.kind in "iu":
            check_item(values.min()), check_item(values.max())
            return values.astype(dtype)
        if values.dtype.kind != "f" or dtype.kind != "f":
            return None
        if values.dtype == dtype:
            return values.copy()  # pyarrow needs it contiguous.
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        fits = np.isfinite(cast).all() if self._rounds else (cast == values).all()
        return cast if fits else None

    def _integer(self, kind: Any, path: str) -> Check:
        limits = np.iinfo(_dtype(kind))
        least, most = limits.min, limits.max

        def check(value: Any) -> Any:
            if type(value) is not int:
                if not _is_number(value, "iu"):
                    raise _mismatch(path, kind, value)
                value = int(value)
            if not least <= value <= most:
                raise _mismatch(path, kind, value, ValueError)
            if value < 0:
                self.negative.add(path)
            if abs(value) > _EXACT_IN_FLOAT:
                self.large.add(path)
            return value

        return check

    def _float(self, kind: Any, path: str) -> Check:
        narrow = _dtype(kind).type

        def check(value: Any) -> Any:
            if type(value) is float and narrow is np.float64:
                return value
            if type(value) not in (float, int) and not _is_number(value, "iuf"):
                raise _mismatch(path, kind, value)
            number = value.item() if isinstance(value, np.generic) else value
            with suppress(OverflowError), np.errstate(all="ignore"):
                stored = float(narrow(number))
                rounded = self._rounds and type(number) is not int and math.isfinite(stored)
                if stored == number or rounded or math.isnan(stored):
                    return narrow(stored) if narrow is np.float16 else stored
            raise _mismatch(path, kind, value, ValueError)

        return check


def _takes_null(field: Any) -> bool:
    """Older versions of pyarrow cannot write or read a null in place of a list of fixed size."""
    kind = getattr(field.type, "storage_type", field.type)
    if not field.nullable or "fixed_size_list" not in str(kind):
        return bool(field.nullable)
    parquet, sink = require("pyarrow.parquet", "parquet"), pa.BufferOutputStream()
    try:
        parquet.write_table(pa.table({"column": pa.array([None], kind)}), sink)
        parquet.ParquetFile(pa.BufferReader(sink.getvalue())).read()
    except pa.ArrowException:
        return False
    return True


def _dtype(kind: Any) -> Any:
    """None unless it is a type of numbers."""
    if pa.types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}")
    return np.dtype(str(kind)) if pa.types.is_integer(kind) else None


def _is_number(value: Any, kinds: str) -> bool:
    return isinstance(value, np.generic) and value.dtype.kind in kinds


def _unknown_key(path: str, key: Any) -> Exception:
    if isinstance(key, str):
        return ValueError(
            f"cannot write Parquet: {described(f'{path}.{key}')} is not in the schema"
        )
    return TypeError(
        f"cannot write Parquet: {described(path)} has the key {key!r}, but keys must be strings, "
        "except in a map of a given schema"
    )


def _instance(kind: Any, path: str, wanted: type) -> Check:
    def check(value: Any) -> Any:
        if type(value) is not wanted:
            raise _mismatch(path, kind, value)
        return value

    return check


def _text(kind: Any, path: str) -> Check:
    def check(value: Any) -> Any:
        if type(value) is not str:
            raise _mismatch(path, kind, value)
        if not value.isascii():
            try:
                check_text(value)
            except ValueError as error:
                raise ValueError(f"cannot write Parquet: {described(path)} {error}") from None
        return value

    return check


def _by_round_trip(kind: Any, path: str) -> Check:
    """For times, decimals and the rest: pyarrow must give back what it was given."""

    def check(given: Any) -> Any:
        with suppress(TypeError, ValueError, ArithmeticError, pa.ArrowException):
            value = given
            if isinstance(value, np.datetime64 | np.timedelta64):
                if _is_nanoseconds(kind, value):
                    return value
                if not isinstance(value := _python_time(value), datetime.date | datetime.timedelta):
                    raise ValueError
            if _in_utc(pa.scalar(value, kind).as_py()) == _in_utc(value):
                return value
        raise _mismatch(path, kind, given)

    return check


def _is_nanoseconds(kind: Any, value: Any) -> bool:
    wanted = pa.timestamp("ns") if value.dtype.kind == "M" else pa.duration("ns")
    return bool(kind == wanted) and np.datetime_data(value.dtype) == ("ns", 1)


def _python_time(value: Any) -> Any:
    """An int if Python's own types cannot hold it."""
    if np.datetime_data(value.dtype)[0] != "ns":
        return value.item()
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    return (coarse if coarse == value else value).item()


def _in_utc(value: Any) -> Any:
    """In the hour that repeats each autumn, a time equals none in another zone."""
    aware = isinstance(value, datetime.datetime) and value.tzinfo is not None
    return value.astimezone(datetime.UTC) if aware else value
