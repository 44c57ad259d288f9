"""Reading CSV files."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError, UnclearFileError
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.csv_header import (
    DELIMITERS,
    Dialect,
    declared_delimiter,
    find_dialect,
    is_blank,
    rows_of,
)
from asyncdata._formats.lines import LineFormat, Lines
from asyncdata._formats.records import MAX_RECORD_BYTES, Chunk, Chunks, StorageOptions, read_as
from asyncdata._plan.call_spec import name_of
from asyncdata._storage.access import File
from asyncdata._storage.compression import Compression
from asyncdata._storage.paths import Paths

_SAMPLE_LINES = 200
_MOST_FIELDS = 2_000_000
_CHUNK_CHARACTERS = 1 << 16
_TRUTHS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]*\d,\d+\s*")


class _LineSource:
    """Hands lines to the standard reader, and knows where the last one ended."""

    def __init__(self, format: LineFormat, file: File, cursor: Any) -> None:
        self.fault: Exception | None = None  # In the row that is being read.
        self.row_characters = 0
        self._format, self._file = format, file
        self._blocks = format.blocks(file, cursor)
        self._block = Lines([], (0, 0), (0, 0), True)
        self._at = 0

    @property
    def cursor(self) -> tuple[int, int, int]:
        return (*self._block.start, self._block.skipped + self._at)

    @property
    def line(self) -> int:
        return self._block.start[1] + self._block.skipped + self._at

    def __iter__(self) -> _LineSource:
        return self

    def __next__(self) -> str:
        while self._at == len(self._block.lines):
            self._block, self._at = next(self._blocks), 0
        line = self._block.lines[self._at]
        self._at += 1
        if not self._block.sound:
            self.fault = self.fault or self._format.fault(self._file, line, self.line)
        self.row_characters += len(line)
        if self.row_characters > self._format.limit:
            raise self._format.too_large(self._file, f"the row that reaches line {self.line}")
        self._check_fields(line, self.line)
        return line + "\n"

    def _check_fields(self, line: str, number: int) -> None:
        """Each field takes fifty bytes, however short it is."""
        if len(line) > _MOST_FIELDS and max(map(line.count, DELIMITERS)) > _MOST_FIELDS:
            raise DataLossError(
                f"{self._file.name}: line {number} has over {_MOST_FIELDS:,} delimiters"
            )

    def peek(self) -> list[str]:
        """The next lines. Blocks are joined for it, which leaves the cursor right."""
        while len(self._block.lines) - self._at < _SAMPLE_LINES:
            try:
                more = next(self._blocks)
            except StopIteration:
                break
            except Exception as error:  # It comes again in its place.
                if len(self._block.lines) == self._at:
                    raise
                self._blocks = _raising(error)
                break
            block = self._block
            self._block = block._replace(
                lines=block.lines + more.lines, sound=block.sound and more.sound
            )
        return [
            line[:_MOST_FIELDS] + "\n"
            for line in self._block.lines[self._at : self._at + _SAMPLE_LINES]
        ]


def _raising(error: Exception) -> Iterator[Lines]:
    yield from ()
    raise error


@dataclass(frozen=True, kw_only=True)
class Csv(LineFormat):
    reader = "read_csv"
    delimiter: str | None
    quotechar: str | None
    skip_rows: int
    types: Mapping[str, Callable[[str], Any]]

    @property
    def arguments(self) -> tuple[object, ...]:
        return (
            *super().arguments,
            self.delimiter,
            self.quotechar,
            self.skip_rows,
            *sorted(self.types),
        )

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.arguments, self.types)

    def decode(self, file: File, cursor: Any) -> Chunks:
        # The standard reader has one limit for the whole process, by default 128 kB.
        csv.field_size_limit(max(csv.field_size_limit(), min(self.limit, 2**31 - 1)))
        source = _LineSource(self, file, cursor and cursor[0])
        dialect = Dialect(*cursor[1]) if cursor else self._read_header(file, source)
        if dialect is None:
            return
        rows = rows_of(source, dialect.delimiter, self.quotechar, dialect.spaced)
        records: list[Any] = []
        characters = 0
        while True:
            source.row_characters, source.fault, line, before = (
                0,
                None,
                source.line + 1,
                source.cursor,
            )
            try:
                row = next(rows, None)
            except csv.Error as error:
                fault = DataLossError(
                    f"{file.name}: the row on line {line} has a stray quote ({error}). If quotes "
                    "are plain text in this file, pass quotechar=None"
                )
                after = (*before[:2], before[2] + 1)
                yield Chunk(records, (after, tuple(dialect)), fault)
                records, characters = [], 0
                if source.line > line:  # The quote has swallowed rows that may be sound.
                    source = _LineSource(self, file, after)
                    rows = rows_of(source, dialect.delimiter, self.quotechar, dialect.spaced)
                continue
            except Exception:
                yield Chunk(records, (before, tuple(dialect)))
                raise
            if row is None:
                yield Chunk(records, (source.cursor, tuple(dialect)))
                return
            if source.fault is None and (
                not is_blank(row) or row == [""] * len(dialect.names) == [""]
            ):
                try:
                    records.append(self._record(row, dialect.names))
                except ValueError as error:
                    source.fault = UnclearFileError(f"{file.name}: line {line} {error}")
            characters += source.row_characters + 1
            if source.fault is not None or characters > _CHUNK_CHARACTERS:
                yield Chunk(records, (source.cursor, tuple(dialect)), source.fault)
                records, characters = [], 0

    def _read_header(self, file: File, source: _LineSource) -> Dialect | None:
        delimiter, skipped = self.delimiter, 0
        while lines := source.peek():
            source.row_characters, source.fault = 0, None
            if not source.line and (declared := declared_delimiter(lines[0])):
                delimiter = delimiter or declared
            elif skipped >= self.skip_rows and lines[0].strip(f"{DELIMITERS} \n"):
                break
            next(source)
            skipped += 1
        else:
            return None
        dialect = find_dialect(
            file, lines, delimiter, self.quotechar, source.line + 1, bool(self.skip_rows)
        )
        next(rows_of(source, dialect.delimiter, self.quotechar, dialect.spaced))
        if source.fault is not None:
            raise source.fault
        for name in self.types:
            if name not in dialect.names:
                raise ValueError(
                    f"{file.name}: column_types has {name!r}, but the columns are {dialect.names}"
                )
        return dialect

    def _record(self, row: list[str], names: list[str]) -> dict[str, Any]:
        if len(row) != len(names) and (len(row) < len(names) or not is_blank(row[len(names) :])):
            raise ValueError(f"has {len(row)} fields, and the header {len(names)}")
        record: dict[str, Any] = dict(zip(names, row, strict=False))
        for name, convert in self.types.items():
            cell = record[name]
            try:
                record[name] = _converted(cell, convert)
            except Exception as error:
                raise ValueError(_unconverted(name, cell, convert, error)) from None
        return record


def _converted(cell: str, convert: Callable[[str], Any]) -> Any:
    if convert is not str and not cell.strip():
        return None
    return _TRUTHS[cell.strip().lower()] if convert is bool else convert(cell)


def _unconverted(name: str, cell: str, convert: Callable[[str], Any], error: Exception) -> str:
    what = f"has {cell[:60]!r} in column {name!r}, which {name_of(convert)} refuses"
    if convert is not int and _DECIMAL_COMMA.fullmatch(cell):
        return (
            f"{what}. For a decimal comma, pass "
            f'column_types={{{name!r}: lambda text: float(text.replace(",", "."))}}'
        )
    return f"{what} ({error!r:.100}). Give column_types a function that reads it"


def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    quotechar: str | None = '"',
    encoding: str = "utf-8",
    skip_rows: int = 0,
    column_types: Mapping[str, Callable[[str], Any]] | None = None,
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[dict[str, Any]]:
    """A dict for each row of CSV files, in order, by each file's header. Blank rows are dropped.

    The delimiter is a comma, semicolon, tab or bar, as the first lines show. `skip_rows` lines come
    before the header, and `quotechar=None` makes quotes plain text.
    Values are strings, unless `column_types` gives a function such as `int`,
    `float` or `bool`; an empty cell is then None. It holds two blocks of 64 kB. A bad row is a
    `DataLossError` in its place.
    """
    if checks.optional_instance("delimiter", delimiter, str) is not None and (
        len(delimiter or "") != 1 or delimiter in ('"', "\n", "\r")
    ):
        raise ValueError(f"delimiter must be one character, not {delimiter!r}")
    if quotechar is not None and len(checks.instance("quotechar", quotechar, str)) != 1:
        raise ValueError(f"quotechar must be one character or None, not {quotechar!r}")
    types = dict(checks.optional_instance("column_types", column_types, Mapping) or {})  # type: ignore[type-abstract]
    for name, convert in types.items():
        checks.function(f"column_types[{name!r}]", convert)
    format = Csv(
        delimiter=delimiter,
        quotechar=quotechar,
        encoding=encoding,
        skip_rows=checks.integer("skip_rows", skip_rows, 0),
        types=types,
        compression=compression,
        limit=max_record_bytes,
    )
    return read_as(format, paths, storage_options)
