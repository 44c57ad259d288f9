"""The base of reshaping stages that can make their outputs again from their input."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.seeking import Saved
from asyncdata._stages.reshaping import ReshapingStage
from asyncdata._stages.unary import U

_MARKS = 8192  # At least this many are kept, and up to twice as many, at 24 bytes each.


class RewindingStage(ReshapingStage[U]):
    """A subclass counts its outputs in `_made`, and calls `_mark` where a restore could begin.

    A mark is the number of an input, and a `skip`: how much from there on is in earlier outputs.
    The subclass chooses the unit, and passes over that much after a restore. Inputs and outputs
    are numbered from the stage's start or restore, and errors are not outputs.
    """

    def _connect(self, node: UnaryNode) -> None:
        super()._connect(node)
        self.skip = 0
        self._fed = 0  # Includes the elements that `_feed_many` is working on.
        self._made = 0
        self._marks = array("q", (0, 0, 0))  # Triples of outputs made, input number and skip.
        self._first_usable = 0  # Reading again from before this input would repeat an error.
        self._restored: Saved | None = None

    def _kept_at(self, made: int) -> Saved | None:
        """The `kept` values at the mark after `made` outputs, or None if they are forgotten."""
        return {}

    def _mark(self, number: int, skip: int = 0) -> None:
        """The next output starts at the input of this number, after `skip`."""
        self._add_marks([self._made, number, skip])

    def _add_marks(self, triples: list[int]) -> None:
        marks = self._marks
        marks.fromlist(triples)
        if len(marks) > 6 * _MARKS and marks[3 * _MARKS] <= self._made - len(self.held or ()):
            del marks[: 3 * _MARKS]
            self._restored = None

    def _reject_input(self, number: int, error: BaseException, element: Any) -> None:
        self._first_usable = number + 1
        self.skip = 0
        self.reject(error, element)

    def _reject_output(self, error: BaseException) -> None:
        del self._marks[:]
        self.reject(error)

    async def _read(self, n: int) -> list[Any]:
        while not self.held and not self.ended:
            try:
                elements = await self.input.read(self._wanted(n))
            except Failure:
                self.skip = 0  # It was meant for the input that has failed, and fits no other.
                raise
            if elements:
                self._fed += len(elements)
                self._feed_many(elements)
            if self.input.finished and not self.ended:
                self.ended = True
                self._flush()
        return []

    def save(self) -> Saved:
        held = self.held
        if held and Failure not in map(type, held) and (own := self._rewind(len(held))):
            return {"position": self.position, "held": [], "ended": False, **own}
        return super().save()

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["skip"] = self.skip

    def _restore(self, saved: Saved) -> None:
        """A subclass must copy the `kept` values that it changes in place."""
        super()._restore(saved)
        self.skip = self._marks[2] = saved.get("skip", 0)
        self._restored = {name: saved[name] for name in self.kept}

    def _rewind(self, count: int) -> Saved | None:
        marks, target = self._marks, self._made - count
        if not (after := bisect_right(range(0, len(marks), 3), target, key=marks.__getitem__)):
            return None
        made, number, skip = marks[3 * after - 3 : 3 * after]
        back = self._fed - number
        if number < self._first_usable or self.input.failed_at >= self.input.position - back:
            return None
        kept = self._restored if self._restored and not made else self._kept_at(made)
        if kept is None:
            return None
        # Only a stage that skips whole outputs may leave some of them without a mark.
        return self._state_at(number, skip + target - made, kept)

    def _state_at(self, number: int, skip: int, kept: Saved) -> Saved | None:
        if skip and self.follows_named_mix:  # It could pass over a part of another input.
            return None
        return self._with_input_rewound(self._fed - number, skip=skip, **kept)
