"""How a stage's estimates have compared with the tokens that its calls used."""

from __future__ import annotations

import math
from collections import deque
from statistics import median_low

from asyncdata._calls.rates.allowance import Charge

_RECENT = 64  # Calls.
_DEVIATIONS = 4.5  # Times the median error, which is three standard deviations.


class Estimates:
    """A place's slot. It goes by medians, so that one odd call changes nothing."""

    def __init__(self, guess: float, most: float) -> None:
        self._most = most
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT)
        self._seen = 0
        self._shortfall = guess  # Tokens, where estimates are too low.
        self._share = 1.0  # Of an estimate, where they are too high.
        self._error = 0.0  # That remains after those two corrections.

    def charge(self, estimate: float, in_flight: int) -> Charge:
        """A shortfall is taken before the call, or those in flight would overdraw the limit together."""
        expected = self._expected(estimate)
        margin = _DEVIATIONS * self._error * math.sqrt(in_flight + 1)
        return Charge(max(estimate, expected), expected, margin)

    def _expected(self, estimate: float) -> float:
        return min(estimate * self._share + self._shortfall, self._most)

    def see(self, estimate: float, used: float) -> None:
        recent = self._recent
        recent.append((estimate, used))
        self._seen += 1
        if self._seen < _RECENT or not self._seen % (_RECENT // 4):
            self._shortfall = max(0.0, median_low([u - e for e, u in recent]))
            self._share = median_low([u / e if u < e else 1.0 for e, u in recent])
            self._error = median_low([abs(u - self._expected(e)) for e, u in recent])
