"""Running counts for one place in the plan."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from math import log2
from threading import Lock
from time import perf_counter

from asyncdata._base.cpu_use import FREE_THREADED

_STEPS = 4  # Histogram buckets for each doubling of the latency.
_FLOOR = 2.0**-30  # About a nanosecond.
_BUCKETS = 64 * _STEPS


class Level:
    """A count of things in progress, and its integral over time."""

    __slots__ = ("_offset", "now")

    def __init__(self) -> None:
        self.now = 0
        self._offset = 0.0

    def change(self, by: int, at: float) -> None:
        self.now += by
        self._offset -= by * at

    def seconds(self, at: float) -> float:
        return self._offset + self.now * at


class Meter:
    def __init__(self) -> None:
        self.elements = 0
        self.errors = 0
        self.retries = 0
        self.dropped = 0
        self.padded = 0
        self.slots = 0  # All positions in its rows or batches, padding included.
        self.truncated = 0
        self.passes = 0  # That a `repeat` has finished.
        self.timed = 0
        self.busy = 0.0
        self.cpu = 0.0
        self.log_latency = 0.0  # The sum of each element's, to base 2 and over `_FLOOR`.
        self.made = 0  # Results of a concurrent stage, whether or not they were read yet.
        self.read_seconds = 0.0  # That its readers have waited.
        self.workers = Level()
        self.blocked = Level()  # Producers that wait for room.
        self.fill = self.fill_samples = 0.0
        self.spans: deque[tuple[float, float, int]] | None = None  # For a trace.
        self.element_bytes = 0  # A recent element's size; 0 until one was buffered.
        self.histogram = [0] * _BUCKETS
        # For counts that several threads add to. Without a GIL, `+=` loses some of them.
        self.lock = Lock()

    def add_calls(self, count: int, seconds: float, cpu: float = 0.0) -> None:
        """As `time`, from any thread."""
        if FREE_THREADED:
            with self.lock:
                self.time(count, seconds)
                self.cpu += cpu
        else:  # Locking would take a tenth of a quick call's time.
            self.time(count, seconds)
            self.cpu += cpu

    def add_cpu(self, seconds: float) -> None:
        if FREE_THREADED:
            with self.lock:
                self.cpu += seconds
        else:
            self.cpu += seconds

    def time(self, count: int, seconds: float) -> None:
        """Records that `count` elements took `seconds` together."""
        self.timed += count
        each = seconds / count
        if each > _FLOOR:
            self.busy += seconds
            doublings = log2(each / _FLOOR)
            self.log_latency += doublings * count
            self.histogram[int(doublings * _STEPS)] += count
            if self.spans is not None:
                self.spans.append((perf_counter(), seconds, count))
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


class StepCounts:
    """A place's slot for a fused stage: counts for each of the user's stages in it, by number."""

    def __init__(self) -> None:
        self.lost: Counter[int] = Counter()  # Elements that the step rejected or failed on.
        self.errors: Counter[int] = Counter()


class RolloutCounts:
    """A place's slot for a rollout."""

    def __init__(self) -> None:
        self.rejected = 0
        self.reissued = 0
        self.lags: Counter[int] = Counter()  # The results that it gave, by their lag.


class SourceCounts:
    """A place's slot for a mix: what it has given from each source, by number."""

    def __init__(self, names: Sequence[str], count: int) -> None:
        self.names = names or [str(number) for number in range(count)]
        self.amounts: list[float] = [0] * count  # By `by`, or in elements.
        self.elements = [0] * count
        self._mean = 0.0
        self._uses_left = 0

    def mean_size(self) -> float:
        """With many sources it may be a little out of date, which keeps its cost constant."""
        if self._uses_left <= 0:
            self._mean = sum(self.amounts) / (sum(self.elements) or 1)
            self._uses_left = len(self.amounts) // 8
        self._uses_left -= 1
        return self._mean


def typical_latency(log_latency: float, timed: float) -> float:
    """The geometric mean, which a few very slow calls hardly move."""
    return float(_FLOOR * 2 ** (log_latency / timed)) if timed else 0.0
