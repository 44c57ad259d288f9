"""What the stages of `pack` share: reading and checking documents, and giving rows."""

from __future__ import annotations

from typing import Any

from asyncdata._ops.pack.documents import (
    TOKENS,
    Document,
    Names,
    check_joinable,
    check_names,
    document_of,
    row_of,
)
from asyncdata._ops.pack.node import Pack
from asyncdata._stages.rewinding import RewindingStage

_MOST_DOCUMENTS = 256  # In one read.
# Reading for a single row would pay a hand-off for every few documents. So a read asks for this
# many, unless that would be more than `_BULK_TOKENS`.
_BULK_DOCUMENTS = 32
_BULK_TOKENS = 1 << 15


class PackStage(RewindingStage[Pack]):
    def _setup(self, node: Pack) -> None:
        self.fields: Names | None = None  # The first document's, which all others must have.
        self._tokens = 0

    def _add(self, number: int, document: Document, size: int) -> None:
        """Puts a document that is not empty, the input of this number, into the open rows."""
        raise NotImplementedError

    def _missing(self, n: int) -> int:
        """About how many tokens `n` more rows take."""
        return n * self.node.length

    def _wanted(self, n: int) -> int:
        fed, tokens = self._fed, self._tokens or 1
        # The share of `fed` keeps a short run from reading much that it never uses.
        most = _MOST_DOCUMENTS if self.ctx.reads_in_bulk else _BULK_DOCUMENTS
        bulk = min(most, _BULK_TOKENS * fed // tokens, fed // 4)
        bulk = min(bulk, self.ctx.run.options.max_read_ahead or bulk)
        return max(1, bulk, min(self._missing(n) * fed // tokens, fed, _MOST_DOCUMENTS))

    def _feed_many(self, elements: list[Any]) -> None:
        node = self.node
        for number, element in enumerate(elements, self._fed - len(elements)):
            try:
                names, document = document_of(element, self.fields)
                if not (size := len(document[0])):
                    continue
                if names != self.fields:
                    check_names(names, self.fields, node)
                if size > node.length and not node.split:
                    document, size = self._truncated(document), node.length
            except Exception as error:
                self._reject_input(number, error, element)
                continue
            self.fields = names
            self._tokens += size
            self._add(number, document, size)

    def _truncated(self, document: Document) -> Document:
        length = self.node.length
        if not self.node.truncate:
            raise ValueError(
                f"a document of {len(document[0])} tokens does not fit in {length}: "
                "shorten it, or use split=True or truncate=True"
            )
        self.meter.truncated += 1
        return tuple([values[:length] for values in document])

    def _give(
        self, pieces: list[Document], used: int, number: int, skip: int = 0
    ) -> dict[Any, Any] | None:
        """Holds the row of these pieces, and marks the place after it. None if it is an error."""
        names = self.fields or TOKENS
        try:
            while (row := row_of(pieces, names, self.node)) is None:
                pieces = self._joinable(pieces, names)
                used = sum(len(piece[0]) for piece in pieces)
        except Exception as error:
            self._reject_output(error)
            return None
        self.hold((row,))
        self.meter.slots += self.node.length
        self.meter.padded += self.node.length - used
        self._made += 1
        self._mark(number, skip)
        return row

    def _joinable(self, pieces: list[Document], names: Names) -> list[Document]:
        """A piece that shares no dtype with those before it is an error, and the rest are kept."""
        good: list[Document] = []
        for piece in pieces:
            try:
                check_joinable([*good, piece], names)
            except ValueError as error:
                self._reject_output(error)
            else:
                good.append(piece)
        return good
