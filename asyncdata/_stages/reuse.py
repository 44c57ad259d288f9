"""Noticing user code that gives the same buffer again and again, with new contents."""

from __future__ import annotations

import sys
from collections import UserDict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from asyncdata._elements.summary import SCALARS, summary
from asyncdata._stages.stage import Stage

_WATCHED = 8  # Elements at the start of a run.
_PARTS = 32


class ReuseWatch:
    """It needs a shared buffer and a change, so that a constant in every element is no alarm."""

    def __init__(self) -> None:
        self.left = _WATCHED
        self.found = False
        self._recent: list[list[tuple[Any, object]]] = []  # Two elements, for double buffering.

    def see(self, element: Any) -> None:
        """Called as soon as the element is made, before the next can be."""
        self.left = 0 if type(element) in SCALARS else self.left - 1
        try:
            self._compare(element)
        except Exception:  # Such as a sparse tensor. Looking must never fail a pipeline.
            self.left = 0
        if self.left <= 0:
            self._recent = []

    def _compare(self, element: Any) -> None:
        parts = [(part, summary(part)) for part in islice(_mutable_parts(element, 3), _PARTS)]
        for earlier in self._recent:
            for old, before in earlier:
                if any(_overlap(old, new) for new, _ in parts) and summary(old) != before:
                    self.found, self.left = True, 0
        self._recent = [*self._recent[-1:], parts]

    def warn(self, stage: Stage[Any], asked: int) -> None:
        """Once it is `found`. Reading one element at a time, on demand, is safe."""
        if asked > 1 or stage.ctx.run.max_read_ahead > 1:
            stage.ctx.run.warn((stage.place, "reuse"), reuse_warning(f"stage {stage.place.label}"))


def reuse_warning(subject: str) -> str:
    return (
        f"{subject} gives the same object or array each time, with new contents, so elements "
        "that were read ahead get overwritten. Give a copy instead"
    )


def _mutable_parts(value: Any, depth: int) -> Iterator[Any]:
    if type(value) in SCALARS:
        return
    if not isinstance(value, tuple):
        yield value
    parts = value.data if isinstance(value, UserDict) else value
    if depth and isinstance(parts, dict | list | tuple):  # A lazy mapping would run user code.
        for part in islice(parts.values() if isinstance(parts, dict) else parts, _PARTS):
            yield from _mutable_parts(part, depth - 1)


def _overlap(one: Any, other: Any) -> bool:
    numpy: Any = sys.modules.get("numpy")
    if isinstance(one, array := getattr(numpy, "ndarray", ())) and isinstance(other, array):
        return bool(numpy.may_share_memory(one, other))
    if hasattr(type(one), "data_ptr") and type(other) is type(one):
        return bool(one.data_ptr() == other.data_ptr())
    return one is other
