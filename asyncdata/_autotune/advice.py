"""The one change most likely to speed a pipeline up. None may slow it, or name what is not there."""

from __future__ import annotations

import enum
from typing import NamedTuple

from asyncdata._autotune.free_cores import FreeCores
from asyncdata._autotune.readings import Findings, workers
from asyncdata._base import cpu_use, text
from asyncdata._calls.profile import CHEAP_CALL, WORTH_A_WORKER, CallProfile, LimitWaits
from asyncdata._runtime.meter import RolloutCounts
from asyncdata._runtime.place import INNER, Place, Role
from asyncdata._runtime.run import Run
from asyncdata._runtime.stats import StageStats

_FEW_REFUSALS = 0.001  # Of a stage's attempts.
_RECENT = 30.0  # Seconds for which a 429 decides the advice.
_SOME_CORE = 0.3  # Cores, below which a stage's use of them, or what is free, does not count.
_WORTH_A_PROCESS = 2e-3  # Seconds a call, for our parsers, which gain nothing from threads.
_OWN_MAPS = ("pad", "read_files")  # They take none of a map's arguments.


class Advice(enum.Enum):
    """Each has a test that follows it."""

    NOTHING_YET = "nothing has run yet"
    BACKGROUND = "the consumer blocks the loop {share:.0%} of the time: add .background()"
    PREFETCH = "the pipeline and the consumer take turns: add .prefetch() so that they overlap"
    KEEPS_UP = "the pipeline keeps up: only a faster consumer would help"
    REFUSED = "{name} is held back by 429s: lower its rate limit to what the service allows"
    RATE_LIMIT = "{name} is held to its rate limit: raise that, if the service allows it"
    THROTTLE = "throttle sets the pace: raise per_second"
    START_UP = (
        "{name} spent {share:.0%} of the time starting processes: keep them from one iterator to "
        "the next, with a ProcessPool as its executor"
    )
    PROCESSES = "{name} is GIL-bound: use executor='process', with concurrency={cores}"
    GIL = "{name} is GIL-bound, and processes would not help: make it cheaper, or cache() it"
    CPU_BUDGET = "{name} has used up the CPU budget of {budget:g}: make it cheaper, or cache() it"
    NO_FREE_CORE = (
        "{name} shares its CPU budget with other work, and no core is free: make it cheaper, or "
        "cache() it"
    )
    BATCHES = (
        "{name} takes {each} a call, too little to share among workers: call it on whole batches, "
        "or on larger ones"
    )
    NO_CONCURRENCY = (
        "{name} takes {each} a call, too little to hand to a worker: remove concurrency"
    )
    OFF_THE_LOOP = (
        "{name} computes on the loop: move that into a sync map, with concurrency=AUTOTUNE{python}"
    )
    NOT_INLINE = (
        "{name} blocks the loop: remove executor='inline', and give it concurrency=AUTOTUNE{python}"
    )
    CONCURRENCY = "{name} runs one call at a time: give it concurrency=AUTOTUNE{python}"
    COLLATE = (
        "{name} makes one batch at a time: pass collate=list, and call the function in a map "
        "after that, with concurrency=AUTOTUNE{python}"
    )
    MAP_BEFORE = (
        "{name} runs one call at a time: move its slow part into a map before it, with "
        "concurrency=AUTOTUNE{python}"
    )
    MAP_AFTER = (
        "{name} computes on one thread: move its slow part into a map after it, with "
        "concurrency=AUTOTUNE{python}"
    )
    INTERLEAVE = "{name} is one sequential source: interleave several, with concurrency=AUTOTUNE"
    WORKERS = (
        "{name} waits for its workers: raise workers, or profile the pipeline without distribute"
    )
    SERVER = "{name} waits for its server: profile the pipeline without serve"
    FLAT_MAP = (
        "{name} reads one input at a time: use interleave, with cycle_length=1 and "
        "concurrency=AUTOTUNE"
    )
    READ_AT_ONCE = "{name} reads one input at a time: give the interleave concurrency=AUTOTUNE"
    RANKS = "{name} in lanes takes the most time: more ranks would share that work"
    LESS = "{name} takes the most time: give it fewer or smaller elements"
    MAX_LAG = "{name} is held to its max_lag: raise that, or batch_size"
    LOOK_AHEAD = "{name} is held to prefetch_input_elements={value}: let the tuner choose"
    BUFFER = "{name} is held to buffer_size={value}: raise that"
    RAM_BUDGET = "{name} has no room for more results: raise autotune_ram_budget"
    AUTOTUNE_OFF = "{name} is held to {value} at once by autotune=False: turn that on"
    UP_TO_CORES = "{name} is held to concurrency={value}: raise that to {cores}"
    FIXED = "{name} is held to concurrency={value}: let the tuner choose, with AUTOTUNE{off}"
    TOO_SOON = "{name} is still being tuned: measure for longer"
    AT_ITS_LIMIT = (
        "{name} gets no faster with more calls at once: what it waits for is at its limit"
    )

    def __call__(self, **values: object) -> str:
        return self.value.format(**values)


