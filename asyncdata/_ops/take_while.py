"""`take_while`."""

from __future__ import annotations

from itertools import takewhile
from operator import itemgetter
from typing import Any

from asyncdata._calls.awaitables import is_awaitable
from asyncdata._ops.keyed import Keyed, KeyedStage
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import plan_node
from asyncdata._stages.reshaping import ReshapingStage
from asyncdata._stages.stage import runs


@plan_node
class Conditions(Keyed):
    """Calls the predicate until it is false once, and no further."""


@runs(Conditions)
class ConditionStage(KeyedStage):
    _all_true = True

    def _callable(self) -> Any:
        fn = self.node.call.fn

        def note(result: Any) -> bool:
            self._all_true = bool(result)
            return self._all_true

        async def note_later(result: Any) -> bool:
            return note(await result)

        def check(element: Any) -> Any:
            result = self._all_true and fn(element)
            return note_later(result) if is_awaitable(result) else note(result)

        return check


@plan_node
class TakeWhile(UnaryNode):
    kind = "take_while"


@runs(TakeWhile)
class TakeWhileStage(ReshapingStage[TakeWhile]):
    needs_an_input_each = True

    def _feed_many(self, elements: list[Any]) -> None:
        taken = [element for _, element in takewhile(itemgetter(0), elements)]
        self.hold(taken)
        if len(taken) < len(elements):
            self.end_early()
