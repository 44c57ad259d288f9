"""The time that the pipeline would take for its present flow, with other settings."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from asyncdata._autotune.observation import Knob, Reading, StageReading

# The slowest part sets the time. A soft maximum leaves the others room for their bursts.
_SHARPNESS = 4
# A setting is worth raising while 1% more of it saves this many percent of the time. For a stage
# that is not the slowest, that comes to about twice the workers that it keeps busy.
PRICE = 0.06


def stall(stage: StageReading) -> float:
    """The share of time that a larger buffer could save: it was both full and waited for."""
    lost = min(stage.reader_waits, stage.blocked)
    return lost if lost > 0.05 else 0.0


class Model(NamedTuple):
    reading: Reading
    concurrency: Mapping[Hashable, Knob]  # What each may be set to in this round.
    buffers: Mapping[Hashable, Knob]
    stalls: Mapping[Hashable, float]  # At each buffer's present size.

    def time(
        self, concurrency: Mapping[Hashable, float], buffers: Mapping[Hashable, float]
    ) -> float:
        """By Little's law a stage needs its load over its workers. A buffer's stalls come on top."""
        parts = [max(1 - self.reading.consumer_waits, 1e-3)]
        parts += [s.need / concurrency.get(s.key, s.workers) for s in self.reading.stages]
        parts += [s.limited for s in self.reading.stages]  # No setting shortens that.
        stalled = sum(
            self.stalls[key] * self.buffers[key].value / size for key, size in buffers.items()
        )
        return float(sum(part**_SHARPNESS for part in parts) ** (1 / _SHARPNESS)) + stalled
