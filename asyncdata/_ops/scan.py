"""`scan`."""

from __future__ import annotations

import copy
from typing import Any

from asyncdata._runtime.attempts import is_awaitable
from asyncdata._runtime.call_stage import CallNode, CallStage
from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import Cardinality, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage


@plan_node
class Scan(CallNode):
    kind = "scan"
    initial: Any

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.call.fn, self.initial)

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return ScanStage(self, ctx, place)


class ScanStage(CallStage[Any]):
    """Each result carries its state, so that a save during a call still finds a matching pair."""

    def __init__(self, node: Scan, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self._latest = self._passed_on = copy.deepcopy(node.initial)

    def _function(self) -> Any:
        fn = self._node.call.fn

        def note(result: Any) -> tuple[Any, Any]:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"fn must return (state, output), not {type(result).__name__}")
            self._latest, output = result
            return self._latest, output

        async def note_later(result: Any) -> tuple[Any, Any]:
            return note(await result)

        def step(element: Any) -> Any:
            result = fn(self._latest, element)
            return note_later(result) if is_awaitable(result) else note(result)

        return step

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        self._passed_on = results[-1][0]
        return [output for _, output in results]

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["state"] = self._passed_on

    def _restore(self, saved: Saved) -> None:
        self._latest = self._passed_on = saved["state"]
        for _, _, results in saved["calls"]:
            for result in results:
                if not isinstance(result, Failure):
                    self._latest = result[0]
        super()._restore(saved)
