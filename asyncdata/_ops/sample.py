"""`sample`."""

from __future__ import annotations

from itertools import compress
from typing import Any

from asyncdata._plan.bases import Selection
from asyncdata._plan.node import plan_node
from asyncdata._plan.random_arguments import RandomUniform
from asyncdata._plan.randomness import Draws, Seed
from asyncdata._plan.seeking import Saved
from asyncdata._stages.history import History
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Sample(Selection):
    kind = "sample"
    rate: float
    seed: Seed

    @property
    def is_noop(self) -> bool:
        return self.rate == 1


@runs(Sample)
class SampleStage(UnaryStage[Sample]):
    kept = ("admitted",)
    drops = True

    def _setup(self, node: Sample) -> None:
        self.admitted = 0
        self._chosen = History()
        self._draws = Draws(node.seed.key(self.ctx, RandomUniform._purpose))

    async def _read(self, n: int) -> list[Any]:
        while elements := await self.input.read(self.inputs_for(n)):
            chosen = (self._draws.at(self.admitted, len(elements)) < self.node.rate).tolist()
            self._chosen.add(chosen)
            self.admitted += len(elements)
            if items := list(compress(elements, chosen)):
                self.hold(items[n:])
                return items[:n]
        return []

    def _rewind(self, count: int) -> Saved | None:
        if not (since := self._chosen.last_kept(count)):
            return None
        return self._with_input_rewound(len(since), admitted=self.admitted - len(since))
