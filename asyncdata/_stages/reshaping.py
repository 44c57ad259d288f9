"""The base of stages that reshape a stream with the library's own code."""

from __future__ import annotations

from typing import Any

from asyncdata._stages.unary import U, UnaryStage


class ReshapingStage(UnaryStage[U]):
    """A subclass has `_feed` and perhaps `_flush`, which pass their outputs to `hold`."""

    def _wanted(self, n: int) -> int:
        """The inputs to read for `n` outputs."""
        return self.inputs_for(n) if self.drops else n

    def _feed(self, element: Any) -> None:
        """An exception takes the place of the next output, and the next element is fed as usual."""
        raise NotImplementedError

    def _feed_many(self, elements: list[Any]) -> None:
        """An override saves a call for each element. It must `reject` errors, and never raise."""
        for element in elements:
            try:
                self._feed(element)
            except Exception as error:
                self.reject(error, element)

    def _flush(self) -> None:
        """Called at the end of the input."""

    async def _read(self, n: int) -> list[Any]:
        while not self.held and not self.ended:
            if elements := await self.input.read(self._wanted(n)):
                self._feed_many(elements)
            if self.input.finished and not self.ended:
                self.ended = True
                self._flush()
        return []