# Sources whose stages run in other processes, where the report cannot see them.
_REMOTE = {"distribute": Advice.WORKERS, "connect": Advice.SERVER}


class ConsumerTimes(NamedTuple):
    now: float = 0.0
    elapsed: float = 0.0
    waited: float = 0.0
    held_loop: float = 0.0  # Seconds for which it kept the pipeline's loop from turning.
    loop_lag: float = 0.0


class Found(NamedTuple):
    place: Place
    stats: StageStats
    needs: float  # The time that it would take if all others took none.
    around: Place | None  # The interleave that it is inside.

    @property
    def is_quick(self) -> bool:
        """Handing each element to another task or thread would cost more than it could save."""
        return self.place.meter.busy < WORTH_A_WORKER * self.place.meter.timed


def advice(
    found: list[Found], slowest: Found, run: Run, times: ConsumerTimes, starved: bool
) -> str:
    if not times.elapsed:
        return Advice.NOTHING_YET()
    held, waited = times.held_loop / times.elapsed, times.waited / times.elapsed
    last = found[-1].stats.name
    # Overlapping gains nothing if a stage is never idle as it is, or if all are as quick as a hand-off.
    may_overlap = slowest.needs < 0.85 * times.elapsed and not slowest.is_quick
    blocks = held > 0.3 and times.loop_lag > 0.002
    if blocks and may_overlap and waited > 0.05 and last != "background":
        return Advice.BACKGROUND(share=min(held, 1))
    reads_ahead = last in ("prefetch", "background") or any(
        each.place.find(RolloutCounts) for each in found
    )
    if 0.1 < waited < 0.7 and may_overlap and not reads_ahead and not _starts(slowest, times):
        return Advice.PREFETCH()
    if not starved:
        return Advice.KEEPS_UP()
    cpu = sum({each.place: each.stats.cpu_time for each in found}.values())
    return _Bottleneck(slowest, run, times, cpu / times.elapsed).advice()


def _starts(stage: Found, times: ConsumerTimes) -> bool:
    """Whether starting processes has taken much of the time."""
    return stage.place.slot(CallProfile).starting_seconds > times.elapsed / 4


