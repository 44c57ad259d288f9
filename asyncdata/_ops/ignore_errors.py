"""`ignore_errors`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.descriptors import ran_out
from asyncdata._runtime.errors import Failure, ForkedError, StateError, add_note, logger
from asyncdata._runtime.node import Selection, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage, UnaryStage


@plan_node
class IgnoreErrors(Selection):
    kind = "ignore_errors"
    types: tuple[type[BaseException], ...]
    max_errors: int | None

    @property
    def arguments(self) -> tuple[object, ...]:
        return tuple(kind.__name__ for kind in self.types)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return IgnoreErrorsStage(self, ctx, place)


class IgnoreErrorsStage(UnaryStage[Any]):
    kept = ("ignored",)

    def __init__(self, node: IgnoreErrors, ctx: Context, place: Place) -> None:
        before = ctx.copy()
        before.ignored += node.types
        super().__init__(node, ctx, place, before)
        self.ignored = 0
        self._node = node

    async def _read(self, n: int) -> list[Any]:
        node = self._node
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
                self.meter.errors += 1
                self.meter.truncated += failure.truncates
                self.meter.dropped += not failure.truncates
                logger.info("ignored an error", exc_info=error)


def _would_lose_sound_data(error: BaseException) -> bool:
    """These tell of the process or of a restore, not of a bad element."""
    return isinstance(error, StateError | ForkedError) or ran_out(error)
