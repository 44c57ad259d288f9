"""The latest documents that `pack` has cut at the end of a row."""

from __future__ import annotations

from collections import OrderedDict

from asyncdata._ops.pack.documents import Document

_OVERHEAD = 256  # Bytes of an array's object.


def _bytes_of(document: Document) -> int:
    return sum([values.nbytes + _OVERHEAD for values in document])


class CutDocuments:
    """By their numbers among the stage's inputs. The oldest are forgotten, but never the latest."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._documents: OrderedDict[int, Document] = OrderedDict()

    def add(self, number: int, document: Document) -> None:
        if number not in self._documents:
            self._documents[number] = document
            self._room -= _bytes_of(document)
            while self._room < 0 and len(self._documents) > 1:
                self._room += _bytes_of(self._documents.popitem(last=False)[1])

    def rest(self, number: int, skip: int) -> Document | None:
        document = self._documents.get(number)
        return document and tuple([values[skip:] for values in document])