class _Bottleneck:
    def __init__(self, slowest: Found, run: Run, times: ConsumerTimes, all_cores: float) -> None:
        self._slowest, self._run, self._times = slowest, run, times
        self._place, self._stats = slowest.place, slowest.stats
        self._profile = slowest.place.slot(CallProfile)
        self._name = slowest.place.label
        self._cores = slowest.stats.cpu_time / times.elapsed  # In use by this stage.
        self._all_cores = all_cores
        self._most_workers = max(1, int(run.cpu_budget))  # For calls that only compute.
        self._computes = slowest.stats.cpu_time > slowest.stats.wall_time / 2

    def _say(self, advice: Advice, **values: object) -> str:
        # One call at a time never waits for the GIL, so nothing shows whether it holds it.
        may_hold_gil = self._computes and cpu_use.has_gil() and not self._profile.releases_gil
        hint = may_hold_gil and self._stats.executor != "process"
        python = ", and executor='process' if it is pure Python" if hint else ""
        return advice(name=self._name, python=python, cores=self._most_workers, **values)

    def advice(self) -> str:
        place, times, profile = self._place, self._times, self._profile
        if (waits := place.find(LimitWaits)) is not None and waits.binds(times.now, times.elapsed):
            is_recent = times.now - waits.refused_at < _RECENT
            refused = is_recent and waits.refused > _FEW_REFUSALS * waits.attempts
            return self._say(Advice.REFUSED if refused else Advice.RATE_LIMIT)
        if place.role is Role.PACE:
            return Advice.THROTTLE()
        if _starts(self._slowest, times) and profile.has_pool:
            return self._say(Advice.TOO_SOON)
        if _starts(self._slowest, times):
            return self._say(
                Advice.START_UP, share=min(1, profile.starting_seconds / times.elapsed)
            )
        return self._for_calls() if profile.operator else self._for_other_work()

    def _for_want_of_cores(self) -> str | None:
        if self._all_cores > 0.8 * self._run.cpu_budget and self._cores > _SOME_CORE / 3:
            return self._say(Advice.CPU_BUDGET, budget=self._run.cpu_budget)
        if self._cores > _SOME_CORE and self._run.place.slot(FreeCores).average < _SOME_CORE:
            return self._say(Advice.NO_FREE_CORE)
        return None

    def _for_calls(self) -> str:
        place, profile, stats = self._place, self._profile, self._stats
        is_map = profile.operator == "map" and place.label not in _OWN_MAPS
        fills_loop = stats.executor == "inline" and self._cores > 0.5
        seconds = stats.cpu_time if fills_loop or profile.only_computes else stats.wall_time
        each = seconds / max(place.meter.timed, 1)
        cheap, worth_sharing = CHEAP_CALL, WORTH_A_WORKER
        if profile.only_computes:
            cheap = worth_sharing = _WORTH_A_PROCESS
        if each < cheap and is_map and "concurrency" in place.settings and not profile.awaits:
            return self._say(Advice.NO_CONCURRENCY, each=text.duration(each))
        if profile.gil_bound and stats.executor == "thread":
            has_failed_there = profile.movable and profile.stays
            helps = is_map and profile.worth_processes and not has_failed_there
            return self._say(Advice.PROCESSES if helps else Advice.GIL)
        if each < worth_sharing:
            say = Advice.BATCHES if is_map else Advice.LESS
            return self._say(say, each=text.duration(each))
        blocks_loop = stats.executor == "inline" and not profile.awaits
        # On the loop, a sync function's waits are counted as CPU time.
        if not blocks_loop and (full := self._for_want_of_cores()):
            return full
        if blocks_loop and profile.asks_for_inline and is_map:
            return self._say(Advice.NOT_INLINE)
        if fills_loop and profile.awaits:
            self._computes = True
            return self._say(Advice.OFF_THE_LOOP)
        if "concurrency" in place.settings:
            return self._for_settings(place)
        if place.label in _OWN_MAPS:
            return self._say(Advice.LESS)
        if profile.operator == "collate":
            return self._say(Advice.COLLATE)
        return self._say(Advice.CONCURRENCY if is_map else Advice.MAP_BEFORE)

    def _for_other_work(self) -> str:
        """For a source, an interleave, or an operator that calls no function of the user's."""
        place, around = self._place, self._slowest.around
        if around is not None and around.label == "lanes":
            return self._say(Advice.RANKS)
        if place.label in _REMOTE:
            return self._say(Advice.LESS if self._computes else _REMOTE[place.label])
        opens_inputs = any(number == INNER for number, _ in list(place.children))
        # Work that is quick is mostly the interpreter's, which more threads would only compete for.
        waits = self._stats.cpu_time < 0.3 * self._stats.wall_time and (
            self._stats.executor != "inline" or not self._slowest.is_quick
        )
        is_source = opens_inputs or not place.children
        if place.label == "lanes" or not is_source or (self._slowest.is_quick and not waits):
            return self._say(Advice.LESS)
        if full := self._for_want_of_cores():
            return full
        if self._computes and place.label == "from_iterable":
            return self._say(Advice.MAP_AFTER)
        if opens_inputs:
            around = place
        elif around is None:
            return self._say(Advice.INTERLEAVE)
        else:
            self._name = f"{self._name} in {around.label}"
        if around.concurrent:
            return self._for_settings(around)
        is_flat_map = around.label.startswith("flat_map(")
        return self._say(Advice.FLAT_MAP if is_flat_map else Advice.READ_AT_ONCE)

    def _for_settings(self, place: Place) -> str:
        run, setting = self._run, place.settings["concurrency"]
        if place.find(RolloutCounts) and setting.value >= (setting.most or 0):
            return self._say(Advice.MAX_LAG)
        window, ahead = place.settings.get("buffer_size"), place.settings.get("look_ahead")
        if ahead is not None and not ahead.tunable:
            return self._say(Advice.LOOK_AHEAD, value=ahead.value)
        if ahead is None and window and not window.tunable and window.value <= setting.value:
            return self._say(Advice.BUFFER, value=window.value)
        if run.byte_limit(place) < 2 * setting.value * place.meter.element_bytes:
            return self._say(Advice.RAM_BUDGET)
        # An interleave reads no more inputs at once than its cycle has, apart from those ahead.
        fixed = not setting.tunable and (ahead is None or setting.value < (setting.most or 0))
        if fixed and self._computes and setting.value < self._most_workers:
            return self._say(Advice.UP_TO_CORES, value=setting.value)
        if fixed:
            off = "" if run.autotune else " and autotune=True"
            return self._say(Advice.FIXED, value=setting.value, off=off)
        if not run.autotune:
            return self._say(Advice.AUTOTUNE_OFF, value=workers(place))
        return self._say(Advice.AT_ITS_LIMIT if place.slot(Findings).at_knee else Advice.TOO_SOON)
