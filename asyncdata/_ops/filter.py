"""`filter`."""

from __future__ import annotations

from itertools import chain, compress, takewhile
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._calls.call_stage import CallStage
from asyncdata._elements.nest import Shape
from asyncdata._plan.bases import CallNode
from asyncdata._plan.node import UNKNOWN, Cardinality, plan_node
from asyncdata._plan.random_arguments import RandomPredicate
from asyncdata._plan.randomness import Seed
from asyncdata._plan.seeking import Saved
from asyncdata._stages.history import History
from asyncdata._stages.stage import runs


@plan_node
class Filter(CallNode):
    kind = "filter"

    def cardinality(self) -> Cardinality:
        return 0 if self.input.cardinality() == 0 else UNKNOWN

    def shape(self) -> Shape:
        return self.input.shape()


@plan_node
class RandomFilter(Filter):
    """`filter(RandomUniform() < limit)`. Its function compares a draw."""

    predicate: RandomPredicate

    @property
    def label(self) -> str:
        return f"filter(RandomUniform < {self.predicate.limit:g})"

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return (self.predicate.random._seed,)


@runs(Filter)
class FilterStage(CallStage[Filter]):
    drops = True
    uses_inputs = True
    wants_truth = True
    repeats_errors = True

    def _setup(self, node: Any) -> None:
        self._kept = History()  # The result for each input, or None where the call failed.

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        self._kept.add(results)
        return list(compress(inputs, results))

    def _failure_for_reader(self, failure: Failure, is_own: bool) -> Failure:
        self._kept.add((None,))
        return failure

    def _rewind(self, count: int) -> Saved | None:
        if (since := self._kept.last_kept(count)) is None:
            return None
        back = len(since) + self._in_window
        made = (result for job in self._window for result in job.results[job.taken :])
        answers = takewhile(lambda each: isinstance(each, int), chain(since, made, self._known))
        known = bytes(map(bool, answers)) if self._may_store_answers() else b""
        return self._with_input_rewound(back, admitted=self.admitted - back, calls=[], known=known)


@runs(RandomFilter)
class RandomFilterStage(FilterStage):
    def _setup(self, node: RandomFilter) -> None:
        super()._setup(node)
        self._random = node.predicate.random
        self._key = self._random._seed.key(self.ctx, self._random._purpose)

    def _prepare(self, position: int, elements: list[Any]) -> list[Any]:
        return list(enumerate(elements, position))

    def element_in(self, given: Any) -> Any:
        return given[1]

    def _callable(self) -> Any:
        passes, draw, key = self.node.call.fn, self._random._draw, self._key
        return lambda entry: passes(draw(key, entry[0]))

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        return [element for _, element in super()._outputs(inputs, results)]
