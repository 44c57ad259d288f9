"""A run's timeline, in the Trace Event format that Perfetto opens."""

from __future__ import annotations

import heapq
import json
from collections import deque
from collections.abc import Iterator
from time import perf_counter
from typing import Any, TextIO

from asyncdata._runtime.place import Place
from asyncdata._runtime.run import Run

_LATEST_SPANS = 100_000  # Of each stage.


class Trace:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._start = perf_counter()
        self._samples: deque[tuple[float, Place, dict[str, int]]] = deque(maxlen=_LATEST_SPANS)
        self.sample()

    def sample(self) -> None:
        """Also starts recording the inner datasets that have appeared."""
        for place in self._run.place.walk():
            if place.meter.spans is None:
                place.meter.spans = deque(maxlen=_LATEST_SPANS)
            if place.settings:
                values = {name: setting.value for name, setting in list(place.settings.items())}
                self._samples.append(
                    (perf_counter(), place, values | {"buffered": place.buffered_elements()})
                )

    def write(self, file: TextIO) -> None:
        json.dump({"traceEvents": list(self._events()), "displayTimeUnit": "ms"}, file)

    def _at(self, seconds: float) -> float:
        return round((seconds - self._start) * 1e6, 3)

    def _events(self) -> Iterator[dict[str, Any]]:
        """Each stage is shown as a process, with a row for each call in progress."""
        numbers = {place: at for at, place in enumerate(self._run.place.walk(), 1) if place.label}
        for place, pid in numbers.items():
            yield {
                "ph": "M",
                "name": "process_name",
                "pid": pid,
                "tid": 0,
                "args": {"name": place.label},
            }
            free_at: list[tuple[float, int]] = []
            spans = sorted(
                (end - seconds, end, count) for end, seconds, count in place.meter.spans or ()
            )
            for start, end, count in spans:
                reuse = free_at and free_at[0][0] <= start
                row = heapq.heappop(free_at)[1] if reuse else len(free_at) + 1
                heapq.heappush(free_at, (end, row))
                times = {"ts": self._at(start), "dur": round((end - start) * 1e6, 3)}
                yield {
                    "ph": "X",
                    "name": place.label,
                    "pid": pid,
                    "tid": pid * 10_000 + row,
                    **times,
                    "args": {"elements": count},
                }
        for when, place, values in self._samples:
            yield {
                "ph": "C",
                "name": place.label,
                "pid": numbers.get(place, 0),
                "tid": 0,
                "ts": self._at(when),
                "args": values,
            }
