"""What can be told about a user's function without calling it."""

from __future__ import annotations

import functools
import inspect
from typing import Any, TypeVar

from asyncdata._base import checks

T = TypeVar("T")


def _underlying(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def code_of(fn: Any) -> Any:
    fn = _underlying(fn)
    return getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)


def _flags(fn: Any) -> int:
    flags = getattr(code_of(fn), "co_flags", 0)
    return flags if isinstance(flags, int) else 0


def is_async(fn: Any) -> bool:
    """Whether calling `fn` only makes a coroutine or an async generator."""
    return bool(_flags(fn) & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))


def name_of(fn: Any) -> str:
    fn = _underlying(fn)
    return str(getattr(fn, "__name__", type(fn).__name__))


def sync_function(name: str, value: T) -> T:
    if is_async(checks.function(name, value)):
        raise TypeError(f"{name} must be a plain function, not an async one")
    return value
