"""The base of stages with one input."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, TypeVar

from asyncdata._base.errors import Failure
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.stage import Stage, unread

U = TypeVar("U", bound=UnaryNode, covariant=True)

_SPARSE = 4  # Inputs for an output, from which it reads more than it is asked for.
_RECENT = 16  # Outputs by which that ratio is judged.
_READ_SECONDS = 0.01  # Of the input's time, for one such read. So a slow input is read as asked.


class UnaryStage(Stage[U]):
    drops = False  # Whether an input may give no output.
    needs_an_input_each = False  # Whether each output takes at least one, but no fixed number.
    waiting: Sequence[Any] = ()  # Read from the input, and not used yet.
    _counted_from = (0, 0)  # The inputs used and outputs made, before the recent ones.

    def _connect(self, node: UnaryNode) -> None:
        self.input = self.build(node.input, 0, self._input_context())
        self._closing: Pending = []

    def _input_context(self) -> Context:
        return self.ctx

    @property
    def busy(self) -> bool:
        return self.input.busy

    def _inputs_in_hand(self) -> int:
        return len(self.waiting)

    def expect(self, count: int, is_exact: bool = True) -> None:
        self.horizon = self.position + count
        is_bound = self.drops or self.needs_an_input_each
        if each := 1 if is_bound else self.node.inputs_per_output:
            needed = max(0, each * count - self._inputs_in_hand())
            self.input.expect(needed, is_exact and not is_bound)

    def inputs_for(self, n: int) -> int:
        """For a stage that `drops`: how many inputs to read for `n` outputs, by the recent ratio.

        With only `n`, each input could cost a hand-off, and so keep the consumer's demand at 1.
        """
        first_used, first_made = self._counted_from
        used = self.input.position - self._inputs_in_hand() - first_used
        made = self.position - first_made
        if made > _RECENT:
            forgotten = made - _RECENT // 2
            self._counted_from = (first_used + used * forgotten // made, first_made + forgotten)
        if used < _SPARSE * (made + 1):
            return n
        meter = self.input.meter
        quick = _READ_SECONDS * meter.elements / (meter.read_seconds or 1e-9)
        wanted = min(n * used // (made + 1), int(quick), self.ctx.run.max_read_ahead)
        if wanted > (left := self.horizon - self.position) and self._has_effects:
            wanted = left  # Before a `take`, no call is made that it may not need.
        return max(n, wanted)

    @cached_property
    def _has_effects(self) -> bool:
        return any(node.has_effects for node in self.node.walk())

    def _rewind_held(self, held: Collection[Any]) -> Saved | None:
        can_rewind = self.drops and not self.open_failures and self.position >= self.earliest
        return self._rewind(len(held)) if can_rewind and Failure not in map(type, held) else None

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

    def save(self) -> Saved:
        return unread(self.input, list(self.waiting))

    def rewound(self, count: int) -> Saved | None:
        return self.input.rewound(count + len(self.waiting)) if count else self.save()

    def take_back(self, outputs: list[Any]) -> Saved | None:
        return self.input.take_back([*outputs, *self.waiting])

    def restore(self, saved: Saved) -> None:
        self.input.restore(saved)
