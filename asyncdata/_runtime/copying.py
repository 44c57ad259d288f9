"""Copies of elements that are handed out more than once."""

from __future__ import annotations

import copy
import sys
from typing import Any

from asyncdata._runtime import nest

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


def copies(values: list[Any]) -> list[Any]:
    return values.copy() if _IMMUTABLE.issuperset(map(type, values)) else list(map(_copy, values))


def _copy(value: Any) -> Any:
    """Otherwise a later stage that works in place would change the next epoch's data."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict:
        return {key: _copy(part) for key, part in value.items()}
    if kind is list:
        return copies(value)
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return value.copy()
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        return value.clone()
    if isinstance(value, dict):
        other = copy.copy(value)
        for key, part in value.items():
            other[key] = _copy(part)
        return other
    if kind in (set, bytearray):
        return value.copy()
    if not hasattr(value, "keys") and (level := nest.branch(value)) is not None:
        return level.rebuild(copies(level.parts(value)))
    return value
