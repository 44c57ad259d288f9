"""One round of tuning: bound each setting by what is known and affordable, then optimize."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable

from asyncdata._autotune.knee import Knee
from asyncdata._autotune.model import Model, stall
from asyncdata._autotune.observation import Budget, Choice, Knob, Reading, StageReading

_SLOWEST_FALL = 0.75  # In one round, for a setting that is merely not needed.
_FORGETTING = 0.5  # Of a buffer's stalls, each second.
_REMEMBERED = 0.9  # Of a worker's use of a core, each second.
_FULL = 0.9  # Of the machine's cores.
_LIMITED = 0.3  # Of the time, for a stage to count as held back by its rate limit.
_SPARE = 3  # Times its load, so that a run of slow calls leaves none of the limit unused.
_GIL_EVIDENCE = 0.5  # Seconds.


class Tuner:
    def __init__(self, algorithm: Callable[[Model], Choice], budget: Budget) -> None:
        self._algorithm = algorithm
        self._budget = budget
        self._knees: dict[Hashable, Knee] = {}
        self._stalls: dict[Hashable, float] = {}  # Each times the size at which it was seen.
        self._core_use: dict[Hashable, float] = {}
        self._gil_seconds: defaultdict[Hashable, float] = defaultdict(float)

    def choose(self, reading: Reading) -> Choice:
        active = [stage for stage in reading.stages if stage.load > 0 or stage.need > 0]
        concurrency = {
            s.key: self._bounds(s, s.concurrency, reading) for s in active if s.concurrency
        }
        buffers = {s.key: _around(s.buffer, 2 * s.buffer.value) for s in active if s.buffer}
        stalls = {s.key: self._stall(s, s.buffer, reading) for s in active if s.buffer}
        return self._algorithm(Model(reading, concurrency, buffers, stalls))

    def at_knee(self, key: Hashable) -> bool:
        return key in self._knees and self._knees[key].found

    def forget(self, key: Hashable) -> None:
        """For a stage that has moved to another executor."""
        self._knees.pop(key, None)
        self._core_use.pop(key, None)

    def _stall(self, stage: StageReading, knob: Knob, reading: Reading) -> float:
        remembered = self._stalls.get(stage.key, 0.0) * _FORGETTING**reading.seconds
        now = stall(stage) if reading.consumer_waits > 0.02 else 0.0
        self._stalls[stage.key] = max(remembered, now * knob.value)
        return max(now, min(self._stalls[stage.key] / knob.value, 0.02))

    def _bounds(self, stage: StageReading, knob: Knob, reading: Reading) -> Knob:
        knee = self._knees.setdefault(stage.key, Knee(knob.value))
        affordable = self._affordable(stage, reading)
        if stage.limited > _LIMITED:  # Its rate then says nothing of what more calls would give.
            del self._knees[stage.key]
            enough = math.ceil(max(_SPARE * stage.load + 1, 0.9 * knob.value - 1))
            return _around(knob._replace(least=enough), min(2 * knob.value, affordable))
        computes = (
            stage.cpu > 0.4 * min(stage.load, self._budget.cores) and stage.executor != "inline"
        )
        knee.observe(stage, reading.seconds, max(1, round(self._budget.cpu)) if computes else 1)
        return _around(knob, min(knee.limit, affordable))

    def _affordable(self, stage: StageReading, reading: Reading) -> int:
        """The workers that fit the CPU budget, by what those at work really use."""
        budget, cores = self._budget
        if stage.executor == "inline" or stage.cpu <= 0 or stage.load <= 0:
            return 1 << 30
        if budget < cores:
            total = sum(each.cpu for each in reading.stages)
            share = max(budget - total + stage.cpu, budget * stage.cpu / total)
            return max(1, math.floor(share * stage.load / stage.cpu + 0.2))
        # Workers that compete for cores each seem to use less, so go by the most that one has used.
        remembered = self._core_use.get(stage.key, 0.0) * _REMEMBERED**reading.seconds
        each = self._core_use[stage.key] = max(remembered, min(1.0, stage.cpu / stage.load))
        fitting = max(1, math.floor(budget / each + 0.3))
        used = reading.process_cpu + sum(s.cpu for s in reading.stages if s.executor == "process")
        return min(fitting, stage.workers) if used > _FULL * cores else fitting

    def gil_bound(self, reading: Reading) -> list[Hashable]:
        """Stages whose threads together use one core, however many of them are at work."""
        found = []
        for stage in reading.stages:
            stuck = stage.load >= 1.5 and 0.55 < stage.cpu < 1.15 and reading.process_cpu < 1.3
            if stuck and stage.executor == "thread" and min(self._budget) >= 1.5:
                self._gil_seconds[stage.key] += reading.seconds
            else:
                self._gil_seconds[stage.key] = 0
            if self._gil_seconds[stage.key] >= _GIL_EVIDENCE:
                found.append(stage.key)
        return found


def _around(knob: Knob, limit: int) -> Knob:
    most = max(1, min(knob.most, limit))
    least = min(max(knob.least, math.floor(knob.value * _SLOWEST_FALL), 1), most)
    return Knob(max(least, min(knob.value, most)), least, most)
