"""Dealing the bytes of files to parts of about equal size, and cutting a part into blocks.

A piece is a row of an integer array: a file's number, and then the fields of a `Span`.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from asyncdata._formats.format import WHOLE, Cut
from asyncdata._plan.randomness import digest, draws

FILE, START, STOP, LOW, HIGH = range(5)

_FILES_PER_PART = 8  # A file with row groups that is over 1/8 of a part is dealt by group.
_RUNS_PER_PART = 16  # Small row groups are dealt in runs of up to 1/16 of a part.
# A part's size may be this far from the mean. Beyond that, parts share pieces that cannot be cut.
_TOLERANCE = 0.2


def files_to_open(sizes: Sequence[int], cuts: Sequence[Cut], count: int) -> list[int]:
    """The files whose row groups a `Deal` has to know. They are few, whatever the data's size."""
    least = sum(sizes) / (count * _FILES_PER_PART)
    return [
        at for at, cut in enumerate(cuts) if count > 1 and cut is Cut.GROUPS and sizes[at] > least
    ]


def _pieces(ranges: Sequence[tuple[int, int, int]]) -> Any:
    return np.array([(*each, 0, WHOLE) for each in ranges], np.int64).reshape(-1, 5)


def _sizes(pieces: Any) -> Any:
    return pieces[:, STOP] - pieces[:, START]


def permuted(pieces: Any, key: int) -> Any:
    return pieces[draws(key, 0, len(pieces)).argsort(kind="stable")]


