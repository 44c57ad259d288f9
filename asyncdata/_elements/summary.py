"""A few plain values that tell an element from most others, and are the same in every process."""

from __future__ import annotations

import sys
from collections import UserDict
from itertools import islice
from typing import Any

SCALARS = frozenset({int, float, bool, type(None), str, bytes})
_PARTS = 32
_TEXT = 256
_BY_TEXT = ("datetime", "decimal", "fractions", "pathlib", "uuid")


def summary(value: Any, depth: int = 4) -> Any:
    """Takes microseconds whatever the size. Saved states hold a digest of it, so it must not change."""
    kind = type(value)
    if kind in (str, bytes, bytearray):
        return len(value), value[:: 1 + len(value) // _TEXT][:_TEXT], value[-16:]
    if kind in SCALARS or kind is complex:
        return value
    if not depth:
        return None
    try:
        return _of_parts(value, depth - 1)
    except Exception:  # Such as a tensor with no data. Looking must never fail a pipeline.
        return kind.__name__


def _of_parts(value: Any, depth: int) -> Any:
    if isinstance(value, dict | UserDict):
        pairs = islice((value.data if isinstance(value, UserDict) else value).items(), _PARTS)
        # Sorted, since keys that came from a set have another order in each process.
        return sorted(ascii((summary(key, depth), summary(part, depth))) for key, part in pairs)
    if isinstance(value, list | tuple):
        return len(value), [summary(part, depth) for part in value[:: 1 + len(value) // _PARTS]]
    if isinstance(value, set | frozenset):
        return len(value)
    library = type(value).__module__.partition(".")[0]
    if library in _BY_TEXT or isinstance(value, str | int | float):
        return str(value)[:_TEXT]
    if hasattr(value, "data_ptr"):
        flat = value.detach().reshape(-1)
        return tuple(value.shape), flat[:: 1 + len(flat) // _PARTS].tolist()
    if library == "pandas" and hasattr(value, "iloc"):
        return len(value), _of_array(value.iloc[:: 1 + len(value) // 4].to_numpy(), depth)
    if library == "pyarrow" and hasattr(value, "to_pylist"):
        return len(value), summary(value.slice(0, 2).to_pylist(), depth + 1)
    if hasattr(type(value), "__array__"):  # Other libraries' arrays may be read lazily from a file.
        in_memory = library in ("numpy", "jax", "jaxlib")
        return _of_array(value.__array__(), depth) if in_memory else tuple(value.shape)
    if library == "PIL":
        if hasattr(value, "tile"):  # It comes from a file, and reading a pixel would decode that.
            return value.size, value.mode
        width, height = value.size
        diagonal = [(width * at // 8, height * at // 8) for at in range(8)]
        return value.size, value.mode, list(map(value.getpixel, diagonal))
    if library in sys.stdlib_module_names and library != "types":
        return type(value).__name__
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    fields = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return type(value).__name__, _of_parts(fields, depth)


def _of_array(value: Any, depth: int) -> Any:
    some = value.reshape(-1) if not value.ndim else value.flat[:: 1 + value.size // _TEXT]
    plain = some.dtype.kind in "biuf" and some.itemsize <= 8  # Wider ones have unused bytes.
    return value.shape, some.tobytes() if plain else summary(some.tolist(), depth + 1)
