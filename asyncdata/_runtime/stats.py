"""Snapshots of a pipeline's statistics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from asyncdata._runtime import text
from asyncdata._runtime.place import INNER, Place


@dataclass(frozen=True)
class StageStats:
    """One stage. Latencies are seconds of its own work for an element, or for a call."""

    name: str
    elements: int
    latency_p50: float
    latency_p99: float
    concurrency: int
    buffer_size: int
    buffered_bytes: int
    executor: str
    errors: int
    retries: int
    dropped: int
    padded: int
    truncated: int


@dataclass(frozen=True)
class Stats:
    """A pipeline's stages, source first. `bottleneck` is None when the consumer is slowest."""

    stages: list[StageStats]
    bottleneck: StageStats | None
    elapsed: float
    consumer_wait: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        header = "stage elements p50 p99 concurrency buffer buffered executor errors"
        rows = [header.split(), *map(_row, self.stages)]
        slowest = "the consumer" if self.bottleneck is None else self.bottleneck.name
        return f"{text.table(rows)}\nbottleneck: {text.printable(slowest)}"


def _row(stage: StageStats) -> list[str]:
    return [
        stage.name,
        f"{stage.elements:,}",
        text.duration(stage.latency_p50),
        text.duration(stage.latency_p99),
        str(stage.concurrency),
        str(stage.buffer_size or "-"),
        text.byte_count(stage.buffered_bytes) if stage.buffered_bytes else "-",
        stage.executor,
        str(stage.errors),
    ]


def _value(place: Place, name: str, default: int) -> int:
    setting = place.settings.get(name)
    return default if setting is None else setting.value


def _stages(place: Place, copies: int) -> Iterator[tuple[StageStats, float]]:
    """Each stage with the time that it would need if all others took none."""
    concurrency = _value(place, "concurrency", 1)
    for (slot, _), child in list(place.children.items()):
        yield from _stages(child, copies * concurrency if slot == INNER else copies)
    if place.label:
        meter = place.meter
        stage = StageStats(
            name=place.label,
            elements=meter.elements,
            latency_p50=meter.latency(0.5),
            latency_p99=meter.latency(0.99),
            concurrency=concurrency,
            buffer_size=_value(place, "buffer_size", 0),
            buffered_bytes=sum(holder.buffered_bytes() for holder in list(place.holders)),
            executor=place.executor,
            errors=meter.errors,
            retries=meter.retries,
            dropped=meter.dropped,
            padded=meter.padded,
            truncated=meter.truncated,
        )
        yield stage, meter.busy / (concurrency * copies)


def snapshot(root: Place, elapsed: float, consumer_wait: float) -> Stats:
    loads = list(_stages(root, 1))
    slowest, load = max(loads, key=lambda pair: pair[1])
    starved = load > elapsed - consumer_wait or consumer_wait > elapsed / 2
    return Stats(
        [stage for stage, _ in loads], slowest if starved else None, elapsed, consumer_wait
    )
