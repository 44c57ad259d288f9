"""Interleave with one read at a time, and nothing read before it is needed."""

from __future__ import annotations

from typing import Any

from asyncdata._ops.interleave.base import InterleaveStage


class SequentialInterleave(InterleaveStage):
    _started = False

    async def _read(self, n: int) -> list[Any]:
        if not self._started:
            await self._enter_resource()
            self._started = True
        cycle = self.cycle
        while not (items := cycle.drain(self.fitting(n))) and not cycle.done:
            n = self.fitting(n)
            if (source := cycle.current) is not None:
                await self._fill(source, cycle.share_of(n))
            else:
                await self._admit(self._inputs_for(n))
        return items

    def _inputs_for(self, n: int) -> int:
        """The outer elements that `n` more will take, judged by the inputs so far."""
        spent = self.cycle.vacated
        return max(1, min(n * spent // max(self.position, spent, 1), spent))
