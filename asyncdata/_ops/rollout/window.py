"""The calls and results that are under way, and the rule by which they form the next batch."""

from __future__ import annotations

from typing import NamedTuple

from asyncdata._ops.rollout.calls import Call
from asyncdata._ops.rollout.node import Rollout

_LAST_TRY = 3  # With late="retry", a batch waits for this call of an input.


class Choice(NamedTuple):
    batch: list[Call]
    late: list[Call]  # Too old for any later batch.


class Window:
    """A call that began after `u` updates can go into the batches up to `u + max_lag`.

    `room` admits a call only if those batches can hold it and all older ones. So once the calls
    have ended, the oldest always form a batch that leaves none too late.
    """

    def __init__(self, node: Rollout) -> None:
        self.calls: dict[Call, None] = {}  # In the order of their numbers.
        self.ready = 0  # How many are `kept`.
        self.nbytes = 0  # Of their results.
        self._node = node

    def keep(self, call: Call) -> None:
        call.kept = True
        self.ready += 1
        self.nbytes += call.nbytes or 0

    def remove(self, call: Call) -> None:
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
        # A thread may set `began` meanwhile, though never to less than `updates`.
        began = {call: updates if call.began is None else call.began for call in self.calls}
        calls = sorted(began, key=began.__getitem__)
        chosen = [call for call in calls if call.kept][:size]
        asked = batch <= updates
        if not asked and chosen != calls[:size]:
            return None  # An older call may yet end in time, and a buffer must not change that.
        discards = asked and node.late != "wait"
        late, left, going = [], 0, set(chosen)
        for call in calls:
            if call in going:
                continue
            later_batches = began[call] + node.max_lag - batch
            if later_batches * size <= left and not (discards and call.tries < _LAST_TRY):
                return None
            if later_batches > 0:
                left += 1
            else:
                late.append(call)
        return Choice(chosen, late)
