"""`sample`."""

from __future__ import annotations

from itertools import compress
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Selection, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.random_arguments import RandomUniform
from asyncdata._runtime.randomness import Draws, Seed
from asyncdata._runtime.stage import Stage, UnaryStage


@plan_node
class Sample(Selection):
    kind = "sample"
    rate: float
    seed: Seed

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.rate, self.seed)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return (self.seed,)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return SampleStage(self, ctx, place)


class SampleStage(UnaryStage[Any]):
    kept = ("admitted",)

    def __init__(self, node: Sample, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.admitted = 0
        self._rate = node.rate
        self._draws = Draws(node.seed.key(ctx, RandomUniform._purpose))

    async def _read(self, n: int) -> list[Any]:
        while elements := await self.input.read(n):
            chosen = self._draws.at(self.admitted, len(elements)) < self._rate
            self.admitted += len(elements)
            if items := list(compress(elements, chosen.tolist())):
                return items
        return []
