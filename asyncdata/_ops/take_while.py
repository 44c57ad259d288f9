"""`take_while`."""

from __future__ import annotations

from itertools import takewhile
from operator import itemgetter
from typing import Any

from asyncdata._ops.keyed import Keyed, KeyedStage
from asyncdata._runtime.attempts import is_awaitable
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import UnaryNode, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage
from asyncdata._runtime.transformer import Transformer


@plan_node
class Verdicts(Keyed):
    """Calls the predicate until it is false once, and no further."""

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return VerdictStage(self, ctx, place)


class VerdictStage(KeyedStage):
    _going = True

    def _function(self) -> Any:
        fn = self._node.call.fn

        def note(result: Any) -> bool:
            self._going = bool(result)
            return self._going

        async def note_later(result: Any) -> bool:
            return note(await result)

        def judge(element: Any) -> Any:
            result = self._going and fn(element)
            return note_later(result) if is_awaitable(result) else note(result)

        return judge


@plan_node
class TakeWhile(UnaryNode):
    kind = "take_while"

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return TakeWhileStage(self, ctx, place)


class TakeWhileStage(Transformer):
    def _feed(self, elements: list[Any]) -> None:
        taken = [element for _, element in takewhile(itemgetter(0), elements)]
        self.hold(taken)
        if len(taken) < len(elements):
            self.end_early()
