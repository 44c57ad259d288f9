"""Hugging Face's streaming datasets, whose `load_state_dict` does not mean "go on from there, once"."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any


def is_stream(source: object) -> bool:
    return isinstance(source, getattr(sys.modules.get("datasets"), "IterableDataset", ()))


def has_shuffle_buffer(stream: Any) -> bool:
    """Such a stream's own state leaves out the rows in that buffer, which a restore would lose."""
    steps = [stream._ex_iterable]
    for step in steps:
        if hasattr(step, "buffer_size"):
            return True
        steps += getattr(step, "ex_iterables", ())
        steps += [step.ex_iterable] if hasattr(step, "ex_iterable") else []
    return False


def _private_copy(step: Any) -> Any:
    """A stream keeps its position in its steps, so two passes at once must not share those."""
    private = object.__new__(type(step))  # `copy.copy` of a stream may share its `__dict__`.
    for name, part in vars(step).items():
        if name in ("_ex_iterable", "ex_iterable"):
            part = _private_copy(part)
        elif name == "ex_iterables":
            part = list(map(_private_copy, part))
        vars(private)[name] = part
    return private


class StreamPass:
    """One pass over a stream, with a state that applies to this pass alone."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._start: dict[str, Any] | None = None
        self._running: Any = None  # The copy of the stream, once that has given a row.

    def state_dict(self) -> Any:
        return self._start if self._running is None else self._running.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._start = state

    def __iter__(self) -> Iterator[Any]:
        if self._start is not None:
            self._stream.set_epoch(self._start["epoch"])  # It ignores a state of any other epoch.
        stream = _private_copy(self._stream)
        if self._start is not None:
            stream.load_state_dict(self._start)
        for row in stream:
            self._running = stream
            yield row
