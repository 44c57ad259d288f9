"""How many calls, or tokens, may be spent now."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

_BURST = (
    0.25  # Of a second's worth. The rest of a server's burst is left for jitter and bad estimates.
)
_SLOTS = 500  # Spending is remembered in about so many steps for a period.
# The most of the window that a call waits to be free: for itself, with its margin, and after a 429.
_ROOM, _ROOM_WITH_MARGIN, _ROOM_ONCE_REFUSED = 0.1, 0.03, 0.2
_ROUNDING = 1e-9


class Charge(NamedTuple):
    taken: float  # From the bucket.
    expected: float  # In the window. Estimates that are too high would leave part of it unused.
    margin: float = 0.0  # By which the calls in flight may use more than is expected.

    def plus(self, other: Charge) -> Charge:
        return Charge(self.taken + other.taken, self.expected + other.expected)


NOTHING, ONE = Charge(0.0, 0.0), Charge(1.0, 1.0)


@dataclass(slots=True)
class Slot:
    began: float
    expires: float
    amount: float = 0.0


class Allowance:
    """Suits both kinds of server: a token bucket sets the pace, and a sliding window caps each period.

    A call may overdraw the bucket, so that one of any size can go. Later calls wait for the debt.
    """

    def __init__(self, amount: float, per: float) -> None:
        self.rate = amount / per
        self.spent = 0.0  # That the server has accepted, since it was last set to 0.
        self._amount = amount
        self._per = per
        self._second = min(per, 1.0) * self.rate
        # A little longer than the server's, since calls take unequal times to get there.
        self._window = per + min(0.01 * per, 0.25)
        self._share = 1.0
        self._most_room = _ROOM_WITH_MARGIN
        self._level = _BURST * self._second
        self._now = 0.0
        self._slots: deque[Slot] = deque()
        self._in_window = 0.0

    def advance(self, now: float, share: float, resumed_at: float) -> None:
        """Refills at that `share` of the rate, for the time since `resumed_at`."""
        gained = max(0.0, now - max(self._now, resumed_at)) * self.rate * share
        self._level = min(self._level + gained, _BURST * self._second * share)
        self._now, self._share = now, share
        while self._slots and self._slots[0].expires <= now + _ROUNDING:
            self._in_window -= self._slots.popleft().amount

    def wait(self, charge: Charge, ahead: Charge) -> float:
        """The seconds until `charge` may be spent, if `ahead` is spent first."""
        second = self._second * self._share
        # A large call waits for a fuller bucket, or more than a second's worth would go at once.
        needed = min(max(0.0, charge.taken - (1 - _BURST) * second), _BURST * second)
        seconds = (needed + ahead.taken - self._level) / (self.rate * self._share)
        # A large call may overdraw the window too, or much of each period could go unused.
        room = min(charge.expected + charge.margin, self._most_room * self._amount)
        room = max(room, min(charge.expected, _ROOM * self._amount))
        over = self._in_window + ahead.expected + room - self._amount
        for slot in self._slots:
            if over <= _ROUNDING * self._amount:
                break
            over -= slot.amount
            seconds = max(seconds, slot.expires - self._now)
        return seconds if seconds > _ROUNDING else 0.0

    def spend(self, charge: Charge) -> Slot:
        if not self._slots or self._now - self._slots[-1].began > self._per / _SLOTS:
            self._slots.append(Slot(self._now, self._now))
        slot = self._slots[-1]
        slot.expires = self._now + self._window
        self.correct(slot, NOTHING, charge)
        return slot

    def correct(self, slot: Slot, old: Charge, new: Charge) -> None:
        """Replaces a charge that was spent in that slot."""
        full = _BURST * self._second * self._share
        self._level = min(self._level + old.taken - new.taken, full)
        by = new.expected - old.expected
        self.spent += by
        if slot.expires > self._now + _ROUNDING:
            slot.amount += by
            self._in_window += by

    def refused(self, charge: Charge) -> None:
        """The server's bucket is empty, and it has not counted this. The window gets wider margins."""
        self.spent -= charge.expected
        self._most_room = _ROOM_ONCE_REFUSED
        self._window = max(self._window, self._per + 0.06 * min(self._per, 1.0))
        self._level = min(self._level, 0.0)
