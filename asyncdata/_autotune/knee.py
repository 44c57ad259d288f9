"""Finding the concurrency beyond which a stage only gets slower calls.

Latency alone cannot show that, since a server may also slow down by itself. So this tries a change,
and asks how much of it came back as throughput: 1 if all, 0 if none.

Where the event loop is the limit, throughput follows the machine's changing speed more than it does
the setting. Whether the loop has time to spare is then the better evidence.
"""

from __future__ import annotations

import math
from operator import attrgetter

from asyncdata._autotune.observation import StageReading

_BUSY = 0.7  # Of the workers, for a stage to count as held back by their number.
_MOSTLY_IDLE = 0.3  # Of the workers.
_MEASURABLE_USE = 0.3  # Of the loop. Below that, a change in its use may be noise.
_WORTH_MORE = 0.35
_WORTH_KEEPING = 0.12
_TOLERATED_LOSS = 0.04
_STRIDE, _STEP, _SMALL_STEP = 2.0, 1.4, 1.2
_MARGIN = 1.25  # Above a knee that a stride has jumped over.
_FIRST_REST, _LONGEST_REST = 1.0, 8.0
_SHIFT = 1.6  # A change in throughput that means that the world has changed.
_SHIFT_ON_A_FULL_LOOP = 4.0
_LATELY = 1.0  # Seconds.
_FREE_LATELY = 10.0  # Seconds. Longer than a rest, after which a step down frees the loop again.
_QUEUEING = 1.5  # Calls that take this many times as long as on a free loop are queueing for it.
_OVERLOADED = 1.7  # The same, for queueing that lowers the rate.
_LASTING = 0.7  # Seconds of that, which one pause cannot explain.
_RATE_NOISE = 0.25


def _return_on(before: StageReading, after: StageReading) -> float:
    change = math.log(after.load / before.load)
    by_rate = math.log(after.rate / before.rate) / change
    if not (before.latency and after.latency):
        return by_rate
    # Calls end in waves, so a count over a short time is noisier than their latency.
    return min(1 - math.log(after.latency / before.latency) / change, by_rate + _RATE_NOISE)


def _stride(now: StageReading) -> int:
    """No further than a little beyond what would fill the loop."""
    return math.ceil(now.workers * max(_STEP, _MARGIN / max(now.loop_use, _MARGIN / _STRIDE)))


def _loop_use_follows(before: StageReading, after: StageReading) -> bool:
    """Whether more calls made the loop that much busier, so that they are most of its work."""
    grew = min(after.load / (before.load or 1), after.loop_use / (before.loop_use or 1)) > _STEP
    return grew and after.latency > 0 and after.loop_use > _MEASURABLE_USE and not after.loop_full


