"""Reading CSV files."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError, UnclearFileError
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.csv_header import (
    DELIMITERS,
    Dialect,
    declared_delimiter,
    dialect_for_names,
    find_dialect,
    is_blank,
    is_blank_line,
    rows_of,
    stray_quote_in_header,
)
from asyncdata._formats.csv_lines import LineSource
from asyncdata._formats.format import MAX_RECORD_BYTES, Chunk, Chunks, StorageOptions
from asyncdata._formats.lines import LineFormat
from asyncdata._formats.records import read_as
from asyncdata._plan.call_spec import name_of
from asyncdata._storage.access import File
from asyncdata._storage.compression import Compression
from asyncdata._storage.paths import Paths

_CHUNK_CHARACTERS = 1 << 16
_TRUTHS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d.]*\d,\d+\s*")


@dataclass(frozen=True, kw_only=True)
class Csv(LineFormat):
    reader = "read_csv"
    delimiter: str | None
    quotechar: str | None
    skip_rows: int
    types: Mapping[str, Callable[[str], Any]]
    names: tuple[str, ...] | None = None

    @property
    def arguments(self) -> tuple[object, ...]:
        return (
            *super().arguments,
            self.delimiter,
            self.quotechar,
            self.skip_rows,
            *sorted(self.types),
            *([f"column_names={list(self.names)}"] if self.names else []),
        )

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.arguments, self.types)

    def decode(self, file: File, cursor: Any) -> Chunks:
        # The standard reader has one limit for the whole process, by default 128 kB.
        csv.field_size_limit(max(csv.field_size_limit(), min(self.limit, 2**31 - 1)))
        source = LineSource(self, file, cursor and cursor[0])
        if cursor:
            dialect: Dialect | None = Dialect(*cursor[1])
        elif self.names:
            dialect = self._find_first_row(file, source, self.names)
        else:
            dialect = self._read_header(file, source)
        if dialect is not None:
            yield from self._read_rows(file, source, dialect)

    def _read_rows(self, file: File, source: LineSource, dialect: Dialect) -> Chunks:
        rows = rows_of(source, dialect.delimiter, self.quotechar, dialect.spaced)
        saved = tuple(dialect) if dialect.spare_names else dialect[:3]
        records: list[Any] = []
        characters = 0
        while True:
            source.begin_row()
            line, before = source.line + 1, source.cursor
            try:
                row = next(rows, None)
            except csv.Error as error:
                fault = DataLossError(
                    f"{file.name}: the row on line {line} has a stray quote ({error}). If quotes "
                    "are plain text in this file, pass quotechar=None"
                )
                source.drop_first_line(error)
                yield Chunk(records, (source.cursor, saved), fault)
                records, characters = [], 0
                continue
            except Exception:
                yield Chunk(records, (before, saved))
                raise
            if row is None:
                yield Chunk(records, (source.cursor, saved))
                return
            if source.fault is None and (
                not is_blank(row) or (row == [""] and len(dialect.names) == 1)
            ):
                try:
                    records.append(self._record(row, dialect))
                except ValueError as error:
                    source.fault = UnclearFileError(f"{file.name}: line {line} {error}")
            characters += source.row_characters + 1
            if source.fault is not None or characters > _CHUNK_CHARACTERS:
                yield Chunk(records, (source.cursor, saved), source.fault)
                records, characters = [], 0

    def _read_header(self, file: File, source: LineSource) -> Dialect | None:
        declared = declared_delimiter(source.peek() or "")
        _skip_lines(source, max(self.skip_rows, declared is not None))
        _skip_blank_lines(source)
        delimiter = self.delimiter or declared
        while (text := source.peek()) is not None and is_blank_line(
            text, delimiter, self.quotechar
        ):
            _skip_lines(source, 1)
        if not (lines := source.sample()):
            return None
        line = source.line + 1
        dialect = find_dialect(file, lines, delimiter, self.quotechar, line, bool(self.skip_rows))
        source.begin_row()
        rows = rows_of(source, dialect.delimiter, self.quotechar, dialect.spaced)
        try:
            next(row for row in rows if not is_blank(row))
        except csv.Error:
            raise stray_quote_in_header(file, line) from None
        if source.fault is not None:
            raise source.fault
        known = set(dialect.names)
        if unknown := [name for name in self.types if name not in known]:
            raise ValueError(
                f"{file.name}: column_types has {unknown[0]!r}, but the columns are {dialect.names}"
            )
        return dialect

    def _find_first_row(
        self, file: File, source: LineSource, names: tuple[str, ...]
    ) -> Dialect | None:
        declared = declared_delimiter(source.peek() or "")
        _skip_lines(source, declared is not None)
        _skip_blank_lines(source)
        if 0 < self.skip_rows <= source.line and source.peek() is not None:
            raise UnclearFileError(
                f"{file.name}: the table starts on line {source.line + 1}, so "
                f"skip_rows={self.skip_rows} skips none of it. Pass skip_rows={source.line + 1} "
                "if that line is a header, or else skip_rows=0"
            )
        _skip_lines(source, self.skip_rows - 1 - source.line)
        if not (lines := source.sample()):
            return None
        dialect = dialect_for_names(
            file, lines, self.delimiter or declared, self.quotechar, names, bool(self.skip_rows)
        )
        if self.skip_rows:  # The last is skipped as a row: a header's name may hold a line end.
            source.begin_row()
            try:
                next(rows_of(source, dialect.delimiter, self.quotechar, dialect.spaced))
            except csv.Error as error:
                source.drop_first_line(error)
        return dialect

    def _record(self, row: list[str], dialect: Dialect) -> dict[str, Any]:
        names = dialect.names
        if len(row) > len(names) and not is_blank(row[len(names) :]):
            names = [*names, *dialect.spare_names[: len(row) - len(names)]]
        if len(row) != len(names) and (len(row) < len(names) or not is_blank(row[len(names) :])):
            named_by = "column_names" if self.names else "the header"
            raise ValueError(f"has {len(row)} fields, and {named_by} {len(names)}")
        record: dict[str, Any] = dict(zip(names, row, strict=False))
        for name, convert in self.types.items():
            cell = record[name]
            try:
                record[name] = _converted(cell, convert)
            except Exception as error:
                raise ValueError(_unconverted(name, cell, convert, error)) from None
        return record


def _skip_lines(source: LineSource, count: int) -> None:
    for _ in range(count):
        source.begin_row()
        if next(source, None) is None:
            return


def _skip_blank_lines(source: LineSource) -> None:
    while (line := source.peek()) is not None and not line.strip(f"{DELIMITERS} "):
        _skip_lines(source, 1)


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


def _check_character(name: str, value: str | None) -> None:
    if value is not None and (len(checks.instance(name, value, str)) != 1 or value in "\r\n"):
        raise ValueError(f"{name} must be one character other than a line end, not {value!r}")


def _checked_names(column_names: Any, types: Iterable[str]) -> tuple[str, ...]:
    names = checks.names("column_names", column_names)
    counts = Counter(names)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"column_names has {twice[0]!r} twice")
    if unknown := [name for name in types if name not in counts]:
        raise ValueError(f"column_types has {unknown[0]!r}, which is not among column_names")
    return names


def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    quotechar: str | None = '"',
    encoding: str = "utf-8",
    skip_rows: int = 0,
    column_types: Mapping[str, Callable[[str], Any]] | None = None,
    column_names: Sequence[str] | None = None,
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[dict[str, Any]]:
    r"""A dict for each row of CSV files, in order, by each file's header. Blank rows are dropped.

    The delimiter is a comma, semicolon, tab or bar, as the first lines show. `skip_rows` lines come
    before the header, and `quotechar=None` makes quotes plain text. `column_names` says that there
    is no header, or with `skip_rows=1` replaces it. A header's repeated names are numbered.
    Values are strings, unless `column_types` gives a function such as `int`,
    `float` or `bool`; an empty cell is then None. It holds two blocks of 64 kB. A bad row is a
    `DataLossError` in its place.

    >>> _ = Path("prices.csv").write_text("item;price\ntea;3\n")
    >>> list(ad.read_csv("prices.csv", column_types={"price": int}))
    [{'item': 'tea', 'price': 3}]
    """
    _check_character("delimiter", delimiter)
    _check_character("quotechar", quotechar)
    if delimiter is not None and delimiter == quotechar:
        raise ValueError(f"delimiter and quotechar must differ, but both are {delimiter!r}")
    types = dict(checks.optional_instance("column_types", column_types, Mapping) or {})  # type: ignore[type-abstract]
    for name, convert in types.items():
        checks.function(f"column_types[{name!r}]", convert)
    format = Csv(
        delimiter=delimiter,
        quotechar=quotechar,
        encoding=encoding,
        skip_rows=checks.integer("skip_rows", skip_rows, 0),
        types=types,
        names=None if column_names is None else _checked_names(column_names, types),
        compression=compression,
        limit=max_record_bytes,
    )
    return read_as(format, paths, storage_options)
