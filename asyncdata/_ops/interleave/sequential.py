"""Interleave with one read at a time, and nothing read before it is needed."""

from __future__ import annotations

from typing import Any

from asyncdata._elements.sizes import SMALL
from asyncdata._ops.interleave.base import InterleaveStage


class SequentialInterleave(InterleaveStage):
    _started = False

    async def _read(self, n: int) -> list[Any]:
        if not self._started:
            await self._enter_resource()
            self._started = True
        cycle = self.cycle
        while True:
            if self.meter.element_bytes > SMALL:
                n = self.fitting(n)
            if (items := cycle.drain(n)) or cycle.done:
                return items
            if (source := cycle.current) is not None:
                await self._fill(source, cycle.share_of(n))
            else:
                await self._admit(self._outer_elements_for(n))

    def _inputs_in_hand(self) -> int:
        return len(self.cycle.slots) + len(self.cycle.upcoming)

    def _outer_elements_for(self, n: int) -> int:
        """The outer elements that `n` more will take, judged by the inputs so far."""
        if (wanted := self.inputs_for(n)) > n:  # Most inputs are empty.
            return wanted
        spent = self.cycle.vacated
        return max(1, min(n * spent // max(self.position, spent, 1), spent))
