"""`pack` with one open row, which keeps the documents in order."""

from __future__ import annotations

from asyncdata._ops.pack.base import PackStage
from asyncdata._ops.pack.documents import TOKENS, Document
from asyncdata._ops.pack.node import Pack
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
