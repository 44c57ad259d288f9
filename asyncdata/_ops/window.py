"""`window`."""

from __future__ import annotations

from typing import Any

from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import Cardinality, plan_node
from asyncdata._stages.stage import MAX_READ, runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Window(UnaryNode):
    kind = "window"
    can_rewind = False
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        if not isinstance(count, int):
            return count
        return max(0, (count - (self.span if self.drop_remainder else 1)) // self.shift + 1)


@runs(Window)
class WindowStage(UnaryStage[Window]):
    kept = ("waiting", "gap")
    needs_an_input_each = True

    def _setup(self, node: Window) -> None:
        self.waiting: list[Any] = []
        self.gap = 0  # Elements to pass over before the next window starts.

    async def _read(self, n: int) -> list[Any]:
        node, span = self.node, self.node.span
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
