"""Rows of lists of numbers that stay in the arrays they were decoded into, with no object for each.

They only go from `shuffle_blocks` or `partition` to the `pack` after it, which copies them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np


class Lists(NamedTuple):
    """One field of the rows."""

    arrays: list[Any]  # 1-D and contiguous, all of one dtype.
    memory: list[memoryview]  # Theirs, which is quicker to slice and to join.
    spans: Any  # A column for each list: the number of its array, its start and its stop.

    def at(self, indices: Any) -> Lists:
        return Lists(self.arrays, self.memory, self.spans[:, indices])

    def sizes(self) -> list[int]:
        sizes: list[int] = (self.spans[2] - self.spans[1]).tolist()
        return sizes

    def slices(self, whole: list[Any]) -> list[Any]:
        """Each list, as a slice of `arrays` or of `memory`."""
        return [whole[at][start:stop] for at, start, stop in zip(*self.spans.tolist(), strict=True)]


class ListRows:
    """As a list of dicts, it can be counted, sliced and iterated."""

    def __init__(self, fields: dict[str, Lists]) -> None:
        self.fields = fields

    @classmethod
    def joined(cls, parts: Sequence[ListRows]) -> ListRows | None:
        """None unless they have the same fields, in the same order and with the same dtypes."""
        forms = {tuple((n, f.arrays[0].dtype) for n, f in part.fields.items()) for part in parts}
        if len(forms) != 1:
            return None
        return cls({n: _joined([part.fields[n] for part in parts]) for n in parts[0].fields})

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())).spans[0])

    def __getitem__(self, indices: Any) -> ListRows:
        """For a slice, or an array of indices."""
        return ListRows({name: lists.at(indices) for name, lists in self.fields.items()})

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = [lists.slices(lists.arrays) for lists in self.fields.values()]
        return (dict(zip(self.fields, row, strict=True)) for row in zip(*columns, strict=True))


def _joined(parts: list[Lists]) -> Lists:
    firsts = accumulate((len(part.arrays) for part in parts[:-1]), initial=0)
    spans = [
        part.spans + np.array([[at], [0], [0]]) for part, at in zip(parts, firsts, strict=True)
    ]
    return Lists(
        [array for part in parts for array in part.arrays],
        [memory for part in parts for memory in part.memory],
        np.concatenate(spans, axis=1),
    )
