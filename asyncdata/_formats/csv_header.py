"""Working out a CSV file's delimiter and column names from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from asyncdata._base.errors import DataLossError, UnclearFileError
from asyncdata._storage.access import File
from asyncdata._storage.compression import suffixes

DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


class Dialect(NamedTuple):
    delimiter: str
    spaced: bool  # A space follows each delimiter.
    names: list[str]


def is_blank(row: list[str]) -> bool:
    return not "".join(row).strip()


def declared_delimiter(line: str) -> str | None:
    return found[1] if (found := _EXCEL_HINT.fullmatch(line)) else None


def rows_of(
    lines: Iterable[str], delimiter: str, quotechar: str | None, spaced: bool
) -> Iterator[list[str]]:
    return csv.reader(
        lines, delimiter=delimiter, quotechar=quotechar, skipinitialspace=spaced, strict=True
    )


def _rows(lines: list[str], delimiter: str, quotechar: str | None) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        for row in rows_of(lines, delimiter, quotechar, delimiter != " "):
            if not is_blank(row):
                rows.append(row)
    return rows


def _width(row: list[str]) -> int:
    return max(at for at, cell in enumerate(row, 1) if cell.strip())


def _mostly_fit(rows: list[list[str]]) -> bool:
    header, *others = rows
    fitting = sum(_width(header) <= len(row) and _width(row) <= len(header) for row in others)
    return 2 * fitting >= len(others)


def find_dialect(
    file: File,
    lines: list[str],
    delimiter: str | None,
    quotechar: str | None,
    line: int,
    given: bool,
) -> Dialect:
    """`lines` start at the header, which is on `line`. With `given`, the user has said so."""
    title = (
        f"{file.name}: line {line} does not fit the rows below it. If it is a title, pass "
        f"skip_rows={line} or more to reach the header; otherwise pass delimiter="
    )
    tables = {
        each: rows for each in delimiter or DELIMITERS if (rows := _rows(lines, each, quotechar))
    }
    if not tables:
        raise DataLossError(f"{file.name}: the header on line {line} has a stray quote")
    chosen = delimiter or _choose(file, tables, title)
    header, *others = tables[chosen]
    lone_cell = _width(header) == 1 and any(_width(row) > 1 for row in others[:1])
    if (lone_cell and len(header) > 1) or not (
        (given and delimiter) or _mostly_fit(tables[chosen])
    ):
        raise UnclearFileError(title)
    names = [name.strip() for name in header[: _width(header)]]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UnclearFileError(
            f"{file.name}: the header on line {line} has the column {twice[0]!r} twice. "
            "If the header is further down, pass skip_rows="
        )
    spaced = chosen != " " and 0 < lines[0].count(chosen) == lines[0].count(f"{chosen} ")
    return Dialect(chosen, spaced, names)


def _choose(file: File, tables: dict[str, list[list[str]]], title: str) -> str:
    splitting = [each for each, rows in tables.items() if len(rows[0]) > 1]
    if "tsv" in suffixes(file.path) and "\t" in tables and (not splitting or "\t" in splitting):
        return "\t"
    even = [each for each in splitting if len(set(map(len, tables[each]))) == 1]
    for each, (_, *others) in tables.items():
        widths = {len(row) for row in others[-5:]}
        if not even and each not in splitting and len(widths) == 1 and widths != {1}:
            raise UnclearFileError(title)
    if not splitting:
        return next(iter(tables))
    fitting = [each for each in splitting if _mostly_fit(tables[each])] or splitting[:1]
    if len(fitting) > 1:
        raise UnclearFileError(
            f"{file.name}: the columns could be separated by {' or '.join(map(repr, fitting))}. "
            "Pass delimiter="
        )
    return fitting[0]
