"""From a running pipeline's meters to a `Reading`, and from a `Choice` to its settings."""

from __future__ import annotations

from typing import NamedTuple

from asyncdata._autotune.observation import Knob, StageReading
from asyncdata._calls.profile import CallProfile, LimitWaits
from asyncdata._runtime.meter import typical_latency
from asyncdata._runtime.place import INNER, Place, Role, Setting
from asyncdata._runtime.run import Run

_MOST_CALLS = {"inline": 8192, "thread": 256, "process": 32}
_MOST_INPUTS = {"inline": 1024, "thread": 128}  # One on a thread usually holds a file open.
_LARGEST_BUFFER = 32_768
_LARGEST_BUFFER_BYTES = 1 << 28


class Totals(NamedTuple):
    worked: float = 0.0
    results: float = 0.0
    taken: float = 0.0
    timed: float = 0.0
    log_latency: float = 0.0
    cpu: float = 0.0
    read: float = 0.0
    starved: float = 0.0
    blocked: float = 0.0
    queued: float = 0.0  # At a rate limit, all calls added up.
    limited: float = 0.0

    def since(self, earlier: Totals) -> Totals:
        return Totals(*(max(0.0, now - then) for now, then in zip(self, earlier, strict=True)))


def totals(place: Place, now: float) -> Totals:
    meter, concurrent = place.meter, place.concurrent
    waits = place.find(LimitWaits)
    queued = waits.calls.seconds(now) if waits else 0.0
    return Totals(
        meter.workers.seconds(now) - queued if concurrent else meter.busy,
        meter.made if concurrent else meter.elements,
        meter.elements,
        meter.timed,
        meter.log_latency,
        meter.cpu + sum(each.meter.cpu for each in _inner(place) if not each.concurrent),
        meter.read_seconds,
        place.starved(),
        meter.blocked.seconds(now),
        queued,
        waits.some.seconds(now) if waits else 0.0,
    )


def _inner(place: Place) -> list[Place]:
    children = [child for (slot, _), child in list(place.children.items()) if slot == INNER]
    return [each for child in children for each in child.walk()]


def workers(place: Place) -> int:
    """An interleave's inputs that are opened early count as more of its concurrency."""
    return place.number("concurrency", 1) + place.number("look_ahead")


def reading_of(
    place: Place, run: Run, change: Totals, seconds: float, loop_use: float
) -> StageReading:
    copies = max(1, len(place.holders))
    count, interleaves = workers(place), place.role is Role.INPUTS
    load = min(change.worked / seconds / copies, count)
    blocked = change.blocked / seconds / copies
    if place.concurrent:
        occupied = load + change.queued / seconds / copies
        blocked = max(0.0, 1 - occupied / count - change.starved / seconds / copies - 0.1)
    threaded = interleaves and any(each.executor != "inline" for each in _inner(place))
    executor = "thread" if threaded else place.executor
    waits = place.slot(CallProfile).awaits and not interleaves
    waited = min(1.0, change.read / seconds / copies)
    steady = load
    if place.concurrent:
        each = change.worked / change.results if change.results else place.slot(CallProfile).cost
        steady = min(each * change.taken / seconds / copies, count) if change.taken else load
    return StageReading(
        key=place,
        workers=count,
        load=load,
        need=waited * load + (1 - waited) * steady,
        rate=change.results / seconds / copies,
        latency=typical_latency(change.log_latency, change.timed) if waits else 0.0,
        cpu=change.cpu / seconds,
        executor=executor,
        reader_waits=waited,
        blocked=blocked,
        limited=min(1.0, change.limited / seconds),
        loop_use=loop_use if executor == "inline" else 0.0,
        gil_bound=place.slot(CallProfile).gil_bound,
        concurrency=_inputs_knob(place, executor) if interleaves else _calls_knob(place, run),
        buffer=None if interleaves else _buffer_knob(place, run),
    )


def _capped(setting: Setting, most: int) -> int:
    return most if setting.most is None else min(setting.most, most)


def _calls_knob(place: Place, run: Run) -> Knob | None:
    setting = place.settings.get("concurrency")
    if setting is None or not setting.tunable:
        return None
    most = max(_MOST_CALLS[place.executor], setting.start)
    most = min(most, run.byte_limit(place) // max(place.meter.element_bytes, 1))
    least = max(1, setting.least)
    return Knob(setting.value, least, max(least, _capped(setting, most)))


def _inputs_knob(place: Place, executor: str) -> Knob | None:
    reads, ahead = place.settings["concurrency"], place.settings["look_ahead"]
    if not (reads.tunable or ahead.tunable):
        return None
    most_ahead = _capped(ahead, _MOST_INPUTS[executor]) if ahead.tunable else ahead.value
    # Idle inputs cost little, so it goes below its start only for a knee or the CPU budget.
    return Knob(workers(place), reads.start + ahead.start, reads.start + most_ahead)


def _buffer_knob(place: Place, run: Run) -> Knob | None:
    setting = place.settings.get("buffer_size")
    if setting is None or not setting.tunable or not setting.value:
        return None
    room = min(run.byte_limit(place), _LARGEST_BUFFER_BYTES) // max(place.meter.element_bytes, 1)
    return Knob(setting.value, 1, max(1, _capped(setting, min(room, _LARGEST_BUFFER))))


def set_concurrency(place: Place, count: int) -> None:
    reads, ahead = place.settings["concurrency"], place.settings.get("look_ahead")
    if reads.tunable:
        fixed = 0 if ahead is None or ahead.tunable else ahead.value
        reads.value = max(1, _capped(reads, count - fixed))
    if ahead is not None and ahead.tunable:
        ahead.value = max(0, count - reads.value)


def set_buffer(place: Place, size: int) -> None:
    setting = place.settings["buffer_size"]
    setting.least = size if size > setting.value else min(size, setting.least)
    setting.value = size


class Findings:
    """A place's slot for what the tuner has found there, which the report passes on."""

    at_knee = False  # More concurrency does not help.
