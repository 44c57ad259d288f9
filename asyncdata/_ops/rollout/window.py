"""The calls and results that are under way, and the rule by which they form the next batch."""

from __future__ import annotations

from typing import NamedTuple

from asyncdata._ops.rollout.calls import RolloutCall
from asyncdata._ops.rollout.node import Rollout

_LAST_TRY = 3  # With late="retry", a batch waits for an input's third call, however slow.


class Choice(NamedTuple):
    batch: list[RolloutCall]
    late: list[RolloutCall]  # Too old for any later batch.


class Window:
    """A call that began after `u` updates can go into the batches up to `u + max_lag`.

    `room` admits a call only if those batches can hold it and all older ones. So once the calls
    have ended, the oldest always form a batch that leaves none too late.
    """

    def __init__(self, node: Rollout) -> None:
        self.calls: dict[RolloutCall, None] = {}  # In the order of their numbers.
        self.ready = 0  # How many are `kept`.
        self.nbytes = 0  # Of their results.
        self._node = node
        # Until one of these ends, `choose` has the same answer, and need not sort all calls again.
        self._awaited: set[RolloutCall] = set()
        self._awaited_for = (0, 0)  # The `batch` and `updates` for which that holds.

    def keep(self, call: RolloutCall) -> None:
        self._note_change(call)
        call.kept = True
        self.ready += 1
        self.nbytes += call.nbytes or 0

    def remove(self, call: RolloutCall) -> None:
        self._note_change(call)
        del self.calls[call]
        if call.kept:
            self.ready -= 1
            self.nbytes -= call.nbytes or 0

    def room(self, batch: int, updates: int) -> int:
        """How many more calls may be issued, if the next batch has the number `batch`."""
        batches = updates + self._node.max_lag - batch + 1
        return batches * self._node.batch_size - len(self.calls)

    def choose(self, batch: int, updates: int, is_last: bool) -> Choice | None:
        """The batch of that number, if it can go now. `is_last` says that no input is left."""
        node, size = self._node, self._node.batch_size
        if not self.ready or self.ready < (min(size, len(self.calls)) if is_last else size):
            return None
        if self._awaited and self._awaited_for == (batch, updates):
            return None
        self._awaited, self._awaited_for = set(), (batch, updates)
        # A copy, since threads begin calls meanwhile. Those will count as of `updates` or later.
        began = {c: updates if c.input.began is None else c.input.began for c in self.calls}
        calls = sorted(began, key=began.__getitem__)
        chosen = [call for call in calls if call.kept][:size]
        asked = batch <= updates
        if not asked and chosen != calls[:size]:
            # Only a buffer is asking, and an older call may still end before the consumer asks.
            self._wait_for_one_of(calls[:size])
            return None
        discards = asked and node.late != "wait"
        late, left, going = [], 0, set(chosen)
        for at, call in enumerate(calls):
            if call in going:
                continue
            later_batches = began[call] + node.max_lag - batch
            fits_later = left < later_batches * size  # After the older calls that are `left`.
            if not fits_later and not (discards and call.tries < _LAST_TRY):
                self._wait_for_one_of(calls[: at + 1])
                return None
            if later_batches > 0:
                left += 1
            else:
                late.append(call)
        return Choice(chosen, late)

    def _wait_for_one_of(self, calls: list[RolloutCall]) -> None:
        self._awaited = {call for call in calls if not call.kept}

    def _note_change(self, call: RolloutCall) -> None:
        if call in self._awaited:
            self._awaited = set()
