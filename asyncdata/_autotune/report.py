"""Reading the meters for people: each stage, the bottleneck, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from asyncdata._autotune.readings import Findings, workers
from asyncdata._calls.profile import CallProfile, LimitWaits
from asyncdata._runtime.meter import RolloutCounts, SourceCounts, StepCounts
from asyncdata._runtime.place import INNER, Place, Role
from asyncdata._runtime.run import Run
from asyncdata._runtime.stats import StageStats, Stats

_FEW_REFUSALS = 0.001  # Of a stage's attempts.


class ConsumerTimes(NamedTuple):
    now: float = 0.0
    elapsed: float = 0.0
    waited: float = 0.0
    held_loop: float = 0.0  # Seconds for which it kept the pipeline's loop from turning.
    loop_lag: float = 0.0


class _Found(NamedTuple):
    place: Place
    stats: StageStats
    needs: float  # The time that it would take if all others took none.
    around: Place | None  # The interleave that it is inside.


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
) -> Iterator[_Found]:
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
        if (waits := place.find(LimitWaits)) is not None:
            needs += waits.calls.seconds(times.now) / (workers(place) * copies)
            needs = max(min(needs, times.elapsed), waits.some.seconds(times.now))
        stats = _stats(place, run, times)
        if len(place.names) == 1:
            yield _Found(place, stats, needs, around)
            return
        for at, name in enumerate(place.names):  # Fused stages share their times and settings.
            steps = place.slot(StepCounts)
            elements = stats.elements + sum(n for step, n in steps.lost.copy().items() if step > at)
            yield _Found(
                place,
                replace(stats, name=name, elements=elements, errors=steps.errors[at]),
                needs,
                around,
            )


def snapshot(run: Run, times: ConsumerTimes) -> Stats:
    found = list(_walk(run.place, run, times, 1, None))
    slowest = max(found, key=lambda each: each.needs)
    outlasts = slowest.needs > times.elapsed - times.waited and times.waited > times.elapsed / 10
    starved = outlasts or times.waited > times.elapsed / 2
    advice = _for_the_consumer(found, times, starved) or _for_a_stage(slowest, run, times)
    stages = [each.stats for each in found]
    return Stats(
        stages,
        slowest.stats if starved else None,
        times.elapsed,
        times.waited,
        times.loop_lag,
        advice,
    )


def _for_the_consumer(found: list[_Found], times: ConsumerTimes, starved: bool) -> str | None:
    if not times.elapsed:
        return "nothing has run yet"
    held, waited = times.held_loop / times.elapsed, times.waited / times.elapsed
    last = [each.stats.name for each in found][-1]
    if held > 0.3 and last != "background" and times.loop_lag > 0.002:
        return f"the consumer blocks the loop {min(held, 1):.0%} of the time: add .background()"
    has_rollout = any(each.place.find(RolloutCounts) for each in found)
    if 0.1 < waited < 0.7 and last not in ("prefetch", "background") and not has_rollout:
        return "the pipeline and the consumer take turns: add .prefetch() so that they overlap"
    return None if starved else "the pipeline keeps up: only a faster consumer would help"


def _for_a_stage(slowest: _Found, run: Run, times: ConsumerTimes) -> str:
    place, stats = slowest.place, slowest.stats
    name, setting = stats.name, place.settings.get("concurrency")
    cores = stats.cpu_time / times.elapsed
    calls = bool(place.slot(CallProfile).cost) and all(slot != INNER for slot, _ in place.children)
    if (waits := place.find(LimitWaits)) is not None and waits.binds(times.now, times.elapsed):
        if waits.refused > _FEW_REFUSALS * waits.attempts:
            return f"{name} is held back by 429s: the service allows less than its rate limit says"
        return f"{name} is held to its rate limit: raise that, if the service allows it"
    if place.slot(CallProfile).gil_bound and stats.executor == "thread":
        return f"{name} is GIL-bound: use executor='process'"
    if calls and stats.executor == "inline" and cores > 0.5:
        return f"{name} computes on the loop: move that into a sync map, or work on whole batches"
    if place.role is Role.PACE:
        return "throttle sets the pace: raise per_second"
    if not calls and slowest.around is not None and slowest.around.label == "lanes":
        return f"{name} in lanes takes the most time: more ranks would share that work"
    if not calls and (around := slowest.around) is not None:
        place, setting = around, around.settings.get("concurrency")
        name = f"{name} in {around.label}"
    elif not calls and (cores > 0 or not place.children):
        return f"{name} is one sequential source: interleave several, with concurrency=AUTOTUNE"
    elif not calls:
        return f"{name} takes the most time: give it fewer or smaller elements"
    if setting is None:
        return f"{name} runs one call at a time: give it concurrency=AUTOTUNE, in a map or an interleave"
    if place.find(RolloutCounts) and setting.value >= (setting.most or 0):
        return f"{name} is held to its max_lag: raise that, or batch_size"
    window, ahead = place.settings.get("buffer_size"), place.settings.get("look_ahead")
    if ahead is not None and not ahead.tunable:
        return f"{name} is held to prefetch_input_elements={ahead.value}: let the tuner choose"
    if (
        ahead is None
        and window is not None
        and not window.tunable
        and window.value <= setting.value
    ):
        return f"{name} is held to buffer_size={window.value}: raise that"
    if run.byte_limit(place) < 2 * setting.value * place.meter.element_bytes:
        return f"{name} has no room for more results: raise autotune_ram_budget"
    if sum(each.meter.cpu for each in run.place.walk()) > 0.8 * run.cpu_budget * times.elapsed:
        return f"{name} has used up the CPU budget of {run.cpu_budget:g}: make it cheaper, or cache() it"
    if not (setting.tunable and run.autotune):
        return f"{name} is held to concurrency={setting.value}: raise that, or let the tuner choose"
    if not place.slot(Findings).at_knee:
        return f"{name} is still being tuned: measure for longer"
    return f"{name} gets no faster with more calls at once: what it waits for is at its limit"
