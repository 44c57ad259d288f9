"""`enumerate`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import OneToOne, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage, UnaryStage


@plan_node
class Enumerate(OneToOne):
    kind = "enumerate"
    start: int

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.start,)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        after, moved = OneToOne.advanced(self, cursor, count)
        return {**after, "index": cursor.get("index", self.start) + moved}, moved

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return EnumerateStage(self, ctx, place)


class EnumerateStage(UnaryStage[Any]):
    kept = ("index",)

    def __init__(self, node: Enumerate, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.index = node.start

    async def _read(self, n: int) -> list[Any]:
        try:
            items = list(enumerate(await self.input.read(n), self.index))
        except Failure as failure:
            self.index += not failure.truncates
            raise
        self.index += len(items)
        return items
