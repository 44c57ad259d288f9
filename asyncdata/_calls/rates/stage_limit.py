"""A `RateLimit` as one stage uses it: counting tokens with the user's functions, and reading errors."""

from __future__ import annotations

from typing import Any

from asyncdata._base import checks
from asyncdata._calls.http_errors import is_too_many_requests, retry_after
from asyncdata._calls.profile import LimitWaits
from asyncdata._calls.rates.allowance import Charge
from asyncdata._calls.rates.estimates import Estimates
from asyncdata._calls.rates.limiter import Attempt, limiter_of
from asyncdata._plan.rate_limit import RateLimit
from asyncdata._stages.stage import Stage

_DEFAULT_PAUSE = 1.0
_WARNING_SECONDS = 10.0  # Of 429s and their pauses, with no success.
_FIRST_CALLS = 10  # A second, while nothing is known of their tokens.


class StageLimit:
    def __init__(self, limit: RateLimit, stage: Stage[Any]) -> None:
        quota = limit._quota
        self.limiter = limiter_of(quota)
        self.host = stage.host
        self.waits = stage.place.slot(LimitWaits)
        self._stage = stage
        self._most = quota.tokens or 0.0
        self._estimate = limit._estimate if quota.tokens else None
        self._used = limit._used if quota.tokens else None
        guess = self._most / quota.per / _FIRST_CALLS if self._estimate is None else 0.0
        self._estimates = stage.place.slot(Estimates, lambda: Estimates(guess, self._most))

    def call(self, element: Any) -> LimitedCall:
        if self._estimate is None:
            return LimitedCall(self, 0.0)
        estimate = checks.non_negative("an estimate", self._estimate(element))
        if estimate > self._most:
            raise ValueError(
                f"the estimate of {estimate:,.12g} tokens is over the whole limit, "
                f"tokens={self._most:,.12g}"
            )
        return LimitedCall(self, estimate)

    def charge(self, estimate: float) -> Charge:
        in_flight = self._stage.meter.workers.now - self.waits.calls.now
        return self._estimates.charge(estimate, max(0, in_flight))

    def used(self, result: Any, estimate: float) -> float:
        if self._used is None:
            return estimate
        try:
            used = checks.non_negative("its result", self._used(result))
        except Exception as error:  # The call is paid for, so its result must not be lost.
            place = self._stage.place
            self.host.run.warn(
                (place, "used"),
                f"used= failed in stage {place.label}, with {error!r}. The results are kept, and "
                "such calls count as estimated",
            )
            return self.charge(estimate).taken
        self._estimates.see(estimate, used)
        return used

    def warn_if_stalled(self, error: BaseException) -> None:
        """It leaves out the error's message, which may hold a credential."""
        if (seconds := self.limiter.seconds_refused()) >= _WARNING_SECONDS:
            self.host.run.warn(
                (self.limiter, "429"),
                f"stage {self._stage.place.label} is held up for {seconds:.0f} s or more: its "
                f"calls are refused with 429 ({type(error).__name__}), and none succeeds. Check "
                "your quota. Refused calls are repeated for up to ten minutes, unless the when= "
                "of a Retry returns False",
            )


class LimitedCall:
    """All the attempts for one element."""

    __slots__ = ("_attempt", "_estimate", "_limit", "_refused")

    def __init__(self, limit: StageLimit, estimate: float) -> None:
        self._limit = limit
        self._estimate = estimate
        self._refused = False
        self._attempt: Attempt

    def start(self) -> bool:
        """Begins an attempt. If this is false, it has to `wait_and_start`."""
        limit, estimate = self._limit, self._estimate
        self._attempt = Attempt(limit.host, lambda: limit.charge(estimate))
        limit.waits.attempts += 1
        return limit.limiter.admit_now(self._attempt)

    async def wait_and_start(self) -> float:
        """Gives the seconds that it has waited."""
        waits, clock = self._limit.waits, self._limit.host.clock
        waits.delayed += 1
        waits.change(1, start := clock())
        try:
            await self._limit.limiter.admit(self._attempt)
        finally:
            waits.change(-1, end := clock())
        return end - start

    def succeeded(self, result: Any) -> None:
        used = self._limit.used(result, self._estimate)
        self._limit.limiter.settle(self._attempt, used, succeeded=True)

    def failed(self, error: BaseException) -> bool:
        """Says whether the error is a 429."""
        limiter = self._limit.limiter
        if refused := is_too_many_requests(error):
            pause = retry_after(error)
            limiter.refused(
                self._attempt, _DEFAULT_PAUSE if pause is None else pause, self._refused
            )
            self._limit.waits.refused += 1
            self._limit.waits.refused_at = self._limit.host.clock()
            self._limit.warn_if_stalled(error)
            self._refused = True
        limiter.settle(self._attempt, self._estimate, succeeded=False)
        return refused

    def has_hope(self) -> bool:
        return self._limit.limiter.has_hope()
