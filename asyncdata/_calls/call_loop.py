"""The innermost loop: a sync function called on a run of inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from time import perf_counter
from types import FunctionType
from typing import Any

from asyncdata._runtime.signal import ThreadSignal

NOTHING = object()


def _call_each(
    fn: Callable[[Any], Any],
    inputs: Iterator[Any],
    results: list[Any],
    plain: type | None,
    signal: ThreadSignal | None,
) -> Any:
    """Appends results of the type `plain`, and returns the first of another type, or NOTHING."""
    if signal is None:
        for element in inputs:
            if (result := fn(element)).__class__ is not plain:
                return result
            results.append(result)
        return NOTHING
    for element in inputs:
        result = fn(element)
        if result.__class__ is not plain:
            return result
        results.append(result)
        if signal.urgent:
            break
    return NOTHING


def call_and_watch_size(
    fn: Callable[[Any], Any],
    inputs: Iterator[Any],
    results: list[Any],
    plain: type | None,
    signal: ThreadSignal | None,
    deadline: float,
    quick_size: Callable[[Any], int],
    largest: int,
    room: int,
) -> Any:
    """It also stops at the deadline, after a result over `largest`, or past `room` bytes in all."""
    for element in inputs:
        result = fn(element)
        if result.__class__ is not plain:
            return result
        results.append(result)
        if (signal is not None and signal.urgent) or perf_counter() > deadline:
            break
        if (size := quick_size(result)) > largest or (room := room - size) < 0:
            break
    return NOTHING


def new_call_loop() -> Callable[..., Any]:
    """A copy for one function, since CPython tunes a call site to the function that it calls."""
    return FunctionType(_call_each.__code__.replace(), _call_each.__globals__)
