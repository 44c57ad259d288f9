"""`pack` with several open rows."""

from __future__ import annotations

from collections import deque

from asyncdata._ops.pack.base import PackStage
from asyncdata._ops.pack.documents import Document
from asyncdata._ops.pack.node import Pack
from asyncdata._ops.pack.open_rows import OpenRows, Row, documents_of, oldest_first
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.task_pool import Pending

# A stage can rewind by so many bytes of rows. The stages of one place share the larger amount.
_SHARED_BYTES = 32 << 20
_LEAST_BYTES = 4 << 20
_ARRAY_BYTES = 200  # The overhead of each array that it keeps for that.


class _OpenStages:
    count = 0


class BestFitStage(PackStage):
    """To rewind, it keeps the open rows as they were after each of its latest rows."""

    kept = ("rows", "fields")

    def _setup(self, node: Pack) -> None:
        super()._setup(node)
        self._open = OpenRows(node.length, node.bins)
        # A list of rows, the index from which they were still open, and the bytes that this holds.
        self._history: deque[tuple[list[Row], int, int]] = deque()
        self._history_bytes = 0
        self._stages = self.place.slot(_OpenStages)
        self._stages.count += 1

    @property
    def rows(self) -> list[list[Document]]:
        return documents_of(self._open.rows)

    @rows.setter
    def rows(self, rows: list[list[Document]]) -> None:
        self._open = OpenRows(self.node.length, self.node.bins, rows)

    def _add(self, number: int, document: Document, size: int) -> None:
        for values in document:
            if values.base is not None:  # It would keep all of that alive while its row is open.
                document = tuple([each.copy() for each in document])
                break
        if (row := self._open.add(document, size)) is not None:
            self._close_row(row, number + 1, self._open.rows.copy(), 0)

    def _flush(self) -> None:
        rows, self.rows = oldest_first(self._open.rows), []
        for first_open, row in enumerate(rows, 1):
            self._close_row(row, self._fed, rows, first_open)

    def _close_row(self, row: Row, fed: int, rows: list[Row], first_open: int) -> None:
        room, _, count, _, documents = row
        if (made := self._give(documents, self.node.length - room, fed)) is None:
            return
        size = sum([values.nbytes for values in made.values()])
        size += _ARRAY_BYTES * count * len(documents[0]) + 8 * len(rows)
        self._history.append((rows, first_open, size))
        self._history_bytes += size
        limit = max(_LEAST_BYTES, _SHARED_BYTES // max(1, self._stages.count))
        while self._history_bytes > limit and len(self._history) > len(self.held or ()) + 1:
            self._history_bytes -= self._history.popleft()[2]

    def _kept_at(self, made: int) -> Saved | None:
        if not made:
            return {"rows": [], "fields": self.fields}
        if (since := self._made - made) >= len(self._history):
            return None
        rows, first_open, _ = self._history[-1 - since]
        return {"rows": documents_of(rows[first_open:]), "fields": self.fields}

    def _close(self, pending: Pending) -> None:
        self._stages.count -= 1
        super()._close(pending)
