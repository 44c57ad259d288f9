"""The running form of a `RateLimit`: one for the process, used from any loop and thread."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from weakref import WeakKeyDictionary

from asyncdata._calls.rates.allowance import NOTHING, ONE, Allowance, Charge, Slot
from asyncdata._calls.rates.backoff import Backoff
from asyncdata._plan.rate_limit import Quota
from asyncdata._runtime.host import Host

_PATIENCE = 0.1  # Seconds for which calls keep the turn of one whose loop is blocked.
_SHORTEST_TIMER = 0.001


class Attempt:
    """One attempt's claim. `cost` gives its tokens, and is asked when its turn comes."""

    __slots__ = ("call_slot", "cost", "host", "number", "pauses", "token_slot", "tokens", "turn")

    def __init__(self, host: Host, cost: Callable[[], Charge]) -> None:
        self.host = host
        self.cost = cost
        self.number = 0  # In the order of arrival.
        self.tokens = NOTHING  # That it has taken.
        self.pauses = -1  # Those of the limit before it was admitted; -1 until it is.
        self.call_slot: Slot | None = None
        self.token_slot: Slot | None = None
        self.turn: asyncio.Future[None]


class Line:
    """The attempts that wait on one host. Only its own loop admits them, so none is admitted early."""

    def __init__(self, limiter: Limiter, host: Host) -> None:
        self.attempts: OrderedDict[Attempt, None] = OrderedDict()
        self.due = float("inf")  # When its loop should next look. Others pass it, if that is late.
        self.host = host
        self._limiter = limiter
        self._timer: asyncio.TimerHandle | None = None

    def look(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        wait = self._limiter.admit_from(self)
        self._timer = None if wait is None else self.host.call_later(wait, self.look)
        if self.attempts:
            self.host.pausables.add(self)
        else:
            self.host.pausables.discard(self)

    def interrupt(self) -> None:
        """`look` sees that the run is paused."""

    async def settle(self, drain: bool) -> None:
        """Nothing here has started."""

    def resume(self) -> None:
        self.look()


class Limiter:
    def __init__(self, quota: Quota) -> None:
        self._lock = threading.RLock()
        self._lines: dict[Host, Line] = {}
        self._numbers = itertools.count()
        self._now = self._offset = 0.0  # Its own time, which begins with its first call.
        self._began = False
        self._backoff = Backoff(0.0)
        self._calls = Allowance(quota.calls, quota.per) if quota.calls else None
        self._tokens = Allowance(quota.tokens, quota.per) if quota.tokens else None
        self._allowances = [each for each in (self._calls, self._tokens) if each is not None]

    def _advance(self, host: Host) -> None:
        now = host.clock() - self._offset
        if not self._began or now < self._now - 1.0:  # A loop may have a clock of its own.
            self._began, self._offset = True, self._offset + now - self._now
        else:
            self._now = max(self._now, now)
        share = self._backoff.share(self._now)
        for allowance in self._allowances:
            allowance.advance(self._now, share, self._backoff.resumes_at)

    def _wait(
        self, tokens: Charge, calls_ahead: Charge = NOTHING, tokens_ahead: Charge = NOTHING
    ) -> float:
        return max(
            self._backoff.resumes_at - self._now - 1e-9,
            self._calls.wait(ONE, calls_ahead) if self._calls else 0.0,
            self._tokens.wait(tokens, tokens_ahead) if self._tokens else 0.0,
        )

    def _admit(self, attempt: Attempt, tokens: Charge) -> None:
        attempt.tokens, attempt.pauses = tokens, self._backoff.pauses
        attempt.call_slot = self._calls.spend(ONE) if self._calls else None
        attempt.token_slot = self._tokens.spend(tokens) if self._tokens else None

    def admit_now(self, attempt: Attempt) -> bool:
        """Admits it if it has nothing and nobody to wait for."""
        with self._lock:
            if self._lines or attempt.host.run.paused:
                return False
            self._advance(attempt.host)
            if self._wait(tokens := attempt.cost()):
                return False
            self._admit(attempt, tokens)
            return True

    async def admit(self, attempt: Attempt) -> None:
        host = attempt.host
        attempt.turn = host.loop.create_future()
        with self._lock:
            line = self._lines.get(host) or self._lines.setdefault(host, Line(self, host))
            attempt.number = next(self._numbers)
            line.attempts[attempt] = None
        if len(line.attempts) == 1:
            line.look()
        try:
            await attempt.turn
        except asyncio.CancelledError:
            with self._lock:
                line.attempts.pop(attempt, None)
                self._correct(attempt, NOTHING)
                if self._calls and attempt.call_slot:
                    self._calls.correct(attempt.call_slot, ONE, NOTHING)
            self._wake_lines(host)
            raise

    def admit_from(self, line: Line) -> float | None:
        """Admits those whose turn it is, and gives the seconds after which to ask again, if at all."""
        with self._lock:
            self._advance(line.host)
            if line.attempts and line.host.run.paused:
                line.due = -float("inf")
                return None
            for host in [host for host in self._lines if host.loop.is_closed()]:
                del self._lines[host]
            admitted, wait = self._admit_in_order(line)
            for attempt in admitted:
                del line.attempts[attempt]
                if not attempt.turn.done():
                    attempt.turn.set_result(None)
            if line.attempts:
                line.due = self._now + (wait := max(wait, _SHORTEST_TIMER))
                return wait
            if self._lines.get(line.host) is line:
                del self._lines[line.host]
            return None

    def _admit_in_order(self, line: Line) -> tuple[list[Attempt], float]:
        """It leaves enough for the earlier attempts of other lines."""
        late = self._now - _PATIENCE
        present = [e.attempts for e in self._lines.values() if e is line or e.due > late]
        admitted: list[Attempt] = []
        calls_ahead = tokens_ahead = NOTHING
        for attempt in heapq.merge(*present, key=attrgetter("number")):
            if len(admitted) == len(line.attempts):
                break
            if attempt.turn.cancelled():
                admitted += [attempt] * (attempt in line.attempts)
            elif wait := self._wait(tokens := attempt.cost(), calls_ahead, tokens_ahead):
                return admitted, wait
            elif attempt in line.attempts:
                self._admit(attempt, tokens)
                admitted.append(attempt)
            else:
                calls_ahead, tokens_ahead = calls_ahead.plus(ONE), tokens_ahead.plus(tokens)
        return admitted, 0.0

    def _correct(self, attempt: Attempt, tokens: Charge) -> None:
        self._advance(attempt.host)
        if self._tokens and attempt.token_slot:
            self._tokens.correct(attempt.token_slot, attempt.tokens, tokens)

    def _wake_lines(self, here: Host) -> None:
        with self._lock:
            lines = list(self._lines.values())
        for line in lines:
            if line.host is here:
                line.look()
            else:
                line.host.post(line.look)

    def settle(self, attempt: Attempt, tokens: float, succeeded: bool) -> None:
        with self._lock:
            if succeeded:
                self._backoff.succeeded()
            if not attempt.tokens.taken == attempt.tokens.expected == tokens:
                self._correct(attempt, Charge(tokens, tokens))
        if tokens < attempt.tokens.taken and self._lines:
            self._wake_lines(attempt.host)

    def refused(self, attempt: Attempt, pause: float, again: bool) -> None:
        """For a 429. `again` says that this element has had one before, so it may be at fault."""
        with self._lock:
            self._advance(attempt.host)
            # All the calls that were in flight when a pause began count as one refusal.
            news = attempt.pauses == self._backoff.pauses and not again
            for allowance, charge in ((self._calls, ONE), (self._tokens, attempt.tokens)):
                if allowance is not None:
                    allowance.refused(charge)
            spent = max(each.spent / each.rate for each in self._allowances)
            if self._backoff.refused(self._now, pause, news, spent):
                for allowance in self._allowances:
                    allowance.spent = 0.0

    def seconds_refused(self) -> float:
        with self._lock:
            return self._backoff.seconds_refused()

    def has_hope(self) -> bool:
        with self._lock:
            return self._backoff.has_hope(self._now)


_limiters: WeakKeyDictionary[Quota, Limiter] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # A child has none of the threads that hold or wait for one.
    os.register_at_fork(after_in_child=_limiters.clear)


def limiter_of(quota: Quota) -> Limiter:
    return _limiters.get(quota) or _limiters.setdefault(quota, Limiter(quota))
