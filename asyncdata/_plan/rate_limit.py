"""`RateLimit`: what a service allows. `_calls/rates/` holds calls to it."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any
from weakref import WeakValueDictionary

from asyncdata._base import checks
from asyncdata._plan.functions import sync_function


@dataclass(frozen=True, eq=False)
class Quota:
    """The amounts of a `RateLimit`. Its copies, and the results of `using`, share this object."""

    key: str
    calls: float | None
    tokens: float | None
    per: float


_quotas: WeakValueDictionary[str, Quota] = WeakValueDictionary()


class RateLimit:
    """Spreads `calls` attempts, and `tokens` tokens, evenly over each `per` seconds.

    All stages of this process that are given it share it, in the order in which their calls come.
    `estimate(element)` tokens are taken before a call, and `used(result)` settles them after it.
    An error of `estimate` fails its element, uncalled. One of `used` is logged, and the result kept.

    An error with the HTTP status 429 pauses all callers for its `Retry-After`, or else a second, and
    lowers the rate for a while. That call is made again, until no call has succeeded for ten minutes.

    >>> limit = ad.RateLimit(calls=6_000, tokens=1_000_000, per=60, estimate=len)
    >>> list(ad.from_items(["a", "bc"]).map(str.upper, limit=limit))
    ['A', 'BC']
    """

    __slots__ = ("_estimate", "_quota", "_used")
    contents = ()  # For a cache's key: a limit never changes a result.

    def __init__(
        self,
        calls: float | None = None,
        tokens: float | None = None,
        *,
        per: float = 60.0,
        estimate: Callable[[Any], float] | None = None,
        used: Callable[[Any], float] | None = None,
    ) -> None:
        if calls is None and tokens is None:
            raise ValueError("a RateLimit needs calls, tokens or both")
        calls = None if calls is None else checks.positive("calls", calls)
        tokens = None if tokens is None else checks.positive("tokens", tokens)
        quota = (os.urandom(16).hex(), calls, tokens, checks.positive("per", per))
        self.__setstate__((quota, estimate, used))

    def using(
        self,
        *,
        estimate: Callable[[Any], float] | None = None,
        used: Callable[[Any], float] | None = None,
    ) -> RateLimit:
        """The same limit with these functions in place of both of its own."""
        other = object.__new__(RateLimit)
        other.__setstate__((astuple(self._quota), estimate, used))
        return other

    def __getstate__(self) -> tuple[Any, ...]:
        return astuple(self._quota), self._estimate, self._used

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        quota, estimate, used = Quota(*state[0]), state[1], state[2]
        if quota.tokens is not None and estimate is None and used is None:
            raise ValueError("tokens needs estimate, used or both, to count them")
        self._estimate = None if estimate is None else sync_function("estimate", estimate)
        self._used = None if used is None else sync_function("used", used)
        self._quota = _quotas.setdefault(quota.key, quota)

    def __repr__(self) -> str:
        given = {name: getattr(self._quota, name) for name in ("calls", "tokens", "per")}
        return f"RateLimit({', '.join(f'{k}={v:.12g}' for k, v in given.items() if v)})"
