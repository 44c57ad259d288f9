"""Snapshots of a pipeline's statistics."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from asyncdata._base import text


@dataclass(frozen=True)
class StageStats:
    """One stage, with all its inner datasets and passes added up. Times are in seconds.

    Latencies are its own work for an element, or for a call. `wall_time` is their sum, and
    `cpu_time` what its functions and decoders used, with any native threads of their own. `starved`
    is its wait for input, and `blocked` for room. `queue_fill` is its buffer's average, from 0 to 1,
    and `bytes` an estimate of its output. `tuned` names the settings that are the tuner's choice.

    For a `mix`, `shares` has each source's part of what it gave, from 0 to 1, and `passes` how many
    passes that source's `repeat` has finished. `padding_share` is the padded part of all positions.

    For a `rollout`, `lags[n]` is how many of its results were `n` updates old. `rejected` counts those
    that `keep` refused, and `dropped` and `reissued` the calls that were too late.

    >>> with ad.from_items(["1", "x"]).map(int).ignore_errors().open_sync() as it:
    ...     numbers = list(it)
    >>> it.stats().stages[1].errors
    1
    """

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
    wall_time: float
    cpu_time: float
    starved: float
    blocked: float
    queue_fill: float
    bytes: int
    look_ahead: int
    tuned: list[str]
    shares: dict[str, float] = field(default_factory=dict)
    passes: dict[str, int] = field(default_factory=dict)
    padding_share: float = 0.0
    lags: list[int] = field(default_factory=list)
    rejected: int = 0
    reissued: int = 0


@dataclass(frozen=True)
class Stats:
    """A pipeline's stages, source first. `bottleneck` is None when the consumer is slowest.

    `consumer_wait` is the seconds of `elapsed` for which the consumer waited, and `loop_lag` how late
    the loop's timers were (p99). `advice` is the one change most likely to help.

    >>> with ad.range(10).batch(5).open_sync() as it:
    ...     batches = list(it)
    >>> [(stage.name, stage.elements) for stage in it.stats().stages]
    [('range', 10), ('batch', 2)]
    """

    stages: list[StageStats]
    bottleneck: StageStats | None
    elapsed: float
    consumer_wait: float
    loop_lag: float
    advice: str

    def to_dict(self) -> dict[str, Any]:
        """A copy in plain values, ready for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        header = "stage elements p50 p99 cpu concurrency buffer buffered executor errors retries"
        slowest = "the consumer" if self.bottleneck is None else self.bottleneck.name
        lines = [text.table([header.split(), *map(_row, self.stages)])]
        if any(stage.tuned for stage in self.stages):
            lines.append("* chosen by the tuner; + inputs opened ahead")
        lines += [text.printable(line) for stage in self.stages for line in _notes(stage)]
        lines += [
            f"the consumer waited {self.consumer_wait / (self.elapsed or 1):.0%} of "
            f"{text.duration(self.elapsed)}; loop lag {text.duration(self.loop_lag)}",
            f"bottleneck: {text.printable(slowest)}",
            f"advice: {text.printable(self.advice)}",
        ]
        return "\n".join(lines)


def _notes(stage: StageStats) -> list[str]:
    def source(name: str) -> str:
        passes = stage.passes.get(name, 0)
        repeated = f" ({passes:,} pass{'es' * (passes != 1)})" if passes else ""
        return f"{name} {stage.shares[name]:.1%}{repeated}"

    notes = [f"{stage.name}: {', '.join(map(source, stage.shares))}"] if stage.shares else []
    if stage.padding_share:
        notes.append(f"{stage.name}: {stage.padding_share:.1%} padding")
    if stage.lags or stage.rejected:
        given = sum(stage.lags)
        lags = [f"lag {lag} {count / given:.1%}" for lag, count in enumerate(stage.lags) if count]
        lost = f"{stage.rejected:,} rejected, {stage.dropped:,} dropped"
        notes.append(f"{stage.name}: {', '.join([*lags, lost])}, {stage.reissued:,} issued again")
    return notes


def _row(stage: StageStats) -> list[str]:
    def setting(name: str) -> str:
        return f"{getattr(stage, name)}{'*' * (name in stage.tuned)}"

    looks_ahead = stage.look_ahead or "look_ahead" in stage.tuned
    return [
        stage.name,
        f"{stage.elements:,}",
        text.duration(stage.latency_p50),
        text.duration(stage.latency_p99),
        f"{min(1, stage.cpu_time / stage.wall_time):.0%}"
        if stage.cpu_time and stage.wall_time
        else "-",
        setting("concurrency") + (f"+{setting('look_ahead')}" if looks_ahead else ""),
        setting("buffer_size") if stage.buffer_size else "-",
        text.byte_count(stage.buffered_bytes) if stage.buffered_bytes else "-",
        stage.executor,
        str(stage.errors),
        str(stage.retries),
    ]
