"""Writing JSON Lines."""

from __future__ import annotations

import datetime
import json
import math
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np

from asyncdata._jobs.parts.base import Part
from asyncdata._jobs.parts.stream import StreamFormat, StreamPart
from asyncdata._jobs.parts.values import as_items, check_text, described, unwrapped
from asyncdata._storage.compression import Codec

_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_LEAST, _MOST = -(1 << 63), (1 << 64) - 1  # pandas refuses a whole file for one larger integer.
_LINE_BREAKS = "\x85\u2028\u2029"  # JSON allows them in strings, but `splitlines` breaks there.


class _RefusedError(Exception):
    def __init__(self, kind: type[Exception], reason: str) -> None:
        self.kind, self.reason = kind, reason
        self.path = ""  # It grows on the way up.


def as_json(value: Any) -> str:
    """One line. It raises a TypeError or ValueError for what would not be read back."""
    try:
        line = _dumps(_plain(value))
    except _RefusedError as refused:
        message = f"cannot write JSON: {described(refused.path)} {refused.reason}"
        raise refused.kind(message) from refused.__cause__
    except RecursionError:
        raise ValueError(
            "cannot write JSON: the element holds itself, or is nested too deeply"
        ) from None
    if not line.isascii():
        for each in _LINE_BREAKS:
            line = line.replace(each, f"\\u{ord(each):04x}")
    return line


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _text(value)
    if value is None or kind is bool:
        return value
    if kind is float:
        if not math.isfinite(value):  # Python would write NaN, for which pyarrow refuses the file.
            raise _RefusedError(ValueError, f"is {value}, which JSON lacks: use None, or Parquet")
        return value
    if kind is int:
        if not _LEAST <= value <= _MOST:
            raise _RefusedError(ValueError, "is an integer of over 64 bits: make it a str")
        return value
    if kind is dict:
        return _object(value)
    if kind is list:
        return _array(value)
    return _plain(_converted(value))


def _text(value: str) -> str:
    try:
        check_text(value)
    except ValueError as error:
        raise _RefusedError(ValueError, str(error)) from None
    return value


def _object(value: dict[Any, Any]) -> dict[str, Any]:
    result = {}
    for key, each in value.items():
        if type(key) is not str or not key.isascii():
            if not isinstance(key, str):
                raise _RefusedError(TypeError, f"has the key {key!r}, but keys must be strings")
            _text(key)
        try:
            result[key] = _plain(each)
        except _RefusedError as refused:
            refused.path = f".{key}{refused.path}"
            raise
    return result


def _array(value: list[Any]) -> list[Any]:
    kinds = set(map(type, value))
    if kinds == {float} and math.isfinite(sum(value)):
        return value
    if kinds == {int} and _LEAST <= min(value) <= max(value) <= _MOST:
        return value
    result = []
    try:
        for each in value:
            result.append(_plain(each))
    except _RefusedError as refused:
        refused.path = f"[{len(result)}]{refused.path}"
        raise
    return result


def _converted(given: Any) -> Any:
    try:
        value = unwrapped(given)
    except RecursionError:
        raise
    except Exception as error:
        raise _RefusedError(TypeError, f"could not be converted: {error!r}") from error
    if value is None or type(value) in (bool, int, float, str, list, dict):
        return value
    if isinstance(value, np.ndarray):
        return as_items(value)
    if isinstance(value, np.datetime64 | Decimal):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _duration(value)
    if isinstance(value, np.generic) and value.itemsize <= 8:
        return value.item()
    remedy = ": decode it, use base64, or write Parquet" if isinstance(value, bytes) else ""
    raise _RefusedError(TypeError, f"has the type {type(given).__name__}, which JSON lacks{remedy}")


def _duration(value: Any) -> str:
    """In the form of ISO 8601, such as `PT90.5S`."""
    if isinstance(value, datetime.timedelta):
        micro = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        nano = micro * 1000 + getattr(value, "nanoseconds", 0)
    elif np.datetime_data(value.dtype)[0] == "ns":
        nano = value.item()
    elif isinstance(value.item(), datetime.timedelta):
        return _duration(value.item())
    else:
        raise _RefusedError(ValueError, f"is {value!r}, which is no number of nanoseconds")
    seconds, rest = divmod(abs(nano), 10**9)
    return f"{'-' * (nano < 0)}PT{seconds}{f'.{rest:09d}'.rstrip('0').rstrip('.')}S"


class _JsonlPart(StreamPart):
    def _encode(self, element: Any) -> bytes:
        return f"{as_json(element)}\n".encode()


class JsonlFormat(StreamFormat):
    def __init__(self, compression: Codec | None = None) -> None:
        super().__init__("jsonl", compression)

    def open(self, file: BinaryIO) -> Part:
        return _JsonlPart(file, self.compression)
