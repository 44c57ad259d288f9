"""Hugging Face's streaming datasets, whose `load_state_dict` does not mean "go on from there, once"."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import islice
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


class StreamPass:
    """One pass over a stream, with a state that applies to this pass alone."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._start: dict[str, Any] | None = None
        self._begun = False  # Until then the stream still reports the end of its previous pass.

    def state_dict(self) -> Any:
        return self._stream.state_dict() if self._begun else self._start

    def load_state_dict(self, state: Any) -> None:
        self._start = state

    def __iter__(self) -> Iterator[Any]:
        stream = self._stream
        if self._start is not None:
            stream.set_epoch(self._start["epoch"])  # It ignores a state of any other epoch.
            stream.load_state_dict(self._start)
        try:
            rows = iter(stream)
            first = list(islice(rows, 1))  # The stream reads its loaded state here.
        finally:
            if self._start is not None:
                stream.load_state_dict(None)  # Or every later pass would start there too.
        self._begun = True
        yield from first
        yield from rows
