"""The base of stages that reshape a stream with the library's own code."""

from __future__ import annotations

from typing import Any

from asyncdata._stages.unary import U, UnaryStage


class ReshapingStage(UnaryStage[U]):
    """`_feed` and `_flush` pass their outputs, and errors in their places, to `hold` or `emit`."""

    def _wanted(self, n: int) -> int:
        """The inputs to read for `n` outputs."""
        return n

    def _feed(self, elements: list[Any]) -> None:
        raise NotImplementedError

    def _flush(self) -> None:
        """Called at the end of the input."""

    def reject(self, error: BaseException) -> None:
        self.hold((self.fail(error, self.position + len(self.held or ())),))

    async def _read(self, n: int) -> list[Any]:
        while not self.held and not self.ended:
            if elements := await self.input.read(self._wanted(n)):
                self._feed(elements)
            if self.input.finished and not self.ended:
                self.ended = True
                self._flush()
        return []