class Knee:
    def __init__(self, concurrency: int) -> None:
        self.limit = math.ceil(concurrency * _STRIDE)
        self.found = False
        self._before: StageReading | None = None  # The reading that a change is judged against.
        self._last_good = concurrency
        self._resting = 0.0
        self._rest = _FIRST_REST
        self._rested_rate = 0.0
        self._next_is_down = True
        self._at_loops_limit = False
        self._looked_twice = False  # At the present step down.
        self._since_loop_full = self._since_loop_free = math.inf
        self._when_free = (0, 0.0)  # The workers, and the seconds that each took for an element.
        self._overloaded_for = 0.0
        self._last: StageReading | None = None
        self._loads_loop = False  # Its own calls have been seen to take the loop's time.
        self._best: StageReading | None = None  # Of this rest.

    def observe(self, now: StageReading, seconds: float, lowest: int) -> None:
        """Sets `limit`. It tries nothing below `lowest`."""
        stays_full = now.loop_full and not self._since_loop_full
        self._loads_loop |= self._last is not None and _loop_use_follows(self._last, now)
        self._last = now
        if now.loop_full:
            self._since_loop_full, self._since_loop_free = 0.0, self._since_loop_free + seconds
        else:
            self._since_loop_full, self._since_loop_free = self._since_loop_full + seconds, 0.0
            in_use = min(now.workers, math.ceil(now.load / _BUSY))
            self._when_free = (in_use, now.load / now.rate if now.rate else math.inf)
        if self._count_overload(now, seconds) and now.workers > lowest:
            self._at_loops_limit = True
            # Busy workers may be queueing behind other work, so those that left time to spare stay.
            enough = 1.1 * self._when_free[0] if now.load >= _BUSY * now.workers else 0
            self.hold(max(lowest, int(min(now.workers, max(enough, now.workers / _STEP)))))
            return
        self._choose_limit(now, seconds, lowest)
        if self._loads_loop and not now.loop_full and not self._resting:
            filling = now.workers * max(_SMALL_STEP, 1 / max(now.loop_use, 1 / _STRIDE))
            self.limit = min(self.limit, math.ceil(filling))
        # If a rise has filled the loop, another only costs time, whatever a noisy rate says.
        if self.limit > now.workers and not self._resting and self._has_filled_loop(now):
            self.limit = now.workers
            if stays_full:  # One pause can fill it for one reading.
                self._at_loops_limit = True
                self.hold(now.workers)

    def _count_overload(self, now: StageReading, seconds: float) -> bool:
        """Adds up the time in which calls queue for a full loop, and tells when that is too long.

        On such a loop the reader falls behind and workers stand idle, so no trial can be judged.
        """
        workers, each = self._when_free
        queueing = now.latency > 0 and now.load > _OVERLOADED * each * now.rate
        is_ours = now.workers > 1.1 * workers or now.load < _BUSY * now.workers
        if now.loop_full and self._since_loop_free < _FREE_LATELY and queueing and is_ours:
            self._overloaded_for += seconds
        else:
            self._overloaded_for = 0.0
        if is_lasting := self._overloaded_for > _LASTING:
            self._overloaded_for = 0.0
        return is_lasting

    def _has_filled_loop(self, now: StageReading) -> bool:
        """Whether this stage has filled the loop. If its calls are as quick as ever, other work has."""
        workers, seconds = self._when_free
        has_risen = self._since_loop_free < _FREE_LATELY and now.workers > workers
        queueing = now.load > _QUEUEING * seconds * now.rate
        return has_risen and (queueing or (self._loads_loop and now.loop_full))

    def _choose_limit(self, now: StageReading, seconds: float, lowest: int) -> None:
        busy, before = now.load >= _BUSY * now.workers and now.rate > 0, self._before
        if self._resting > 0:
            self._keep_resting(now, seconds, busy, lowest)
        elif (
            before is not None
            and now.rate > 0
            and now.blocked < 1 - _BUSY  # Or only its slowest calls would be in the reading.
            and now.load > 1.15 * before.load
            and now.workers > before.workers
        ):
            self._judge_rise(before, now, lowest)
        elif (
            before is not None
            and busy
            and self.found
            and now.workers == self.limit < before.workers
        ):
            self._judge_fall(before, now, lowest)
        else:
            self._before = now if busy else None
            # Calls that only lack room would all start at once when the buffer has grown.
            mostly_idle = now.latency and now.load < _MOSTLY_IDLE * now.workers
            if mostly_idle or (self._since_loop_full < _LATELY and not busy):
                self.limit = now.workers
            else:
                self.limit = math.ceil(now.workers * _STEP) if self.found else _stride(now)

    def hold(self, workers: int) -> None:
        """For a number that was not found by trial. Its next trial is of fewer."""
        self._rest, self._next_is_down = _FIRST_REST, True
        self._settle(workers)

    def _judge_rise(self, before: StageReading, now: StageReading, lowest: int) -> None:
        gain = _return_on(before, now)
        # If it gained nothing from the loop's spare time, its limit lies elsewhere.
        self._at_loops_limit = now.loop_full and (before.loop_full or gain >= _WORTH_KEEPING)
        if self._loads_loop and now.loop_full and not before.loop_full:
            self._at_loops_limit = True  # The rise was sized to fill it, and its rate is noisy.
            self.hold(now.workers)
        elif gain >= _WORTH_MORE:
            self._before, self.found, self._rest = now, False, _FIRST_REST
            self.limit = _stride(now)
        elif gain >= _WORTH_KEEPING:
            self._settle(now.workers)
        else:
            jumped = now.workers > 1.1 * _STEP * before.workers and before.workers >= 8
            self._next_is_down = self._next_is_down or not self.found
            self._settle(math.ceil(before.workers * _MARGIN) if jumped else before.workers)

    def _judge_fall(self, before: StageReading, now: StageReading, lowest: int) -> None:
        fell = now.load < 0.95 * before.load
        kept = (now.load / before.load) ** _return_on(before, now) if fell else 1.0
        self._at_loops_limit = before.loop_full
        # On a loop that stays full, latency is mostly queueing, and a pause can halve one rate.
        stays_full = fell and before.loop_full and now.loop_full and now.latency
        if stays_full and now.rate > before.rate * (now.load / before.load) ** _WORTH_MORE:
            self._step_down(now.workers, lowest)
        elif stays_full and not self._looked_twice:
            self._looked_twice = True
        elif kept < 1 - _TOLERATED_LOSS or now.loop_full < before.loop_full:
            self._settle(self._last_good)
        elif now.loop_full and not now.latency:  # Judged by the rate alone, so a step at a time.
            self._rest, self._next_is_down = _FIRST_REST, True
            self._settle(now.workers)
        else:
            self._step_down(now.workers, lowest)

    def _step_down(self, workers: int, lowest: int) -> None:
        self._last_good, self._looked_twice = workers, False
        if workers <= lowest:
            self._settle(workers)
        else:
            self.limit = max(lowest, int(workers / (_SMALL_STEP if self._loads_loop else _STEP)))

    def _settle(self, limit: int) -> None:
        self.limit, self._before, self._rested_rate = limit, None, 0.0
        self._best = None
        self._resting = self._rest if self.found else 1e-9  # The first look down comes at once.
        self._rest = min(2 * self._rest, _LONGEST_REST) if self.found else self._rest
        self.found = True

    def _keep_resting(self, now: StageReading, seconds: float, busy: bool, lowest: int) -> None:
        self._resting = max(self._resting - seconds, 1e-9)
        if not busy or now.workers < self.limit:
            return
        self._rested_rate = self._rested_rate or now.rate
        best = self._best = max(self._best or now, now, key=attrgetter("rate"))
        held = self._at_loops_limit and now.loop_full
        freed = self._at_loops_limit and not held
        shift = _SHIFT_ON_A_FULL_LOOP if held else _SHIFT
        shifted = not 1 / shift < now.rate / self._rested_rate < shift
        if self._resting > 1e-9 and not shifted and not freed:
            return
        self._resting, self._before = 0.0, now
        down = not freed and (now.rate > self._rested_rate if shifted else self._next_is_down)
        self._next_is_down = not down
        if shifted:
            self._rest = _FIRST_REST
        if down and now.workers > lowest:
            self._step_down(now.workers, lowest)
        else:
            self._before = best if held else now  # Any rise beats a stretch with a pause in it.
            self.limit = math.ceil(now.workers * _STEP)
