"""The base of stages with one input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.stage import Stage, unread

U = TypeVar("U", bound=UnaryNode, covariant=True)


class UnaryStage(Stage[U]):
    def _connect(self, node: UnaryNode) -> None:
        self.input = self.build(node.input, 0, self._input_context())
        self._closing: Pending = []

    def _input_context(self) -> Context:
        return self.ctx

    @property
    def busy(self) -> bool:
        return self.input.busy

    def end_early(self) -> None:
        """Ends the stage, and stops its input now so that nothing more is read ahead."""
        self.ended = True
        self.input.close(self._closing)

    def _close(self, pending: Pending) -> None:
        pending += self._closing
        self.input.close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["input"] = self.input.save()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self.input.restore(saved["input"])

    def _with_input_rewound(self, count: int, **kept: Any) -> Saved | None:
        """For `_rewind`: these `kept` values, with the input `count` elements back."""
        return (before := self.input.rewound(count)) and {**kept, "input": before}


class PassThroughStage(UnaryStage[U]):
    """Its saved state is its input's, so it may be added or removed between a save and a restore."""

    waiting: Sequence[Any] = ()  # Read from the input, and not passed on yet.

    def save(self) -> Saved:
        return unread(self.input, list(self.waiting))

    def rewound(self, count: int) -> Saved | None:
        return self.input.rewound(count + len(self.waiting)) if count else self.save()

    def take_back(self, outputs: list[Any]) -> Saved | None:
        return self.input.take_back([*outputs, *self.waiting])

    def restore(self, saved: Saved) -> None:
        self.input.restore(saved)
