"""A random permutation of `range(length)` in constant memory: a Feistel network."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

from asyncdata._plan.randomness import digest, draws, scramble

_ROUNDS = 6
_TABLE = 4096  # Up to this length, a table is quicker and more uniform than the network.


class Permutation:
    """Saved states and splits rely on its values never changing."""

    def __init__(self, key: int, length: int) -> None:
        self._key = key
        self._length = length
        self._side = math.isqrt(max(length - 1, 0)) + 1
        self._round_keys = [digest(key, turn) >> 64 for turn in range(_ROUNDS)]

    @cached_property
    def _table(self) -> Any:
        return draws(self._key, 0, self._length).argsort(kind="stable")

    def __call__(self, indices: Any) -> Any:
        """Takes a list or an array, and gives an array."""
        import numpy as np

        if self._length <= _TABLE:
            return self._table[indices]
        if len(indices) <= 8:
            return np.array([self._one(int(index)) for index in indices], np.uint64)
        values = self._network(np.asarray(indices, np.uint64))
        for at in np.flatnonzero(values >= self._length).tolist():
            values[at] = self._one(int(values[at]))
        return values

    def _one(self, value: int) -> int:
        # The network permutes `side**2` values, a few more than `length`. Repeat until in range.
        while (value := self._network(value)) >= self._length:
            pass
        return value

    def _network(self, values: Any) -> Any:
        side = self._side
        left, right = divmod(values, side)
        for key in self._round_keys:
            left, right = right, (left + (scramble(right ^ key) >> 1)) % side
        return left * side + right
