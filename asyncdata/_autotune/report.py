"""Reading the meters for people: each stage, the bottleneck, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from asyncdata._autotune.advice import ConsumerTimes, Found, advice
from asyncdata._autotune.readings import workers
from asyncdata._calls.profile import CallProfile, LimitWaits
from asyncdata._runtime.meter import RolloutCounts, SourceCounts, StepCounts
from asyncdata._runtime.place import INNER, Place
from asyncdata._runtime.run import Run
from asyncdata._runtime.stats import StageStats, Stats

_SOME_NATIVE_USE = 0.2  # Cores.
_ENOUGH_PROBED = 0.005  # Seconds.


def _stats(place: Place, run: Run, times: ConsumerTimes) -> StageStats:
    meter, blocked = place.meter, place.meter.blocked.seconds(times.now)
    if place.concurrent:
        blocked = (
            times.elapsed - meter.workers.seconds(times.now) / workers(place) - place.starved()
        )
    rollouts = place.find(RolloutCounts) or RolloutCounts()
    lags = dict(rollouts.lags)
    return StageStats(
        name=place.label,
        elements=meter.elements,
        latency_p50=meter.latency(0.5),
        latency_p99=meter.latency(0.99),
        concurrency=place.number("concurrency", 1),
        buffer_size=place.number("buffer_size"),
        buffered_bytes=place.buffered_bytes(),
        executor=place.executor,
        errors=meter.errors,
        retries=meter.retries,
        dropped=meter.dropped,
        padded=meter.padded,
        truncated=meter.truncated,
        wall_time=meter.busy,
        cpu_time=meter.cpu,
        starved=place.starved(),
        blocked=max(0.0, blocked),
        queue_fill=meter.fill / (meter.fill_samples or 1),
        bytes=meter.elements * meter.element_bytes,
        look_ahead=place.number("look_ahead"),
        tuned=[
            name for name, each in list(place.settings.items()) if each.tunable and run.autotune
        ],
        shares=_shares(place),
        passes=_passes_by_source(place),
        padding_share=meter.padded / meter.slots if meter.slots else 0.0,
        lags=[lags.get(lag, 0) for lag in range(max(lags, default=-1) + 1)],
        rejected=rollouts.rejected,
        reissued=rollouts.reissued,
    )


def _shares(place: Place) -> dict[str, float]:
    if (counts := place.find(SourceCounts)) is None:
        return {}
    amounts = counts.amounts.copy()
    whole = sum(amounts) or 1
    return {name: amount / whole for name, amount in zip(counts.names, amounts, strict=True)}


def _passes_by_source(place: Place) -> dict[str, int]:
    if (counts := place.find(SourceCounts)) is None:
        return {}
    passes = dict.fromkeys(counts.names, 0)
    for (number, _), child in list(place.children.items()):
        passes[counts.names[number]] += _passes(child)
    return passes


def _passes(place: Place) -> int:
    """Those of the last `repeat` up to this place; where there are several inputs, the most."""
    if place.label == "repeat":
        return place.meter.passes
    inputs = [child for (number, _), child in list(place.children.items()) if number != INNER]
    return max(map(_passes, inputs), default=0)


def _walk(
    place: Place, run: Run, times: ConsumerTimes, copies: int, around: Place | None
) -> Iterator[Found]:
    for (slot, _), child in list(place.children.items()):
        inner = slot == INNER
        yield from _walk(
            child,
            run,
            times,
            copies * workers(place) if inner else copies,
            place if inner else around,
        )
    if place.label:
        needs = place.meter.busy / (workers(place) * copies)
        needs += place.slot(CallProfile).starting_seconds
        if (waits := place.find(LimitWaits)) is not None:
            needs += waits.calls.seconds(times.now) / (workers(place) * copies)
            needs = max(min(needs, times.elapsed), waits.some.seconds(times.now))
        stats = _stats(place, run, times)
        if len(place.names) == 1:
            yield Found(place, stats, needs, around)
            return
        for at, name in enumerate(place.names):  # Fused stages share their times and settings.
            steps = place.slot(StepCounts)
            elements = stats.elements + sum(n for step, n in steps.lost.copy().items() if step > at)
            yield Found(
                place,
                replace(stats, name=name, elements=elements, errors=steps.errors[at]),
                needs,
                around,
            )


def _with_native_threads(found: list[Found], elapsed: float) -> list[Found]:
    """Gives the CPU time of a library's own threads to the stage in whose calls they work most.

    If they never rest, they work in every stage's calls alike, and are the busiest one's.
    """
    cores = {}
    for each in found:
        probes = each.place.slot(CallProfile).probes
        if probes.seconds > _ENOUGH_PROBED and probes.native > _SOME_NATIVE_USE * probes.seconds:
            cores[each.place] = probes.native / probes.seconds
    if not cores:
        return found
    likely = (each for each in found if cores.get(each.place, 0) > 0.8 * max(cores.values()))
    owner = max(likely, key=lambda each: each.needs).place
    native = cores[owner] * min(owner.meter.busy, elapsed)
    return [
        each._replace(stats=replace(each.stats, cpu_time=each.stats.cpu_time + native))
        if each.place is owner
        else each
        for each in found
    ]


def snapshot(run: Run, times: ConsumerTimes) -> Stats:
    found = _with_native_threads(list(_walk(run.place, run, times, 1, None)), times.elapsed)
    slowest = max(found, key=lambda each: each.needs)
    outlasts = slowest.needs > times.elapsed - times.waited and times.waited > times.elapsed / 10
    starved = outlasts or times.waited > times.elapsed / 2
    return Stats(
        [each.stats for each in found],
        slowest.stats if starved else None,
        times.elapsed,
        times.waited,
        times.loop_lag,
        advice(found, slowest, run, times, starved),
    )
