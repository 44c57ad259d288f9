"""Turning other libraries' objects into values that a format can hold."""

from __future__ import annotations

import dataclasses
import enum
import os
import sys
import uuid
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

_PLAIN = frozenset((type(None), bool, int, float, str, bytes, list, dict))
_WRITTEN_AS_TEXT = ("ipaddress", "pydantic.networks")  # Modules of addresses and URLs.


def unwrapped(value: Any) -> Any:
    """The built-in value, or NumPy array or scalar, that stands for it. It goes one level deep.

    A value that has none is returned as it is.
    """
    kind = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(value)
    if isinstance(value, enum.Enum):
        return unwrapped(value.value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | deque | range):
        return list(value)
    if isinstance(value, set | frozenset):
        with suppress(TypeError):
            return sorted(value)
        return sorted(value, key=repr)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, uuid.UUID) or kind.__module__ in _WRITTEN_AS_TEXT:
        return str(value)
    return _from_object(value)


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        return value.tolist()
    if value.dtype.type.__module__ == "ml_dtypes":  # JAX's bfloat16 and the like.
        value = value.astype("int8" if "int" in value.dtype.name else "float32")
    if isinstance(value, np.ndarray):
        return np.asarray(value) if value.ndim else unwrapped(value[()])
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if value.dtype.kind in "mM":
        return None if np.isnat(value) else value
    return value if value.dtype.kind in "iuf" else value.item()


def _from_object(value: Any) -> Any:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "model_dump"):  # pydantic 2, whose JSON mode would turn NaN into null.
        return unwrapped(value.model_dump(warnings=False))
    if hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # pydantic 1.
        return value.dict()
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        narrow = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16.
        return _from_numpy((value.float() if narrow else value).numpy(force=True))
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if hasattr(kind, "as_py"):  # Arrow's scalars.
        return unwrapped(value.as_py())
    if hasattr(kind, "to_pylist"):  # Arrow's arrays.
        return value.to_pylist()
    if hasattr(kind, "__dlpack__") and hasattr(kind, "__array__"):  # JAX's arrays, and others.
        return _from_numpy(np.asarray(value))
    return value


def as_items(array: np.ndarray[Any, Any]) -> list[Any]:
    """`tolist` would turn times into numbers, and drop the names of fields."""
    return list(array) if array.dtype.kind in "mM" or array.dtype.names else array.tolist()


def check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"has the lone surrogate {text[error.start]!r}, which is no text"
        ) from None


def described(path: str) -> str:
    return f"field {path.removeprefix('.')!r}" if path else "the element"
