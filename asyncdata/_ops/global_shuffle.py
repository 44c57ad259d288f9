"""`global_shuffle`: permuted indices, at which its input is then looked up."""

from __future__ import annotations

from typing import Any

from asyncdata._ops.shuffle import Reordering
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import OneToOne, plan_node
from asyncdata._runtime.permutation import Permutation
from asyncdata._runtime.place import Place
from asyncdata._runtime.randomness import Seed
from asyncdata._runtime.stage import Saved, Stage, UnaryStage


@plan_node
class Permute(Reordering, OneToOne):
    kind = "global_shuffle"
    length: int
    seed: Seed
    reshuffle: bool

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.length, self.seed, self.reshuffle)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return PermuteStage(self, ctx, place)


class PermuteStage(UnaryStage[Any]):
    def __init__(self, node: Permute, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self._length = node.length
        self._use(node.seed.key(ctx, node.kind, each_iteration=node.reshuffle))

    def _use(self, key: int) -> None:
        self._key, self._permutation = key, Permutation(key, self._length)

    async def _read(self, n: int) -> list[Any]:
        indices = await self.input.read(n)
        return indices and self._permutation(indices).tolist()

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["key"] = self._key

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._use(saved.get("key", self._key))
