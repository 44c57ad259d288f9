"""`map`, and `from_source`, which maps over indices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from asyncdata._runtime.call_stage import CallNode, CallStage
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Cardinality
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage


@dataclass(frozen=True, slots=True, eq=False)
class Map(CallNode):
    kind = "map"
    concurrency: int | None = None
    buffer_size: int | None = None
    deterministic: bool | None = None
    name: str | None = None

    @property
    def label(self) -> str:
        return self.name or self.call.label(self.kind)

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return CallStage(self, ctx, place, self.concurrency, self.buffer_size, self.deterministic)
