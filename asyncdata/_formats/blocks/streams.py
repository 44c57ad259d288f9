"""A file that cannot be cut, read from front to back, a block of records at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeAlias

from asyncdata._formats.format import WHOLE, BadRecord, Format, ListBlock, Span
from asyncdata._storage.access import File, is_storage_error

# The format's cursor, the records to pass over after it, and all the records before that point.
Position: TypeAlias = tuple[Any, int, int]
BEGINNING: Position = (None, 0, 0)

_GOLDEN = 0x9E3779B1  # `WHOLE` over the golden ratio. Its multiples spread evenly.
_OBJECT_BYTES = 100


def record_bytes(record: Any) -> int:
    """It decides where blocks end, so unlike `size_of` it must never change."""
    if isinstance(record, str | bytes):
        return len(record) + 1
    if isinstance(record, dict):
        return 8 + sum(map(record_bytes, record.values()))
    if isinstance(record, list | tuple):
        numbers = record and type(record[0]) in (int, float)
        return 8 + (4 * len(record) if numbers else sum(map(record_bytes, record)))
    return size if type(size := getattr(record, "nbytes", None)) is int else 8


class Stream:
    """The records of one file that are in the span's share. Its calls block."""

    def __init__(
        self, open_file: Callable[[], File], format: Format, span: Span, position: Position
    ) -> None:
        self.position: Position | None = position  # None at the end.
        self._records = self._read(open_file, format, span, position)
        self._in_use = threading.Lock()

    def _read(
        self, open_file: Callable[[], File], format: Format, span: Span, position: Position
    ) -> Generator[Any, None, None]:
        cursor, skip, number = position
        try:
            with closing(open_file()) as file, closing(format.decode(file, cursor)) as chunks:
                for records, following, error in chunks:
                    records = records if error is None else [*records, BadRecord(error)]
                    for at in range(skip, len(records)):
                        ours, number = span.low <= number * _GOLDEN % WHOLE < span.high, number + 1
                        if ours:
                            self.position = (cursor, at + 1, number)
                            yield records[at]
                    cursor, skip = following, max(0, skip - len(records))
        except Exception as error:
            if is_storage_error(error):
                raise
            self.position = None
            yield BadRecord(error, truncates=True)
        self.position = None

    def block(self, most_bytes: float) -> ListBlock:
        block, size = ListBlock(), 0
        with self._in_use:
            for record in self._records:
                block.append(record)
                size += 1 if type(record) is BadRecord else record_bytes(record)
                if size >= most_bytes:
                    break
        block.nbytes = size + _OBJECT_BYTES * len(block)
        return block

    def close(self) -> None:
        with self._in_use:
            self._records.close()
