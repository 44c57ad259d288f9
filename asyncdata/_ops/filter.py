"""`filter`."""

from __future__ import annotations

from itertools import compress
from typing import Any

from asyncdata._runtime.call_stage import CallNode, CallStage
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import UNKNOWN, Cardinality, Shape, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.random_arguments import RandomPredicate
from asyncdata._runtime.randomness import Seed
from asyncdata._runtime.stage import Stage


@plan_node
class Filter(CallNode):
    kind = "filter"

    def cardinality(self) -> Cardinality:
        return 0 if self.input.cardinality() == 0 else UNKNOWN

    def shape(self) -> Shape:
        return self.input.shape()

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return FilterStage(self, ctx, place)


@plan_node
class RandomFilter(Filter):
    """`filter(RandomUniform() < limit)`. Its function compares a draw."""

    predicate: RandomPredicate

    @property
    def label(self) -> str:
        return f"filter(RandomUniform < {self.predicate.limit:g})"

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.predicate.random, self.predicate.limit)

    @property
    def contents(self) -> tuple[object, ...]:
        return ()

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return (self.predicate.random._seed,)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return RandomFilterStage(self, ctx, place)


class FilterStage(CallStage[Any]):
    uses_inputs = True
    wants_truth = True

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        return list(compress(inputs, results))


class RandomFilterStage(FilterStage):
    def __init__(self, node: RandomFilter, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self._random = node.predicate.random
        self._key = self._random._seed.key(ctx, self._random._purpose)

    def _prepare(self, position: int, elements: list[Any]) -> list[Any]:
        return list(enumerate(elements, position))

    def _function(self) -> Any:
        passes, draw, key = self._node.call.fn, self._random._draw, self._key
        return lambda entry: passes(draw(key, entry[0]))

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        return [element for _, element in compress(inputs, results)]
