"""`ignore_errors`."""

from __future__ import annotations

from collections import deque
from typing import Any

from asyncdata._base.descriptors import ran_out
from asyncdata._base.errors import Failure, ForkedError, StateError, add_note, logger
from asyncdata._plan.bases import Selection
from asyncdata._plan.identity import setting
from asyncdata._plan.node import plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._stages.stage import MAX_READ, runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class IgnoreErrors(Selection):
    kind = "ignore_errors"
    types: tuple[type[BaseException], ...]
    max_errors: int | None = setting()

    @property
    def inputs_per_output(self) -> int:
        return 1


@runs(IgnoreErrors)
class IgnoreErrorsStage(UnaryStage[IgnoreErrors]):
    kept = ("ignored",)

    def _input_context(self) -> Context:
        return self.ctx.replace(ignored=self.ctx.ignored + self.node.types)

    def _setup(self, node: IgnoreErrors) -> None:
        self.ignored = 0
        self._ignored_at: deque[int] = deque(maxlen=MAX_READ)  # Its positions at those times.

    async def _read(self, n: int) -> list[Any]:
        node = self.node
        while True:
            try:
                return await self.input.read(n)
            except Failure as failure:
                error = failure.error
                if not isinstance(error, node.types) or _would_lose_sound_data(error):
                    raise
                if node.max_errors is not None and self.ignored >= node.max_errors:
                    add_note(error, f"ignore_errors has reached max_errors={node.max_errors}")
                    raise
                failure.delivered = True
                self.ignored += 1
                self._ignored_at.append(self.position)
                self.meter.errors += 1
                self.meter.truncated += failure.truncates
                self.meter.dropped += not failure.truncates
                if (updates := self.ctx.run.updates) is not None:
                    updates.error_ended(self.place)
                logger.info("ignored an error", exc_info=error)

    def _rewind(self, count: int) -> Saved | None:
        again = sum(at > self.position - count for at in self._ignored_at)
        if again and (updates := self.ctx.run.updates) and updates.is_after_rollout(self.place):
            return None  # The rollout has counted those errors, and would count them again.
        return self._with_input_rewound(count, ignored=self.ignored - again)


def _would_lose_sound_data(error: BaseException) -> bool:
    """These errors are about the process or a restore, so dropping them would lose good elements."""
    return isinstance(error, StateError | ForkedError) or ran_out(error)
