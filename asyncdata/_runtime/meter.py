"""Running counts for one place in the plan."""

from __future__ import annotations

from math import log2

_STEPS = 4  # Histogram buckets for each doubling of the latency.
_FLOOR = 2.0**-30  # About a nanosecond.
_BUCKETS = 64 * _STEPS


class Meter:
    def __init__(self) -> None:
        self.elements = 0
        self.errors = 0
        self.retries = 0
        self.dropped = 0
        self.padded = 0
        self.truncated = 0
        self.timed = 0
        self.busy = 0.0
        self.element_bytes = 0  # A recent element's size; 0 until one was buffered.
        self.histogram = [0] * _BUCKETS

    def time(self, count: int, seconds: float) -> None:
        """Records that `count` elements took `seconds` together."""
        self.timed += count
        each = seconds / count
        if each > _FLOOR:
            self.busy += seconds
            self.histogram[int(log2(each / _FLOOR) * _STEPS)] += count
        else:
            self.histogram[0] += count

    def latency(self, quantile: float) -> float:
        counts = self.histogram.copy()
        left = quantile * sum(counts)
        for bucket, count in enumerate(counts):
            left -= count
            if left <= 0:
                return float(_FLOOR * 2 ** ((bucket + 0.5) / _STEPS)) if bucket else 0.0
        return 0.0
