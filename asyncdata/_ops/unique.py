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
    can_rewind = False
    keyed: bool


@runs(Unique)
class UniqueStage(ReshapingStage[Unique]):
    kept = ("seen",)
    drops = True

    def _setup(self, node: Unique) -> None:
        self.seen: set[Hashable] = set()

    def _feed(self, element: Any) -> None:
        key, element = element if self.node.keyed else (element, element)
        try:
            key = hashable(key)
        except TypeError as error:
            raise TypeError(f"unique cannot compare these ({error}): give it a key") from None
        if key not in self.seen:
            self.seen.add(key)
            self.hold((element,))
