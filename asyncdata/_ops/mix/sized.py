"""Calling a mix's `by` on the elements of one source."""

from __future__ import annotations

from typing import Any

from asyncdata._base import checks
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._ops.keyed import Keyed, KeyedStage, length_of
from asyncdata._plan.identity import Identity
from asyncdata._plan.node import plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._stages.stage import runs


@plan_node
class Sized(Keyed):
    """Gives `(size, element)`. Users see it as a part of the mix."""

    @property
    def label(self) -> str:
        return ""

    @property
    def written(self) -> Identity | None:
        return None


@runs(Sized)
class SizedStage(KeyedStage):
    def _callable(self) -> Any:
        if (by := self.node.call.fn) is len:
            return length_of

        def size(element: Any) -> Any:
            result = by(element)
            if type(result) is int and result >= 0:
                return result
            return _checked_later(result) if is_awaitable(result) else _checked(result)

        return size

    def _rewind(self, count: int) -> Saved | None:
        first = self._next_position() - count
        return self._with_input_rewound(self.admitted - first, admitted=first, calls=[])


async def _checked_later(result: Any) -> float:
    return _checked(await result)


def _checked(result: Any) -> float:
    if getattr(result, "ndim", None) == 0:  # Such as the sum of a mask.
        result = result.item()
    return int_if_whole(checks.non_negative("the result of by", result))


def int_if_whole(size: float) -> float:
    """So that a sum of whole sizes is exact, and is an int for a weights function."""
    return int(size) if size.is_integer() else size
