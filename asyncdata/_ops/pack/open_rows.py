"""Choosing a row for each document, when several rows are open.

Saved states and caches depend on these rules, so they never change:

1. A document goes to the open row with the least room that holds it, or else it opens a new row.
2. If a row is now full, or more than `bins` are open, the fullest one leaves.
3. A row that leaves with room first trades one document for a longer one that still fits, from the
   `_PARTNERS` next fullest rows. It makes the trade that gains most, and the first found of those.
4. Of equally full rows, the older comes first. At the end all rows leave as they are, oldest first.

Best fit alone leaves gaps that are too small for any document: 1.2% of rows of 2,048, on log-normal
lengths with a median of 665, however many rows are open. With the trade, 64 rows leave 0.2%.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable
from operator import itemgetter
from typing import TypeAlias

from asyncdata._ops.pack.documents import Document

# Its room, its number in order of opening, its count of documents, their sizes, and the documents.
# Its lists are only ever appended to, so with the count, an old tuple still describes the old row.
Row: TypeAlias = tuple[int, int, int, list[int], list[Document]]

_PARTNERS = 64


class OpenRows:
    def __init__(self, length: int, bins: int, rows: Iterable[list[Document]] = ()) -> None:
        self._length, self._bins = length, bins
        self.rows: list[Row] = []  # Sorted, so the fullest is first.
        for number, documents in enumerate(rows):
            sizes = [len(document[0]) for document in documents]
            insort(self.rows, (length - sum(sizes), number, len(sizes), sizes, list(documents)))
        self._opened = len(self.rows)

    def add(self, document: Document, size: int) -> Row | None:
        """Returns the row that leaves, if one does."""
        rows = self.rows
        if (at := bisect_left(rows, (size,))) < len(rows):
            room, number, count, sizes, documents = rows.pop(at)
        else:
            room, number, count, sizes, documents = self._length, self._opened, 0, [], []
            self._opened += 1
        sizes.append(size)
        documents.append(document)
        row = (room - size, number, count + 1, sizes, documents)
        if room == size:
            return row
        insort(rows, row)
        return self._traded(rows.pop(0)) if len(rows) > self._bins else None

    def _traded(self, row: Row) -> Row:
        if (trade := self._best_trade(row)) is None:
            return row
        at, given, taken = trade
        other = self.rows.pop(at)
        mine, theirs = row[3].index(given), other[3].index(taken)
        insort(self.rows, _replaced(other, theirs, row[4][mine]))
        return _replaced(row, mine, other[4][theirs])

    def _best_trade(self, row: Row) -> tuple[int, int, int] | None:
        """The other row's index, and the sizes of the documents to give and to take."""
        room, own = row[0], sorted(row[3])
        best, gain, largest = None, 0, own[-1] + room
        for at, other in enumerate(self.rows[:_PARTNERS]):
            for size in other[3]:
                if size <= largest and size - (given := own[bisect_left(own, size - room)]) > gain:
                    best, gain = (at, given, size), size - given
                    if gain == room:
                        return best
        return best


def _replaced(row: Row, at: int, document: Document) -> Row:
    room, number, count, sizes, documents = row
    sizes, documents = sizes.copy(), documents.copy()
    room += sizes[at] - len(document[0])
    sizes[at], documents[at] = len(document[0]), document
    return room, number, count, sizes, documents


def oldest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=itemgetter(1))


def documents_of(rows: Iterable[Row]) -> list[list[Document]]:
    """The form from which `OpenRows` makes these rows again."""
    return [documents[:count] for _, _, count, _, documents in oldest_first(rows)]
