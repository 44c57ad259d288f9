"""The stages that `Node.at_indices` builds, to turn indices into other indices or into elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asyncdata._plan.bases import OneToOne
from asyncdata._plan.identity import Identity
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Reindex(OneToOne):
    """Turns indices of a stage's output into indices of its input."""

    kind = "reindex"
    convert: Callable[[int], Any]
    stands_for: Node

    @property
    def label(self) -> str:
        return ""

    @property
    def written(self) -> Identity | None:
        return self.stands_for

    @property
    def share(self) -> tuple[int, int] | None:
        return self.stands_for.share

    def at_indices(self, indices: Node) -> Node:
        return replace(self, input=self.input.at_indices(indices))

    def converted(self, indices: list[int]) -> list[Any]:
        return list(map(self.convert, indices))


@runs(Reindex)
class ConvertingStage(UnaryStage[Any]):
    """Gives what its node's `converted` makes of each read."""

    async def _read(self, n: int) -> list[Any]:
        items: list[Any] = self.node.converted(await self.input.read(n))
        return items

    def _rewind(self, count: int) -> Saved | None:
        return self._with_input_rewound(count)


def linear(scale: int, offset: int, index: int) -> int:
    return scale * index + offset
