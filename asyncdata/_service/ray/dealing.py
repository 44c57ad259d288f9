"""With dynamic sharding: who has which piece of each source."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, TypeAlias

from asyncdata._base.errors import StateError
from asyncdata._plan.seeking import Saved

Source: TypeAlias = tuple[int, tuple[int, ...]]  # Its number in the plan, and the pass.
Piece: TypeAlias = tuple[int, int]  # The positions at which it starts and stops.
Claim: TypeAlias = tuple[Source, int, Piece | None]  # A share's turn, and None if it is to stop.

RECENT_CLAIMS = 256


class AssignedPieces:
    """The pieces that have an owner. Those that a lost worker never reported count as free."""

    def __init__(self, saved: Saved | None = None) -> None:
        # For each source: the starts and stops of the runs of such pieces, in order.
        self._bounds: dict[Source, list[int]] = {}
        self._turns: dict[Source, dict[int, int]] = {}  # The latest of each share.
        if saved:
            self._bounds = {source: list(each) for source, each in saved["bounds"].items()}
            self._turns = {source: dict(each) for source, each in saved["turns"].items()}

    def saved(self) -> Saved:
        return {"bounds": self._bounds, "turns": self._turns}

    def add(self, share: int, claim: Claim) -> None:
        source, turn, piece = claim
        self._turns.setdefault(source, {})[share] = turn
        if piece is not None:
            bounds, (start, stop) = self._bounds.setdefault(source, []), piece
            at = bisect_right(bounds, start)
            joins_before = at > 0 and bounds[at - 1] == start
            joins_after = at < len(bounds) and bounds[at] == stop
            new = [start] * (not joins_before) + [stop] * (not joins_after)
            bounds[at - joins_before : at + joins_after] = new

    def has_had(self, source: Source, share: int, turn: int) -> bool:
        return turn <= self._turns.get(source, {}).get(share, -1)

    def first_free(self, source: Source, start: int, size: int, only_gaps: bool) -> Piece | None:
        """A share only moves forward. Since it passes no free piece, none is left behind."""
        bounds = self._bounds.get(source, [])
        at = bisect_right(bounds, start)
        if at % 2:
            start, at = bounds[at], at + 1
        if at < len(bounds):
            return start, min(start + size, bounds[at])
        return None if only_gaps else (start, start + size)


class Coordinator:
    """An actor. It gives the same answer again, so a worker's replacement gets the same pieces."""

    def __init__(self, dealt: Saved, leaving: set[int]) -> None:
        self._dealt = AssignedPieces(dealt)
        self._leaving = leaving  # Shares that only finish what they have.
        self._answers: dict[tuple[Source, int], dict[int, Piece | None]] = {}

    async def piece(
        self, source: Source, share: int, turn: int, start: int, size: int
    ) -> Piece | None:
        answers = self._answers.setdefault((source, share), {})
        if turn not in answers:
            if self._dealt.has_had(source, share, turn):
                raise StateError(
                    f"cannot restore stage distribute: worker {share} has gone back to a piece "
                    'that the state no longer lists. Use sharding="static"'
                )
            answers[turn] = self._dealt.first_free(source, start, size, share in self._leaving)
            self._dealt.add(share, (source, turn, answers[turn]))
        return answers[turn]


class Claims:
    """One share's pieces, in its worker. It keeps recent ones, to which its stages may rewind."""

    def __init__(self, coordinator: Any, share: int) -> None:
        self.keeps_all = False
        self._coordinator, self._share = coordinator, share
        self._used: dict[tuple[Source, int], Piece | None] = {}
        self._ahead: dict[tuple[Source, int], Piece | None] = {}  # Claimed by an earlier worker.
        self._new: list[Claim] = []
        self._new_at_save = 0

    async def piece(self, source: Source, turn: int, start: int, size: int) -> Piece | None:
        key = (source, turn)
        if key in self._ahead:
            self._used[key] = self._ahead.pop(key)
        elif key not in self._used:
            piece = await self._coordinator.piece.remote(source, self._share, turn, start, size)
            self._used[key] = piece
            self._new.append((source, turn, piece))
        if len(self._used) > RECENT_CLAIMS and not self.keeps_all:
            del self._used[next(iter(self._used))]
        return self._used[key]

    def take_new(self, with_state: bool) -> list[Claim]:
        """The claims not yet reported. With a state, only those made before it was saved."""
        count = self._new_at_save if with_state else len(self._new)
        new, self._new = self._new[:count], self._new[count:]
        return new

    def saved(self) -> Saved:
        self._new_at_save = len(self._new)
        return {"used": self._used, "ahead": self._ahead}

    def restore(self, saved: Saved | None, since: Iterable[Claim]) -> None:
        if saved is not None:
            self._used, self._ahead = saved["used"], saved["ahead"]
        self._ahead.update(((source, turn), piece) for source, turn, piece in since)
