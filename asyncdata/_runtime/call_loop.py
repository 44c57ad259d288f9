"""The innermost loop: a sync function called on a run of inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeAlias

from asyncdata._runtime.signal import Doorbell

CallLoop: TypeAlias = Callable[..., Any]

NOTHING = object()


def _call_each(
    fn: Callable[[Any], Any],
    inputs: Iterator[Any],
    results: list[Any],
    plain: type | None,
    bell: Doorbell | None,
) -> Any:
    """Appends results of the type `plain`, and returns the first of another type, or NOTHING."""
    for element in inputs:
        result = fn(element)
        if result.__class__ is not plain:
            return result
        results.append(result)
        if bell is not None and bell.urgent:
            break
    return NOTHING


def new_call_loop() -> CallLoop:
    """A copy, since CPython tunes a call site to one function: shared, a call takes 40 ns more."""
    return FunctionType(_call_each.__code__.replace(), _call_each.__globals__)
