"""The base of stages that read several inputs side by side."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any, TypeVar

from asyncdata._base.errors import Failure
from asyncdata._plan.bases import MultiInputNode
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.stage import Stage, unread

M = TypeVar("M", bound=MultiInputNode, covariant=True)


class MultiInputStage(Stage[M]):
    """Each input has a queue of what was read from it, errors in their places."""

    def _connect(self, node: MultiInputNode) -> None:
        ctx = self._input_context()
        self.inputs = [self.build(each, slot, ctx) for slot, each in enumerate(node.inputs)]
        self.queues: list[deque[Any]] = [deque() for _ in self.inputs]
        self._closing: Pending = []

    def _input_context(self) -> Context:
        return self.ctx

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
        saved["inputs"] = [unread(each, list(queue)) for each, queue in pairs]

    def _inputs_rewound(self, counts: Iterable[int]) -> Saved | None:
        """For `_rewind`: each input so many elements back, not counting those in its queue."""
        if any(Failure in map(type, queue) for queue in self.queues):
            return None
        triples = zip(self.inputs, self.queues, counts, strict=True)
        states = [each.rewound(count + len(queue)) for each, queue, count in triples]
        return {"inputs": states} if all(states) else None

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        for each, state in zip(self.inputs, saved["inputs"], strict=True):
            each.restore(state)
