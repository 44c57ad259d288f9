"""The draws of `map(random=RandomUniform(...))`, made in bulk."""

from __future__ import annotations

import math
from typing import Any

from asyncdata._elements.nest import Shape
from asyncdata._plan.bases import PassThrough
from asyncdata._plan.node import plan_node
from asyncdata._plan.random_arguments import RandomUniform
from asyncdata._plan.randomness import Seed
from asyncdata._plan.seeking import Saved
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage

_MOST_NUMBERS = 1 << 16  # In one read.


@plan_node
class Draw(PassThrough):
    """Gives `(element, draw)`."""

    kind = "random_uniform"
    random: RandomUniform

    @property
    def description(self) -> str:
        return repr(self.random)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return (self.random._seed,)

    def shape(self) -> Shape:
        return ()


@runs(Draw)
class DrawStage(UnaryStage[Draw]):
    kept = ("drawn",)
    keeps_positions = True

    def _setup(self, node: Draw) -> None:
        self.drawn = 0
        self._random = random = node.random
        self._key = random._key(node, self.ctx)
        self._most = max(1, _MOST_NUMBERS // (math.prod(random.shape) or 1))

    async def _read(self, n: int) -> list[Any]:
        elements = await self.input.read(min(n, self._most))
        draws = self._random._draws(self._key, self.drawn, len(elements))
        self.drawn += len(elements)
        return list(zip(elements, draws if self._random.shape else draws.tolist(), strict=True))

    def restore(self, saved: Saved) -> None:
        if saved.get("is_cursor"):
            self.position = self.drawn = saved["position"]
            self.input.restore(saved)
        else:
            super().restore(saved)
