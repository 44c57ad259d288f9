"""Telling whether two functions of one process may share their results."""

from __future__ import annotations

from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from asyncdata._stored.value_key import value_key


def same_function(one: Any, other: Any) -> bool:
    """Closures of one `def` and partials are the same if the values that they hold are."""
    waiting, seen = [(one, other)], {}
    while waiting:
        a, b = pair = waiting.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = pair  # This keeps the ids in use.
        if type(a) is not type(b) or (isinstance(a, FunctionType) and a.__code__ is not b.__code__):
            return False
        if (ours := _held_by(a)) is None:
            if not _same_value(a, b):
                return False
        elif (theirs := _held_by(b)) is None or ours.keys() != theirs.keys():
            return False
        else:
            waiting += [(value, theirs[name]) for name, value in ours.items()]
    return True


def _held_by(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, partial):
        return dict(enumerate((value.func, *value.args))) | value.keywords
    if isinstance(value, MethodType):
        return dict(enumerate((value.__func__, value.__self__)))
    if isinstance(value, FunctionType):
        held = (*(value.__closure__ or ()), *(value.__defaults__ or ()))
        return dict(enumerate(held)) | (value.__kwdefaults__ or {})
    if isinstance(value, CellType):
        try:
            return {0: value.cell_contents}
        except ValueError:
            return {}
    return None


def _same_value(a: Any, b: Any) -> bool:
    try:
        return value_key(a) == value_key(b)
    except TypeError:
        return False
