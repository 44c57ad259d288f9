"""`unique`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from asyncdata._ops.keyed import hashable
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import plan_node
from asyncdata._stages.reshaping import ReshapingStage
from asyncdata._stages.stage import runs


@plan_node
class Unique(UnaryNode):
    kind = "unique"
    keyed: bool


@runs(Unique)
class UniqueStage(ReshapingStage[Unique]):
    kept = ("seen",)

    def _setup(self, node: Unique) -> None:
        self.seen: set[Hashable] = set()
        self._keyed = node.keyed

    def _feed(self, elements: list[Any]) -> None:
        seen = self.seen
        for key, element in elements if self._keyed else zip(elements, elements, strict=True):
            try:
                key = hashable(key)
            except TypeError as error:
                self.reject(TypeError(f"unique cannot compare these ({error}): give it a key"))
                continue
            if key not in seen:
                seen.add(key)
                self.hold((element,))
