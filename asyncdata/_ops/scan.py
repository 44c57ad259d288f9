"""`scan`."""

from __future__ import annotations

import copy
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._calls.call_stage import CallStage
from asyncdata._plan.bases import CallNode
from asyncdata._plan.node import Cardinality, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._stages.stage import runs


@plan_node
class Scan(CallNode):
    kind = "scan"
    can_rewind = False
    initial: Any

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    def outline(self) -> dict[str, Any]:
        return {}  # A state has the current value, so the initial one need not match.


@runs(Scan)
class ScanStage(CallStage[Scan]):
    """Each result carries its state, so that a save during a call still finds a matching pair."""

    reissues_calls = False  # Later calls have already used the state from before a failed one.
    needs_an_input_each = True

    def _setup(self, node: Scan) -> None:
        # The state after the latest call, and after the latest result that left this stage.
        self._latest = self._passed_on = copy.deepcopy(node.initial)

    def _callable(self) -> Any:
        fn = self.node.call.fn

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
