"""`unique`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from asyncdata._ops.keyed import hashable
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import UnaryNode, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage
from asyncdata._runtime.transformer import Transformer


@plan_node
class Unique(UnaryNode):
    kind = "unique"
    keyed: bool

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return UniqueStage(self, ctx, place)


class UniqueStage(Transformer):
    kept = ("seen",)

    def __init__(self, node: Unique, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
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
