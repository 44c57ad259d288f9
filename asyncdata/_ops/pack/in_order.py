"""`pack` with one open row, which keeps the documents in order."""

from __future__ import annotations

from bisect import bisect_left
from itertools import accumulate
from typing import Any

from numpy import ndarray

from asyncdata._ops.pack.base import PackStage
from asyncdata._ops.pack.columns import Columns, columns_of, joined
from asyncdata._ops.pack.documents import TOKENS, Document, Names
from asyncdata._ops.pack.node import Pack
from asyncdata._ops.pack.rows import segments
from asyncdata._plan.seeking import Saved


class InOrderStage(PackStage):
    """A row starts at a document, after `skip` of its tokens. So rewinding needs only positions."""

    kept = ("pieces", "used", "fields")

    def _setup(self, node: Pack) -> None:
        super()._setup(node)
        self.pieces: list[Document] = []
        self.used = 0

    def _missing(self, n: int) -> int:
        return n * self.node.length - self.used

    def _feed_many(self, elements: list[Any]) -> None:
        if self.node.split and self.fields is not None and not self.skip and len(elements) > 1:
            columns = columns_of(elements, self.fields, self._fed - len(elements))
            if columns is not None and self._add_columns(columns, self.fields):
                return
        super()._feed_many(elements)

    def _add_columns(self, columns: Columns, names: Names) -> bool:
        """As `_add` for each document, if they fill a row and can be joined as they are."""
        length, pieces = self.node.length, self.pieces
        if (total := self.used + sum(columns.sizes)) < length:
            return False
        fields = []
        for at, (name, arrays) in enumerate(zip(names, columns.arrays, strict=True)):
            if (found := joined([piece[at] for piece in pieces] + arrays)) is None:
                return False
            fields.append((name, *found, length * found[1].itemsize))
        sizes = [len(piece[0]) for piece in pieces] + columns.sizes
        ends, first, skip = list(accumulate(sizes)), 0, 0
        for count in range(1, total // length + 1):
            row = {}
            for name, data, dtype, width in fields:  # A slice of a bytearray is a copy.
                row[name] = ndarray(length, dtype, data[(count - 1) * width : count * width])
            last = bisect_left(ends, count * length, first)
            left = ends[last] - count * length
            in_row = sizes[first : last + 1]
            in_row[0] -= skip
            in_row[-1] -= left
            row["segment_ids"], row["positions"] = segments(in_row, length, 0)
            self.hold((row,))
            self._made += 1
            first, skip = (last, sizes[last] - left) if left else (last + 1, 0)
            self._mark(columns.numbers[last - len(pieces)] + (not left), skip)
        self._tokens += total - self.used
        self.meter.slots += total - total % length
        rest = (arrays[first - len(pieces) :] for arrays in columns.arrays)
        self.pieces, self.used = list(zip(*rest, strict=True)), total % length
        if skip:
            self.pieces[0] = tuple([values[skip:] for values in self.pieces[0]])
        return True

    def _add(self, number: int, document: Document, size: int) -> None:
        length = self.node.length
        if self.used + size < length and not self.skip:  # The usual case for short documents.
            self.pieces.append(document)
            self.used += size
            return
        start, self.skip = self.skip, 0
        if not self.node.split and self.used + size > length:
            self._close_row(number)
        while start < size:
            stop = min(size, start + length - self.used)
            whole = stop - start == size
            self.pieces.append(document if whole else tuple([v[start:stop] for v in document]))
            self.used += stop - start
            if self.used == length:
                self._close_row(*((number, stop) if stop < size else (number + 1, 0)))
            start = stop

    def _close_row(self, number: int, skip: int = 0) -> None:
        self._give(self.pieces, self.used, number, skip)
        self.pieces, self.used = [], 0

    def _flush(self) -> None:
        if self.pieces:
            self._close_row(self._fed)

    def _kept_at(self, made: int) -> Saved:
        return {"pieces": [], "used": 0, "fields": self.fields}

    def _restore(self, saved: Saved) -> None:
        if "fields" not in saved:  # From before documents had fields: each piece is one array.
            pieces = [(tokens,) for tokens in saved["pieces"]]
            saved = {**saved, "pieces": pieces, "fields": TOKENS if pieces else None}
        super()._restore(saved)
        self.pieces = list(self.pieces)
