"""One round of tuning: bound each setting by what is known and affordable, then optimize."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from asyncdata._autotune.knee import Knee
from asyncdata._autotune.model import Model, stall
from asyncdata._autotune.observation import Budget, Choice, Knob, Reading, StageReading

_SLOWEST_FALL = 0.75  # In one round, for a setting that is merely not needed.
_FORGETTING = 0.5  # Of a buffer's stalls, each second.
_REMEMBERED = 0.9  # Of a worker's use of a core, each second.
_FULL = 0.9  # Of the machine's cores.
_SHARE = 0.87  # Of the cores, that a stage aims for beside other programs.
_MOST_A_CORE = {"thread": 4, "process": 2}  # Workers, to that end.
_LIMITED = 0.3  # Of the time, for a stage to count as held back by its rate limit.
_SPARE = 3  # Times its load, so that a run of slow calls leaves none of the limit unused.
_GIL_EVIDENCE = 0.5  # Seconds.
_GIL_BUSY = 0.7  # Of the time.


class Tuner:
    def __init__(self, algorithm: Callable[[Model], Choice], budget: Budget) -> None:
        self._algorithm = algorithm
        self._budget = budget
        self._knees: dict[Hashable, Knee] = {}
        self._stalls: dict[Hashable, float] = {}  # Each times the size at which it was seen.
        self._core_use: dict[Hashable, float] = {}
        self._gil_seconds: dict[Hashable, float] = {}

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
        lowest = max(1, round(self._budget.cpu)) if computes else 1
        needed = self._beside_other_programs(stage, reading) if computes else 0
        if needed <= lowest:
            knee.observe(stage, reading.seconds, lowest)
            # With no room to try more, it would never get round to trying fewer.
            if computes and knee.found and lowest < stage.workers == affordable < knee.limit:
                knee.hold(stage.workers)
            return _around(knob, min(knee.limit, affordable))
        # Up to `needed`, each worker adds too little for a trial to show it.
        # Beyond it, pure Python has nothing to gain, and a trial would start processes.
        if knob.value < needed or stage.gil_bound:
            knee.hold(min(2 * knob.value, needed))
            return _around(knob._replace(least=needed), knee.limit)
        knee.observe(stage, reading.seconds, needed)  # Calls that also wait may need still more.
        least = max(needed, knob.least)
        return _around(knob._replace(least=least), max(needed, min(knee.limit, affordable)))

    def _beside_other_programs(self, stage: StageReading, reading: Reading) -> int:
        """The workers that get a computing stage most of its budget, if others compete for that.

        The system shares full cores out by thread. It is 0 where more workers would gain nothing.
        """
        budget, cores = self._budget
        if budget < cores or reading.free_cores > (1 - _SHARE) * cores:
            return 0
        awaited = stage.reader_waits > 0.5 and reading.consumer_waits > 0.1
        if not awaited or (stage.gil_bound and stage.executor == "thread"):
            return 0
        their_threads = stage.load * (cores - reading.free_cores - _used(reading)) / stage.cpu
        most = _MOST_A_CORE[stage.executor] * cores
        return round(min(their_threads * _SHARE / (1 - _SHARE), most))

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
        return min(fitting, stage.workers) if _used(reading) > _FULL * cores else fitting

    def uses_one_core(self, reading: Reading) -> list[StageReading]:
        """Stages whose threads together use one core, however many of them are at work."""
        if min(self._budget) < 1.5 or reading.process_cpu > 1.3:
            return []
        threaded = (stage for stage in reading.stages if stage.executor == "thread")
        return [stage for stage in threaded if stage.load >= 1.5 and 0.45 < stage.cpu < 1.15]

    def gil_bound(self, reading: Reading) -> list[Hashable]:
        """Those of them that find the GIL busy. If it is free, other programs have the cores."""
        before, self._gil_seconds = self._gil_seconds, {}
        for stage in self.uses_one_core(reading):
            if reading.gil_held is None:
                self._gil_seconds[stage.key] = before.get(stage.key, 0.0)
            elif reading.gil_held >= _GIL_BUSY:
                seen = min(reading.seconds, _GIL_EVIDENCE / 2)  # One look is never enough.
                self._gil_seconds[stage.key] = before.get(stage.key, 0.0) + seen
        return [key for key, seconds in self._gil_seconds.items() if seconds >= _GIL_EVIDENCE]


def _used(reading: Reading) -> float:
    """The cores that this process and its workers use."""
    return reading.process_cpu + sum(s.cpu for s in reading.stages if s.executor == "process")


def _around(knob: Knob, limit: int) -> Knob:
    most = max(1, min(knob.most, limit))
    least = min(max(knob.least, math.floor(knob.value * _SLOWEST_FALL), 1), most)
    return Knob(max(least, min(knob.value, most)), least, most)
