"""`pack` with one open row, which keeps the documents in order."""

from __future__ import annotations

from itertools import repeat
from operator import add
from typing import Any

from asyncdata._elements.batch_rows import BatchRow
from asyncdata._ops.pack.base import PackStage
from asyncdata._ops.pack.columns import Columns, are_alike, as_documents, columns_of
from asyncdata._ops.pack.cut_documents import CutDocuments
from asyncdata._ops.pack.documents import TOKENS, Document, Names
from asyncdata._ops.pack.full_rows import FullRows
from asyncdata._ops.pack.node import ADDED_FIELDS, Pack
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context

# Of cut documents. If a state needs an older one, it stores the rows that were read ahead.
_LEAST_CUT_BYTES, _MOST_CUT_BYTES = 1 << 18, 1 << 24


class InOrderStage(PackStage):
    """A row starts at a document, after `skip` of its tokens. So rewinding needs only positions.

    After a named mix, a state holds the rest of that document, since a restore may get another.
    """

    kept = ("pieces", "used", "fields")

    def _setup(self, node: Pack) -> None:
        super()._setup(node)
        self.pieces: list[Document] = []
        self.used = 0
        self._batch_size = 1
        self._cut: CutDocuments | None = None
        self._began_with_rest = False  # From a restore. It counts as input number 0.
        if self.follows_named_mix:
            share = self.ctx.run.ram_budget // (16 * self.place.width())
            self._cut = CutDocuments(min(max(share, _LEAST_CUT_BYTES), _MOST_CUT_BYTES))

    def _input_context(self) -> Context:
        source = self.node.input
        while source.kind == "repeat":
            source = source.inputs[0]
        return self.ctx.replace(may_give_views=source.kind == "read_blocks")

    def make_batches(self, size: int) -> bool:
        self._batch_size = size
        return True

    def _missing(self, n: int) -> int:
        return n * self.node.length - self.used

    def _feed_many(self, elements: list[Any]) -> None:
        if self.node.split and self.fields is not None and not self.skip and len(elements) > 1:
            columns = columns_of(elements, self.fields, self._fed - len(elements))
            if columns is not None and self._add_columns(columns, self.fields):
                return
        super()._feed_many(elements)

    def _add_columns(self, columns: Columns, names: Names) -> bool:
        """As `_add` for each document, if they can be joined as they are."""
        length, pieces, tokens = self.node.length, self.pieces, sum(columns.sizes)
        if not tokens:
            return True
        if self.used + tokens < length and all(map(are_alike, columns.samples)):
            self.pieces += as_documents(columns.arrays)
            self.used += tokens
            self._tokens += tokens
            return True
        opened = [[piece[at] for piece in pieces] for at in range(len(names))]
        if not all(map(are_alike, map(add, opened, columns.samples))):
            return False
        fields = list(map(add, opened, columns.arrays))
        rows = FullRows(fields, length)
        self._hold_rows(rows, (*names, *ADDED_FIELDS))
        numbers, sizes, old = columns.numbers, columns.sizes, len(pieces)
        marks: list[int] = []
        for made, (at, taken, _) in enumerate(rows.ends[1:], self._made + 1):
            number = numbers[at - old]
            marks += (made, number + 1, 0) if taken == sizes[at - old] else (made, number, taken)
            if self._cut is not None:
                self._cut.add(number, tuple([field[at] for field in fields]))
        self._made += len(rows)
        self._add_marks(marks)
        self._tokens += tokens
        self.meter.slots += len(rows) * length
        self.pieces, self.used = rows.rest(), (self.used + tokens) % length
        return True

    def _hold_rows(self, rows: FullRows, keys: Names) -> None:
        count, size = len(rows), self._batch_size
        if size == 1:
            each_row = map(rows.arrays, range(count), range(1, count + 1))
            self.hold(map(dict, map(zip, repeat(keys), each_row)))
            return
        for start in range(-(self.position % size), count, size):
            low, high = max(0, start), min(count, start + size)
            arrays = [each.reshape(high - low, -1) for each in rows.arrays(low, high)]
            if high - low == size:
                self.hold(map(BatchRow, repeat(dict(zip(keys, arrays, strict=True))), range(size)))
            else:
                self.hold(map(dict, map(zip, repeat(keys), zip(*arrays, strict=True))))

    def _add(self, number: int, document: Document, size: int) -> None:
        length = self.node.length
        if self.used + size < length and not self.skip:  # The usual case for short documents.
            self.pieces.append(document)
            self.used += size
            return
        start, self.skip = self.skip, 0
        if self._cut is not None and self.node.split:
            self._cut.add(number, document)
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

    def _state_at(self, number: int, skip: int, kept: Saved) -> Saved | None:
        if self._cut is None or not (skip or (self._began_with_rest and not number)):
            return super()._state_at(number, skip, kept)
        if (rest := self._cut.rest(number, skip)) is None:
            return None
        return self._with_input_rewound(self._fed - number - 1, skip=0, rest=rest, **kept)

    def _restore(self, saved: Saved) -> None:
        if "fields" not in saved:  # From before documents had fields: each piece is one array.
            pieces = [(tokens,) for tokens in saved["pieces"]]
            saved = {**saved, "pieces": pieces, "fields": TOKENS if pieces else None}
        super()._restore(saved)
        self.pieces = list(self.pieces)
        if (rest := saved.get("rest")) is not None and self._cut is not None:
            self._began_with_rest, self._fed, self._tokens = True, 1, len(rest[0])
            self._cut.add(0, rest)
            self._add(0, rest, len(rest[0]))
