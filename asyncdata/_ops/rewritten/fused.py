"""Neighbouring maps and filters as one stage, so that an element makes one trip to a worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from asyncdata._base.errors import Failure, add_note
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._ops.map import Map, MapStage
from asyncdata._plan.identity import setting
from asyncdata._plan.node import UNKNOWN, Cardinality, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.meter import StepCounts
from asyncdata._stages.stage import runs

_FAILED_STEP = "_asyncdata_step"
_FAILED_INPUT = "_asyncdata_input"


class Step(NamedTuple):
    fn: Callable[[Any], Any]
    is_filter: bool
    name: str
    numbering: tuple[int, int]


class Rejected(NamedTuple):
    step: int


class Chain:
    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps = steps
        self._plan = [
            (at, fn, Rejected(at) if is_filter else None)
            for at, (fn, is_filter, *_) in enumerate(steps)
        ]

    @property
    def contents(self) -> tuple[object, ...]:
        return self.steps

    def __call__(self, value: Any) -> Any:
        for at, fn, rejected in self._plan:
            try:
                result = fn(value)
                if hasattr(type(result), "__await__"):
                    return self._go_on(at, value, result)
                if rejected is None:
                    value = result
                elif not result:
                    return rejected
            except BaseException as error:
                vars(error).update({_FAILED_STEP: at, _FAILED_INPUT: value})
                raise
        return value

    async def _go_on(self, first: int, value: Any, result: Any) -> Any:
        for at, fn, rejected in self._plan[first:]:
            try:
                result = result if at == first else fn(value)
                result = await result if is_awaitable(result) else result
                if rejected is None:
                    value = result
                elif not result:
                    return rejected
            except BaseException as error:
                vars(error).update({_FAILED_STEP: at, _FAILED_INPUT: value})
                raise
        return value


class AsyncChain(Chain):
    async def __call__(self, value: Any) -> Any:
        result = super().__call__(value)
        return await result if is_awaitable(result) else result


@plan_node
class Fused(Map):
    steps: tuple[Step, ...] = setting(default=())

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps)

    @property
    def label(self) -> str:
        return " + ".join(self.names)

    @property
    def place_key(self) -> Hashable:
        return (self.kind, self.names, self.call.executor)

    @property
    def filters(self) -> bool:
        return any(step.is_filter for step in self.steps)

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        return UNKNOWN if self.filters and count != 0 else count

    def addressed(self, deterministic: bool | None) -> bool:
        return not self.filters and Map.addressed(self, deterministic)


@runs(Fused)
class FusedStage(MapStage):
    kept = ("admitted", "lost")

    def _setup(self, node: Fused) -> None:
        super()._setup(node)
        self.keeps_positions &= not node.filters
        self._steps = node.steps
        self._filters = node.filters
        self._counts = self.place.slot(StepCounts)
        self.lost = [0] * len(node.steps)  # The elements that each step has rejected or failed on.

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        if not self._filters:
            return results
        for step, count in Counter(each.step for each in results if type(each) is Rejected).items():
            self.lost[step] += count
            self._counts.lost[step] += count
        return [each for each in results if type(each) is not Rejected]

    def fail(
        self, error: BaseException, position: int | None = None, *, truncates: bool = False
    ) -> Failure:
        step = vars(error).pop(_FAILED_STEP, 0)
        failure = Failure.at(error, self._steps[step].name, position or 0, truncates)
        failure.occupies_position, failure.step = self.keeps_positions, step
        with self.meter.lock:
            self.meter.errors += 1
            self._counts.errors[step] += 1
        self.ctx.run.failures.add(failure)
        return failure

    def fail_call(self, error: BaseException, position: int, given: Any) -> Failure:
        return super().fail_call(error, position, vars(error).pop(_FAILED_INPUT, given))

    def _failure_for_reader(self, failure: Failure, is_own: bool) -> Failure:
        if (step := failure.step) is not None:
            # Only now is it known how many elements had got as far as that step.
            name, (first, stride) = self._steps[step].name, self._steps[step].numbering
            position = first + stride * (self._next_position() - 1 - sum(self.lost[:step]))
            add_note(
                failure.error, f"in stage {name}, at element {position}", f"in stage {name}, at "
            )
            self.lost[step] += 1
            self._counts.lost[step] += 1
            failure.step = None
        return super()._failure_for_reader(failure, is_own)

    def _rewind(self, count: int) -> Saved | None:
        saved = None if self._filters or any(self.lost) else super()._rewind(count)
        return saved and {**saved, "lost": self.lost}
