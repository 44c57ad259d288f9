"""Choosing among a mix's inputs by weight, as more and more of them end."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, compress

_MARGIN = 1e-9  # Of the total. Rounding errors stay below a hundredth of that.
_FEW = 64  # Up to this many inputs, adding up their weights anew is quicker than a tree.


class LiveWeights:
    """A point in [0, 1) picks the input in whose part of the running sum of live weights it falls.

    Saved states rely on that rule, down to the rounding. To add up all weights whenever an input ends
    would be quadratic, though. So for a while after a `drop`, a Fenwick tree gives the same answer.
    """

    def __init__(self, weights: Sequence[float]) -> None:
        self._all = list(weights)  # 0 for an input that has ended.
        self._add_up()

    def _add_up(self) -> None:
        self.inputs = list(compress(range(len(self._all)), self._all))
        self.ends = list(accumulate(filter(None, self._all)))
        self.count = len(self.inputs)
        self.total = self.ends[-1] if self.ends else 0.0
        self.is_current = True  # False after a `drop` that `inputs` and `ends` do not show yet.
        self._tree: list[float] = []  # Its entry `at` has the weight of `at & -at` inputs.
        self._picks_left = 0

    def drop(self, number: int) -> None:
        weight, self._all[number] = self._all[number], 0.0
        if self.count <= _FEW:
            return self._add_up()
        if self.is_current:
            ends, self.is_current = [0.0, *self.ends], False
            self._tree = [end - ends[at & (at - 1)] for at, end in enumerate(ends)]
        tree, at = self._tree, bisect_right(self.inputs, number)
        while at < len(tree):
            tree[at] -= weight
            at += at & -at
        self.count, self.total = self.count - 1, self.total - weight
        self._picks_left = len(tree) // 4

    def pick(self, point: float) -> int:
        if not self.is_current:
            self._picks_left -= 1
            if self._picks_left > 0 and (found := self._search_tree(point)) is not None:
                return found
            self._add_up()
        ends = self.ends
        return self.inputs[bisect_right(ends, point * ends[-1], 0, len(ends) - 1)]

    def _search_tree(self, point: float) -> int | None:
        """None if the point is so near the end of a part that rounding could decide."""
        tree, rest, at = self._tree, point * self.total, 0
        size = len(tree)
        step = 1 << size.bit_length()
        while step := step >> 1:
            if at + step < size and tree[at + step] <= rest:
                at += step
                rest -= tree[at]
        margin = _MARGIN * self.ends[-1]
        if at < len(self.inputs) and margin < rest < self._all[self.inputs[at]] - margin:
            return self.inputs[at]
        return None
