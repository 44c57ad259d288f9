"""`global_shuffle`: permuted indices, at which its input is then looked up."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from asyncdata._ops.shuffle import Reordering
from asyncdata._plan.bases import OneToOne
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.permutation import Permutation
from asyncdata._plan.randomness import Seed
from asyncdata._plan.seeking import Saved
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Permute(Reordering, OneToOne):
    kind = "global_shuffle"
    length: int
    seed: Seed
    reshuffle: bool

    def at_indices(self, indices: Node) -> Node:
        return replace(self, input=self.input.at_indices(indices))


@runs(Permute)
class PermuteStage(UnaryStage[Permute]):
    def _setup(self, node: Permute) -> None:
        self._length = node.length
        # A later `shard` or `partition` may have moved before this stage. All lanes must then
        # use the same permutation.
        ctx = self.ctx.replace(lane=None) if node.shares() else self.ctx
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

    def _rewind(self, count: int) -> Saved | None:
        return self._with_input_rewound(count, key=self._key)
