"""A share is one worker's part of a pass. Any actor can go on with it, from its `Position`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from asyncdata._base.errors import Failure, StateError
from asyncdata._runtime.ledger import Ledger
from asyncdata._service.ray.dealing import Claim
from asyncdata._stored.state import StateDict


class Position(NamedTuple):
    """A worker's state, and what has happened since."""

    state: StateDict | None = None  # None for the start.
    skip: int = 0  # The outputs since then, which a restore makes again and skips.
    failed: tuple[int, ...] = ()  # Which of those were errors.
    claims: tuple[Claim, ...] = ()
    again: tuple[int, ...] = ()  # The failures of the state whose calls are to be made again.

    def after(self, outputs: Sequence[Any], claims: Sequence[Claim] = ()) -> Position:
        failed = [at for at, each in enumerate(outputs, self.skip) if isinstance(each, Failure)]
        return self._replace(
            skip=self.skip + len(outputs),
            failed=(*self.failed, *failed),
            claims=(*self.claims, *claims),
        )


class Share:
    def __init__(self, number: int, position: Position) -> None:
        self.number = number
        self.position = position  # After the last chunk that has arrived.
        self.ended = False
        self.refusal: StateError | None = None  # Why its worker gave no state when last asked.
        self.sent: dict[int, Failure] = {}  # In a writer's run: by the worker's numbers for them.

    def open_failures(self) -> dict[int, Failure]:
        self.sent = {number: each for number, each in self.sent.items() if each.call is not None}
        return self.sent

    def failures_for_worker(self, ledger: Ledger | None) -> dict[int, bool]:
        """For the worker: the failures that are still open, and whether each holds up its stage."""
        if ledger is None:
            return {}
        return {number: ledger.holds_up(each) for number, each in self.open_failures().items()}


class Chunk:
    """Outputs of one share, and how many of them `distribute` has given."""

    def __init__(
        self, share: Share, outputs: list[Any], claims: Sequence[Claim], now: float
    ) -> None:
        self.share = share
        self.before = share.position
        self.outputs = outputs
        self.claims = claims  # Those that came with it, or later with no outputs.
        self.arrived_at = now
        self.taken = 0

    @property
    def has_element(self) -> bool:
        """Whether anything but failures is left."""
        left = islice(reversed(self.outputs), len(self.outputs) - self.taken)
        return not all(isinstance(each, Failure) for each in left)

    def take(self, n: int) -> list[Any] | Failure:
        items = self.outputs[self.taken : self.taken + n]
        if Failure in map(type, items):
            first = list(map(type, items)).index(Failure)
            if not first:
                self.taken += 1
                failure: Failure = items[0]
                return failure
            del items[first:]
        self.taken += len(items)
        return items
