"""The draws of `map(random=RandomUniform(...))`, made in bulk."""

from __future__ import annotations

import math
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Conduit, Shape, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.random_arguments import RandomUniform
from asyncdata._runtime.randomness import Seed
from asyncdata._runtime.stage import Saved, Stage, UnaryStage

_MOST_NUMBERS = 1 << 16  # In one read.


@plan_node
class Draw(Conduit):
    """Gives `(element, draw)`."""

    kind = "random_uniform"
    random: RandomUniform

    @property
    def signature(self) -> str:
        return repr(self.random)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return (self.random._seed,)

    def shape(self) -> Shape:
        return ()

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return DrawStage(self, ctx, place)


class DrawStage(UnaryStage[Any]):
    kept = ("drawn",)
    keeps_positions = True

    def __init__(self, node: Draw, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.drawn = 0
        self._random = random = node.random
        self._key = random._key(node, ctx)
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
