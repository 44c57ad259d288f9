"""How 429s pause a limit and lower its rate, and how the rate comes back."""

from __future__ import annotations

import math

from asyncdata._calls.http_errors import LONGEST_WAIT

_SHORTEST_PAUSE = 0.01
_DEEPEST_CUT, _LIGHTEST_CUT = 0.68, 0.93
_LOWEST_SHARE = 0.01
_RECOVERY = 20.0  # Pauses' lengths until the rate reaches its plateau.
_GROWTH = 0.4  # The rate's logarithm, times the cube of recoveries from that point.


class Backoff:
    """The rate rises quickly at first, slowly near a plateau a little above, and then quickly again.

    That is the curve of TCP's CUBIC. Its time is counted in pauses, so pauses take a small share of it.
    """

    def __init__(self, now: float) -> None:
        self.resumes_at = now
        self.pauses = 0
        self._lowered = self._plateau = 1.0  # Shares of the given rate.
        self._recovery = _RECOVERY
        self._failing_since: float | None = None  # The first 429 since the last success.

    def share(self, now: float) -> float:
        """The part of the given rate that is allowed now."""
        if self._lowered == 1.0:
            return 1.0
        left = 1 - max(0.0, now - self.resumes_at) / self._recovery
        cut = math.log(self._lowered / self._plateau)
        change = (cut if left > 0 else -_GROWTH) * left**3
        return math.exp(min(0.0, math.log(self._plateau) + change))

    def succeeded(self) -> None:
        self._failing_since = None

    def seconds_refused(self) -> float:
        """From the first 429 since the last success, to the end of the present pause."""
        return 0.0 if self._failing_since is None else self.resumes_at - self._failing_since

    def has_hope(self, now: float) -> bool:
        return self._failing_since is None or now - self._failing_since < LONGEST_WAIT

    def refused(self, now: float, pause: float, news: bool, spent: float) -> bool:
        """Pauses, and says whether it has lowered the rate.

        `news` is false for a 429 that says nothing about the present rate. `spent` is what the server
        has accepted since the rate was last lowered, in seconds of the given rate.
        """
        if now > self.resumes_at + LONGEST_WAIT:  # Earlier 429s were another job's.
            self._failing_since = None
        # A server that refuses everything has used up a long period, or is down.
        lowers = news and self._failing_since is None
        share, pause = self.share(now), max(pause, _SHORTEST_PAUSE)
        if lowers:
            # A rate that the server has accepted for a while is nearly the right one.
            accepted = spent / max(now - self.resumes_at, pause, 1.0)
            cut = min(max(0.98 * accepted / share, _DEEPEST_CUT), _LIGHTEST_CUT)
            self._lowered = max(share * cut, _LOWEST_SHARE)
            self._plateau = self._lowered / _LIGHTEST_CUT
            self._recovery = _RECOVERY * min(max(pause, 0.25), 10.0)
        elif now > self.resumes_at:
            self._lowered, self._plateau = share, max(share, self._plateau)
        if self._failing_since is None:
            self._failing_since = now
        self.pauses += now >= self.resumes_at
        self.resumes_at = max(self.resumes_at, now + pause)
        return lowers
