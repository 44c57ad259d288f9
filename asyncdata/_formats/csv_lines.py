"""The lines of a CSV file, as the standard reader takes them."""

from __future__ import annotations

import csv
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from asyncdata._base.errors import DataLossError
from asyncdata._formats.csv_header import DELIMITERS
from asyncdata._formats.lines import LineFormat, Lines
from asyncdata._storage.access import File

_MOST_FIELDS = 2_000_000
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1 << 21
_FEWEST_SAMPLE_LINES = 3


class _Joined(NamedTuple):
    """A block with its lines as one string, since each string takes fifty bytes."""

    block: Lines
    text: str


class LineSource:
    """Knows where the last line ended, and can go back to the start of a row."""

    def __init__(self, format: LineFormat, file: File, cursor: Any) -> None:
        self.fault: Exception | None = None  # In the row that is being read.
        self.row_characters = 0
        self._format, self._file = format, file
        self._blocks = (block for block in format.blocks(file, cursor) if block.lines)
        offset, number, skipped = cursor or (0, 0, 0)
        self._block = Lines([], (offset, number), (offset, number), True, skipped)
        self._at = 0
        self._ahead: deque[Lines | _Joined] = deque()
        self._error: Exception | None = None  # Met while looking ahead.
        self._row_start = (self._block, 0)
        self._row_blocks: list[_Joined] = []  # Between the row's first block and `_block`.
        self._open_quote = (0, "")  # The last line that a stray quote reached, and its error.

    @property
    def cursor(self) -> tuple[int, int, int]:
        return (*self._block.start, self._block.skipped + self._at)

    @property
    def line(self) -> int:
        return self._block.start[1] + self._block.skipped + self._at

    def __iter__(self) -> LineSource:
        return self

    def __next__(self) -> str:
        if self.row_characters and self.line < self._open_quote[0]:
            # A quote was open here before. Reading on would fail alike, at a quadratic cost.
            raise csv.Error(self._open_quote[1])
        if self._at == len(self._block.lines):
            self._next_block()
        line = self._block.lines[self._at]
        self._at += 1
        if not self._block.sound:
            self.fault = self.fault or self._format.fault(self._file, line, self.line)
        self.row_characters += len(line)
        if self.row_characters > self._format.limit:
            raise self._format.too_large(self._file, f"the row that reaches line {self.line}")
        if len(line) > _MOST_FIELDS and _has_too_many_fields(line):
            raise DataLossError(
                f"{self._file.name}: line {self.line} has over {_MOST_FIELDS:,} delimiters"
            )
        return line + "\n"

    def _next_block(self) -> None:
        if not self._ahead and self._error is not None:
            raise self._error
        block = _split(self._ahead.popleft()) if self._ahead else next(self._blocks)
        if not self.row_characters:
            self._row_start = (block, 0)
        elif self._block is not self._row_start[0]:
            passed = self._block
            self._row_blocks.append(_Joined(passed._replace(lines=[]), "\n".join(passed.lines)))
        self._block, self._at = block, 0

    def begin_row(self) -> None:
        self.row_characters, self.fault = 0, None
        self._row_start = (self._block, self._at)
        self._row_blocks.clear()

    def drop_first_line(self, error: csv.Error) -> None:
        """Goes back to the failed row's second line: its open quote may have covered good rows."""
        self._open_quote = max(self._open_quote, (self.line, str(error)))
        block, at = self._row_start
        if self._block is not block:
            self._ahead.appendleft(self._block)
            self._ahead.extendleft(reversed(self._row_blocks))
        self._block, self._at = block, at + 1

    def peek(self) -> str | None:
        return next(self._lines_ahead(), None)

    def sample(self) -> list[str]:
        """The next lines, fewer if they are long."""
        lines: list[str] = []
        characters = 0
        for line in islice(self._lines_ahead(), _SAMPLE_LINES):
            lines.append((line[:_MOST_FIELDS] if _has_too_many_fields(line) else line) + "\n")
            characters += len(line)
            if characters > _SAMPLE_CHARACTERS and len(lines) >= _FEWEST_SAMPLE_LINES:
                break
        return lines

    def _lines_ahead(self) -> Iterator[str]:
        lines = self._block.lines
        yield from map(lines.__getitem__, range(self._at, len(lines)))
        for each in self._ahead:
            yield from _split(each).lines
        try:
            for block in self._blocks:
                self._ahead.append(block)
                yield from block.lines
        except Exception as error:  # It comes in its place, after the lines before it.
            self._error = error
        if self._error is not None and not self._ahead and self._at == len(lines):
            raise self._error


def _split(held: Lines | _Joined) -> Lines:
    return held if isinstance(held, Lines) else held.block._replace(lines=held.text.split("\n"))


def _has_too_many_fields(line: str) -> bool:
    """Each field takes fifty bytes, however short it is."""
    return max(map(line.count, DELIMITERS)) > _MOST_FIELDS