def in_blocks(pieces: Any, can_cut: Any, block_bytes: int) -> Any:
    """Cuts each piece into equal ranges of about that size. `can_cut` has a flag for each file."""
    sizes = _sizes(pieces)
    whole = can_cut[pieces[:, FILE]] & (pieces[:, HIGH] - pieces[:, LOW] == WHOLE)
    counts = np.where(whole, np.maximum(1, (sizes + block_bytes // 2) // block_bytes), 1)
    blocks = pieces.repeat(counts, axis=0)
    numbers = np.arange(len(blocks)) - (counts.cumsum() - counts).repeat(counts)
    step, longer = np.divmod(sizes.repeat(counts), counts.repeat(counts))
    blocks[:, START] += numbers * step + np.minimum(numbers, longer)
    blocks[:, STOP] = blocks[:, START] + step + (numbers < longer)
    return blocks


def _runs(file: int, size: int, starts: Sequence[int], most: float) -> list[tuple[int, int, int]]:
    edges = [0, *sorted(set(starts))[1:], size]
    runs: list[tuple[int, int, int]] = []
    for start, stop in pairwise(edges):
        if runs and stop - runs[-1][1] <= most:
            start = runs.pop()[1]
        runs.append((file, start, stop))
    return runs


class Deal:
    """One pass's parts. With a `key` they are drawn at random, and otherwise always the same."""

    def __init__(
        self,
        sizes: Sequence[int],
        cuts: Sequence[Cut],
        groups: Mapping[int, Sequence[int]],
        count: int,
        key: int | None,
        block_bytes: int,
    ) -> None:
        self._count, self._key = count, key
        self._total = total = sum(sizes)
        most = min(block_bytes, total / (count * _RUNS_PER_PART))
        lines, uncuttable = [], []
        for file, (size, cut) in enumerate(zip(sizes, cuts, strict=True)):
            if size and cut is Cut.LINES:
                lines.append((file, 0, size))
            elif size:
                uncuttable += _runs(file, size, groups.get(file, ()), most)
        self._uncuttable = _pieces(uncuttable)  # What has to be read from its start.
        self._lines = _pieces(lines)
        if key is not None:
            blocks = in_blocks(self._lines, np.ones(len(sizes), bool), block_bytes)
            self._lines = permuted(blocks, digest(key, "lines"))
        self._owners = self._placed(_sizes(self._uncuttable))
        self._shared = self._uncuttable[self._owners < 0]
        loads = self._loads(self._owners)
        self._shared_edges = self._edges(loads, int(_sizes(self._shared).sum()), _TOLERANCE / 2)
        loads = loads + np.diff(self._shared_edges)
        self._line_edges = self._edges(loads, int(_sizes(self._lines).sum()), 0)

    def _loads(self, owners: Any) -> Any:
        loads = np.zeros(self._count, np.int64)
        np.add.at(loads, owners[owners >= 0], _sizes(self._uncuttable)[owners >= 0])
        return loads

    def _is_even(self, owners: Any, tolerance: float) -> bool:
        loads, even = self._loads(owners), self._total / self._count
        filled = len(self._lines) or loads.min() >= (1 - tolerance) * even - 1
        return bool(filled and loads.max() <= (1 + tolerance) * even + 1)

    def _placed(self, sizes: Any) -> Any:
        """For each uncuttable piece, the part that gets it, or -1 if parts share it."""
        if self._key is None or self._count == 1:  # Neighbours stay together if they can.
            middles = (sizes.cumsum() - sizes / 2) / max(1, int(sizes.sum()))
            if self._is_even(owners := (middles * self._count).astype(np.int64), _TOLERANCE / 2):
                return owners
        noise = 1 if self._key is None else 0.5 + draws(digest(self._key, "order"), 0, len(sizes))
        largest_first = (-sizes * noise).argsort(kind="stable").tolist()
        owners = self._to_lightest(sizes.tolist(), largest_first, np.inf)
        if self._is_even(owners, _TOLERANCE):
            return owners
        most = (1 + _TOLERANCE / 2) * self._total / self._count
        return self._to_lightest(sizes.tolist(), largest_first, most)

    def _to_lightest(self, sizes: list[int], order: list[int], most: float) -> Any:
        parts = [(0, part) for part in range(self._count)]
        owners = np.full(len(sizes), -1)
        for at in order:
            load, part = parts[0]
            if load + sizes[at] <= most:
                owners[at] = part
                heapq.heapreplace(parts, (load + sizes[at], part))
        return owners

    def _edges(self, loads: Any, amount: int, least: float) -> list[int]:
        """Divides `amount` by what each part lacks. One that lacks under the share `least` gets none."""
        even = -(-self._total // self._count)
        lacking = [max(0, even - load) for load in loads.tolist()]
        enough = min(least * even, max(lacking))
        lacking = [each * (each >= enough) for each in lacking]
        sums = list(accumulate(lacking, initial=0))
        return [amount * each // (sums[-1] or 1) for each in sums]

    def part(self, index: int) -> Any:
        """Its pieces, in the order of the files."""
        if self._key is not None:
            index = int(permuted(np.arange(self._count), digest(self._key, "parts"))[index])
        lines, begin, end = _between(self._lines, *self._line_edges[index : index + 2])
        lines[:, STOP], lines[:, START] = lines[:, START] + end, lines[:, START] + begin
        shared, begin, end = _between(self._shared, *self._shared_edges[index : index + 2])
        for piece, size, low, high in zip(shared, _sizes(shared), begin, end, strict=True):
            piece[LOW:] = int(low) * WHOLE // int(size), int(high) * WHOLE // int(size)
        pieces = np.concatenate([self._uncuttable[self._owners == index], shared, lines])
        return pieces[np.lexsort((pieces[:, START], pieces[:, FILE]))]

    def cost(self) -> float:
        """The bytes that all parts read together, over the data's."""
        shares = (_between(self._shared, *each)[0] for each in pairwise(self._shared_edges))
        again = sum(int(_sizes(each).sum()) for each in shares) - int(_sizes(self._shared).sum())
        return 1 + again / (self._total or 1)


def _between(pieces: Any, first: int, last: int) -> tuple[Any, Any, Any]:
    """With the pieces laid end to end: those that overlap that range, and from where to where."""
    sizes = _sizes(pieces)
    starts = sizes.cumsum() - sizes
    begin, end = np.maximum(first - starts, 0), np.minimum(last - starts, sizes)
    return pieces[begin < end], begin[begin < end], end[begin < end]
