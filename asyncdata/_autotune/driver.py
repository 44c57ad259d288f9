"""Samples a running pipeline on a timer of its loop, and applies the tuner's choices."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from time import process_time, thread_time
from typing import cast

from asyncdata._autotune.free_cores import FreeCores
from asyncdata._autotune.gradient_descent import descend
from asyncdata._autotune.hill_climbing import hill_climb
from asyncdata._autotune.observation import Budget, Reading
from asyncdata._autotune.readings import (
    Findings,
    Totals,
    reading_of,
    set_buffer,
    set_concurrency,
    totals,
    workers,
)
from asyncdata._autotune.tuner import Tuner
from asyncdata._base import cpu_use, machine
from asyncdata._calls.profile import WORTH_A_WORKER, CallProfile
from asyncdata._runtime.host import Host
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.place import Place, Role
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import Outcome, WorkerThread

_TICK = 0.05
_SHORTEST = {"inline": 0.1, "thread": 0.25, "process": 0.4}  # Stretch that can be judged.
_LONGEST = 10.0
_BUSY_LOOP = 0.25  # Of a core.
_IDLE = 0.5
_ENOUGH_RESULTS = 16
_BYTES_A_SECOND = 2.5e8  # Between processes, on a slow machine.


class Driver:
    """Its timer runs only while there is work, so an idle pipeline uses no CPU."""

    def __init__(self, host: Host, consumer_waited: Callable[[], float]) -> None:
        self.lag = Meter()
        self._host = host
        self._run = host.run
        self._consumer_waited = consumer_waited
        self._tuner: Tuner | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._active_at = self._due = self._since = self._settled_at = 0.0
        self._waited = self._cpu = self._loop_cpu = 0.0
        self._core_wait = (-math.inf, 0.0)  # A time, and the loop's waits until then.
        self._interval = _TICK
        self._moved = -1
        self._started = 0
        self._looking: WorkerThread | None = None  # At the GIL.
        self._gil_held: float | None = None
        self._totals: dict[Place, Totals] = {}
        host.roots.add(self)

    def wake(self) -> None:
        if self._timer is None and not self._closed:
            if not self._since:
                self._begin(self._host.clock())
            self._sleep()

    def close(self, pending: Pending) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        if self._looking is not None:
            pending.append(self._looking.idle())

    def _sleep(self) -> None:
        # A tick visits every place, so a very wide pipeline gets fewer of them.
        self._interval = _TICK * max(1, len(self._totals) // 100)
        self._due = self._host.clock() + self._interval
        self._timer = self._host.call_later(self._interval, self._tick)

    def _begin(self, now: float) -> None:
        self._since, self._settled_at = now, 0.0
        self._waited = self._consumer_waited()
        self._cpu, self._loop_cpu = process_time(), thread_time()
        self._totals = {place: totals(place, now) for place in self._run.place.walk()}

    def _tick(self) -> None:
        now, places = self._host.clock(), list(self._run.place.walk())
        self.lag.time(1, now - self._due)
        for place in places:
            if place.holders and (size := place.capacity()):
                place.meter.fill += min(1.0, place.buffered_elements() / size)
                place.meter.fill_samples += 1
        profiles = [profile for place in places if (profile := place.find(CallProfile))]
        started, self._started = self._started, sum(p.processes_started for p in profiles)
        starting = started != self._started or any(p.processes_starting for p in profiles)
        for profile in profiles:
            if profile.processes_starting:
                profile.starting_seconds += now - self._due + self._interval
        self._run.place.slot(FreeCores).look_if_due()
        disturbed = self._run.paused or starting
        if disturbed or 0 < self._settled_at <= now:
            self._begin(now)
        elif not self._settled_at:
            self._consider(now, places)
        moved, self._moved = self._moved, sum(p.meter.elements + p.meter.made for p in places)
        self._timer = None
        if moved != self._moved or any(place.meter.workers.now for place in places):
            self._active_at = now
        if now - self._active_at < _IDLE:
            self._sleep()

    def _consider(self, now: float, places: list[Place]) -> None:
        if not (concurrent := [place for place in places if place.holders and place.settings]):
            return
        seconds = now - self._since
        changes = {p: totals(p, now).since(self._totals.get(p, Totals())) for p in places}
        working = [p for p in concurrent if p.concurrent and changes[p].worked]
        latency = max((_latency(p, changes[p]) for p in working), default=0.0)
        shortest = max((_SHORTEST[p.executor] for p in working), default=_SHORTEST["thread"])
        few = any(changes[p].results < min(_ENOUGH_RESULTS, 3 * workers(p)) for p in working)
        if seconds < _LONGEST and (
            seconds < max(shortest, latency) or (few and seconds < 3 * latency)
        ):
            return
        # A stage inside an interleave is part of that one's load, unless it has workers of its own.
        counted = [p for p in places if (p.holders and p.settings) or not p.nesting]
        loop_use = (thread_time() - self._loop_cpu) / seconds
        if loop_use > _BUSY_LOOP:
            loop_use = min(1.0, loop_use + self._loop_waits_for_core(now))
        reading = Reading(
            seconds=seconds,
            stages=[reading_of(p, self._run, changes[p], seconds, loop_use) for p in counted],
            consumer_waits=min(1.0, (self._consumer_waited() - self._waited) / seconds),
            process_cpu=(process_time() - self._cpu) / seconds,
            gil_held=self._gil_held,
            free_cores=self._run.place.slot(FreeCores).lately,
        )
        self._gil_held = None
        changed = self._apply(reading)
        self._begin(now)
        if changed and latency > _TICK / 8:  # Calls begun before the change say nothing about it.
            self._settled_at = now + min(latency, _LONGEST)

    def _loop_waits_for_core(self, now: float) -> float:
        """The share of the time since the last look. The loop has not had that to spare."""
        (then, before), self._core_wait = self._core_wait, (now, cpu_use.core_wait())
        return (self._core_wait[1] - before) / (now - then)

    def _apply(self, reading: Reading) -> bool:
        if self._tuner is None:
            algorithm = descend if self._run.options.optimization.autotune_buffers else hill_climb
            self._tuner = Tuner(algorithm, Budget(self._run.cpu_budget, machine.cores()))
        if cpu_use.has_gil() and self._look_for_gil(reading, self._tuner):
            return True  # The reading is of threads, and would call for far too many processes.
        if not self._run.autotune:
            return False
        changed, choice = set(), self._tuner.choose(reading)
        for stage in reading.stages:
            place = cast(Place, stage.key)
            place.slot(Findings).at_knee = self._tuner.at_knee(place)
            if stage.buffer and choice.buffers.get(place, stage.buffer.value) != stage.buffer.value:
                set_buffer(place, choice.buffers[place])
            if choice.concurrency.get(place, stage.workers) != stage.workers:
                set_concurrency(place, choice.concurrency[place])
                changed.add(place)
            for callback in list(place.retuned):
                callback()
        return bool(changed)

    def _look_for_gil(self, reading: Reading, tuner: Tuner) -> bool:
        """Whether a function is to move to processes."""
        moves = False
        for stage in reading.stages:
            if stage.executor == "thread" and stage.cpu > 1.5:  # Its work has changed.
                cast(Place, stage.key).slot(CallProfile).gil_bound = False
        for key in tuner.gil_bound(reading):
            if _may_be_gil_bound(place := cast(Place, key)):
                moves |= self._found_gil_bound(place, tuner)
        # Only now, after some results: the first calls may have been waiting for an import.
        suspects = (cast(Place, stage.key) for stage in tuner.uses_one_core(reading))
        if self._looking is None and any(map(_may_be_gil_bound, suspects)):
            self._looking = WorkerThread.borrow(self._host, self._run.place)
            self._looking.run(cpu_use.gil_held, self._looked)
        return moves

    def _looked(self, outcome: Outcome) -> None:
        assert self._looking is not None
        self._looking.give_back()
        self._looking, self._gil_held = None, outcome.value

    def _found_gil_bound(self, place: Place, tuner: Tuner) -> bool:
        profile, meter = place.slot(CallProfile), place.meter
        sending = (profile.input_bytes + meter.element_bytes) / _BYTES_A_SECOND
        profile.worth_processes = meter.cpu / max(meter.timed, 1) >= max(WORTH_A_WORKER, sending)
        profile.stays |= not profile.worth_processes
        if moves := profile.movable and not profile.stays:
            tuner.forget(place)
            if (setting := place.settings["concurrency"]).tunable:
                setting.value = setting.start
        profile.gil_bound = True  # Last, since a worker moves as soon as it sees this.
        return moves


def _may_be_gil_bound(place: Place) -> bool:
    profile, meter = place.slot(CallProfile), place.meter
    if profile.gil_bound or profile.releases_gil or place.role is Role.INPUTS:
        return False
    # If even its quickest calls mostly wait, it needs its many threads.
    return meter.cpu / max(meter.timed, 1) >= 0.5 * meter.latency(0.02)


def _latency(place: Place, change: Totals) -> float:
    """How long a worker is busy with one call, or with one input of an interleave."""
    if place.role is Role.INPUTS:
        return min(change.worked / max(change.timed, 1), 0.3)
    return change.worked / change.results if change.results else _LONGEST
