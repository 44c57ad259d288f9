"""How many of this process's cores nobody has used while a pipeline ran."""

from __future__ import annotations

import math
from time import perf_counter

from asyncdata._base import cpu_use

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 1.0  # Seconds. The system counts in hundredths.


class FreeCores:
    """A slot of the last place."""

    def __init__(self) -> None:
        self.average = self.lately = math.inf  # Until they are known.
        self._first: tuple[float, float] | None = None
        self._last = (0.0, math.inf)
        self._due = 0.0
        self._pause = _FIRST_PAUSE

    def look_if_due(self) -> None:
        if (now := perf_counter()) < self._due:
            return
        self._due, self._pause = now + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        idle, whole = cpu_use.idle_ticks()
        first_idle, first_whole = self._first = self._first or (idle, whole)
        if whole > first_whole:
            self.average = (idle - first_idle) / (whole - first_whole)
        (last_idle, last_whole), self._last = self._last, (idle, whole)
        if whole > last_whole:
            self.lately = (idle - last_idle) / (whole - last_whole)
