"""`ignore_errors`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from asyncdata._base.errors import Failure, add_note, is_about_the_process, logger
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._plan.bases import Selection
from asyncdata._plan.identity import setting
from asyncdata._plan.node import plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._stages.stage import MAX_READ, NO_END, runs, unread
from asyncdata._stages.unary import UnaryStage

_SUSPICIOUS = 100  # Errors in a row, which suggest a mistake or an outage rather than bad data.


@plan_node
class IgnoreErrors(Selection):
    kind = "ignore_errors"
    types: tuple[type[BaseException], ...]
    max_errors: int | None = setting()
    on_error: Callable[[BaseException, Any], object] | None = setting(default=None)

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
        self._in_a_row, self._latest = 0, ""
        self._reporting: list[Failure] = []  # The one that `on_error` has not finished with.
        self._ignored_at: deque[int] = deque(maxlen=MAX_READ)  # Its position at each ignored error.

    def expect(self, count: int, is_exact: bool = True) -> None:
        self.horizon = self.position + count
        self.input.expect(count, is_exact and not self.ignored)

    async def _read(self, n: int) -> list[Any]:
        node = self.node
        while True:
            try:
                items = await self.input.read(n)
            except Failure as failure:
                error = failure.error
                if not isinstance(error, node.types) or is_about_the_process(error):
                    raise
                if node.max_errors is not None and self.ignored >= node.max_errors:
                    add_note(error, f"ignore_errors has reached max_errors={node.max_errors}")
                    raise
                if node.on_error is not None:
                    await self._report(node.on_error, failure)
                self.ctx.run.dropped(failure)
                self.ignored += 1
                if self.horizon != NO_END:  # More errors may follow, so more inputs may be needed.
                    self.input.expect(self.horizon - self.position, is_exact=False)
                self._ignored_at.append(self.position)
                self.meter.errors += 1
                self.meter.truncated += failure.truncates
                self.meter.dropped += not failure.truncates
                if (updates := self.ctx.run.updates) is not None:
                    updates.error_ended(self.place)
                logger.info("ignored an error", exc_info=error)
                self._in_a_row, self._latest = self._in_a_row + 1, type(error).__name__
                if self._in_a_row == _SUSPICIOUS:
                    self._warn()
            else:
                if items:
                    self._in_a_row = 0
                elif self._in_a_row and not self.position and not self.place.nesting:
                    self._warn()
                return items

    def _warn(self) -> None:
        if self.node.on_error is None:
            self.ctx.run.warn(
                (self.place, "all ignored"),
                f"ignore_errors has dropped {self._in_a_row} errors in a row, with no element "
                f"between them. The latest is {self._latest}. Pass on_error to see them",
            )

    async def _report(self, on_error: Callable[..., Any], failure: Failure) -> None:
        self._reporting = [failure]
        try:
            if is_awaitable(result := on_error(failure.error, failure.input)):
                await result
        except Exception as error:
            self._reporting = []
            self.ctx.run.dropped(failure)
            raise self.fail_call(error, self.position, failure.input) from None
        self._reporting = []

    def _save(self, saved: Saved) -> None:
        saved.update(ignored=self.ignored, input=unread(self.input, self._reporting))

    def _rewind(self, count: int) -> Saved | None:
        if self._reporting:
            return None
        again = sum(at > self.position - count for at in self._ignored_at)
        if again and (updates := self.ctx.run.updates) and updates.is_after_rollout(self.place):
            return None  # The rollout has counted those errors, and would count them again.
        return self._with_input_rewound(count, ignored=self.ignored - again)
