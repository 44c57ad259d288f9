"""`window`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Cardinality, UnaryNode, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import MAX_READ, Stage, UnaryStage


@plan_node
class Window(UnaryNode):
    kind = "window"
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.size, self.shift, self.stride, self.drop_remainder)

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        if not isinstance(count, int):
            return count
        return max(0, (count - (self.span if self.drop_remainder else 1)) // self.shift + 1)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return WindowStage(self, ctx, place)


class WindowStage(UnaryStage[Any]):
    kept = ("waiting", "gap")

    def __init__(self, node: Window, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.waiting: list[Any] = []
        self.gap = 0  # Elements to pass over before the next window starts.
        self._node = node

    async def _read(self, n: int) -> list[Any]:
        node, span = self._node, self._node.span
        n = max(1, min(n, 16 * MAX_READ // node.size))
        while len(self.waiting) < span and not self.input.finished:
            wanted = self.gap + span + (n - 1) * node.shift - len(self.waiting)
            elements = await self.input.read(wanted)
            self.waiting += elements[self.gap :]
            self.gap = max(0, self.gap - len(elements))
        waiting = self.waiting
        shortest = 1 if self.input.finished and not node.drop_remainder else span
        starts = range(0, len(waiting) - shortest + 1, node.shift)[:n]
        windows = [waiting[start : start + span : node.stride] for start in starts]
        self.gap += max(0, len(starts) * node.shift - len(waiting))
        del waiting[: len(starts) * node.shift]
        return windows
