"""What the tuner is told about one stretch of time, and what it answers."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

_FULL_LOOP = 0.92  # Closer to 1, a pause leaves a backlog that takes long to clear.


class Knob(NamedTuple):
    value: int
    least: int
    most: int


class StageReading(NamedTuple):
    """Shares are of the stretch's length."""

    key: Hashable
    workers: int = 1  # Allowed at once.
    load: float = 0.0  # At work, on average.
    need: float = 0.0  # The load without what only filled, or with what came out of, its buffer.
    rate: float = 0.0  # Results a second.
    latency: float = 0.0  # A typical call's, or 0 if that says nothing.
    cpu: float = 0.0  # Cores in use.
    executor: str = "inline"
    reader_waits: float = 0.0  # The share in which the next stage waited for this one.
    blocked: float = 0.0  # The share in which it had no room to go on.
    limited: float = 0.0  # The share in which some call waited for its rate limit.
    loop_use: float = 0.0  # The share in which the event loop was at work, if it runs there.
    gil_bound: bool = False
    concurrency: Knob | None = None  # If it is the tuner's to set.
    buffer: Knob | None = None

    @property
    def loop_full(self) -> bool:
        return self.loop_use > _FULL_LOOP


class Reading(NamedTuple):
    seconds: float
    stages: list[StageReading]
    consumer_waits: float
    process_cpu: float = 0.0  # Cores in use here, the consumer's included.
    gil_held: float | None = None  # The share of the time, if that was measured in this stretch.
    free_cores: float = math.inf  # That no program has used lately.


class Budget(NamedTuple):
    cpu: float
    cores: float  # That the machine has for this process.


class Choice(NamedTuple):
    concurrency: dict[Hashable, int]
    buffers: dict[Hashable, int]
