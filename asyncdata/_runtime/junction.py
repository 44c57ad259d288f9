"""The base of stages that read several inputs side by side."""

from __future__ import annotations

from collections import deque
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.crew import Pending
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import Node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage, unread


class Junction(Stage[Any]):
    """Each input has a queue of what was read from it, errors in their places."""

    def __init__(self, node: Node, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self.inputs = [self.build(each, slot) for slot, each in enumerate(node.inputs)]
        self.queues: list[deque[Any]] = [deque() for _ in self.inputs]
        self._closing: Pending = []

    @property
    def busy(self) -> bool:
        return any(each.busy for each in self.inputs)

    async def _refill(self, slot: int, n: int) -> None:
        """Leaves the queue empty only at the end of its input."""
        try:
            self.queues[slot].extend(await self.inputs[slot].read(n))
        except Failure as failure:
            self.queues[slot].append(failure)

    def end_early(self) -> None:
        self.ended = True
        for each in self.inputs:
            each.close(self._closing)

    def _close(self, pending: Pending) -> None:
        pending += self._closing
        for each in self.inputs:
            each.close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        pairs = zip(self.inputs, self.queues, strict=True)
        saved["inputs"] = [unread(each.save(), list(queue)) for each, queue in pairs]

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        for each, state in zip(self.inputs, saved["inputs"], strict=True):
            each.restore(state)
