"""What has been measured about a user function, and so where it should run."""

from __future__ import annotations

from asyncdata._calls.call_loop import new_call_loop
from asyncdata._calls.probes import Probes
from asyncdata._runtime.meter import Level

CHEAP_CALL = 20e-6  # Well under a thread hand-off, which takes about 100 µs.
CHEAP_LONE_CALL = 300e-6  # One call at a time gains nothing from a thread, and this fits a slice.
WORTH_A_WORKER = 100e-6  # Seconds a call, below which more threads or processes gain nothing.
_EVIDENCE = 3  # Timings in a row that move a function, so that one GC pause does not.


class CallProfile:
    """A place's slot. The executors write it, and the tuner reads it."""

    def __init__(self) -> None:
        self.operator = ""  # Whose arguments it has: "map", "collate", "filter" and so on.
        self.asks_for_inline = self.has_pool = False
        self.awaits = False  # It returned an awaitable.
        # It failed on a thread for want of a loop, and has not returned since.
        self.wanted_loop = False
        self.cheap = False
        self.movable = False  # It is pure, and the user has left its executor to us.
        self.gil_bound = False
        self.releases_gil = False  # It is one of ours, and known to.
        self.only_computes = False  # It is one of ours, and never waits for I/O.
        self.worth_processes = False  # Its calls take longer than sending them there would.
        self.stays = False  # It must stay in this process.
        self.cost = 0.0  # Seconds a call, smoothed; 0 until one has returned.
        self.call_each = new_call_loop()
        self.processes_starting = self.processes_started = 0
        self.starting_seconds = 0.0  # In which some process was starting.
        self.input_bytes = 0  # A recent input's size.
        self.probes = Probes()
        self._contrary = 0  # Timings in a row that speak against `cheap`.

    def record(self, calls: int, seconds: float, cheap_below: float = CHEAP_CALL) -> None:
        cost = max(seconds / calls, 1e-9)
        # One slow timing counts for half, so a function that slows down soon gets fewer inputs.
        self.cost = cost if not self.cost else (self.cost + cost) / 2
        contrary = cost > 3 * cheap_below if self.cheap else cost < cheap_below
        self._contrary = self._contrary + 1 if contrary else 0
        if self._contrary >= _EVIDENCE:
            self.cheap = not self.cheap
            self._contrary = 0
            self.cost = cost

    def calls_in(self, seconds: float) -> int:
        return max(1, int(seconds / self.cost)) if self.cost else 1


class LimitWaits:
    """A place's slot: how its calls have waited for their rate limit."""

    def __init__(self) -> None:
        self.calls = Level()  # Those that wait.
        self.some = Level()  # 1 while any does.
        self.attempts = 0
        self.delayed = 0  # Attempts that had to wait.
        self.refused = 0  # Attempts that got a 429.
        self.refused_at = 0.0  # The time of the last one.

    def change(self, by: int, at: float) -> None:
        self.calls.change(by, at)
        self.some.change(bool(self.calls.now) - self.some.now, at)

    def binds(self, now: float, elapsed: float) -> bool:
        return self.some.seconds(now) > elapsed / 2 or self.delayed > 0.75 * self.attempts
