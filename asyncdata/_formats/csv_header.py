"""Working out a CSV file's delimiter and column names from its first lines."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from asyncdata._base.errors import DataLossError, UnclearFileError
from asyncdata._storage.access import File
from asyncdata._storage.compression import suffixes

DELIMITERS = ",;\t|"
_FIRST_ROWS = 10
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


class Dialect(NamedTuple):
    delimiter: str
    spaced: bool  # A space follows each delimiter.
    names: list[str]
    # For empty cells at the header's end. Only a row with a value there gets them.
    spare_names: Sequence[str] = ()


class _Shape(NamedTuple):
    cells: int
    width: int  # Without the empty cells at the end.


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


def is_blank_line(line: str, delimiter: str | None, quotechar: str | None) -> bool:
    for each in delimiter or DELIMITERS:
        with suppress(csv.Error):
            if all(map(is_blank, rows_of([line], each, quotechar, each != " "))):
                return True
    return False


def _width(row: list[str]) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def _filled_rows(lines: list[str], delimiter: str, quotechar: str | None) -> Iterator[list[str]]:
    with suppress(csv.Error):
        yield from filter(_width, rows_of(lines, delimiter, quotechar, delimiter != " "))


def _shapes(lines: list[str], delimiter: str, quotechar: str | None) -> list[_Shape]:
    return [_Shape(len(row), _width(row)) for row in _filled_rows(lines, delimiter, quotechar)]


def _fits(header: _Shape, row: _Shape) -> bool:
    return header.width <= row.cells and row.width <= header.cells


def _mostly_fit(header: _Shape, rows: list[_Shape]) -> bool:
    return 2 * sum(_fits(header, row) for row in rows) >= len(rows)


def _is_spaced(line: str, delimiter: str) -> bool:
    return delimiter != " " and 0 < line.count(delimiter) == line.count(f"{delimiter} ")


def stray_quote_in_header(file: File, line: int) -> DataLossError:
    return DataLossError(f"{file.name}: the header on line {line} has a stray quote")


def find_dialect(
    file: File,
    lines: list[str],
    delimiter: str | None,
    quotechar: str | None,
    line: int,
    line_was_given: bool,
) -> Dialect:
    """`lines` start at the header, which is on `line`."""
    may_be_title = (
        f"{file.name}: line {line} does not fit the rows below it. If it is a title, pass "
        f"skip_rows={line} or more to reach the header; otherwise pass delimiter= or column_names="
    )
    tables = {
        each: rows for each in delimiter or DELIMITERS if (rows := _shapes(lines, each, quotechar))
    }
    if not tables:
        raise stray_quote_in_header(file, line)
    chosen = delimiter or _choose_delimiter(file, tables, may_be_title)
    header, *others = tables[chosen]
    lone_cell = header.width == 1 and any(row.width > 1 for row in others[:1])
    if (lone_cell and header.cells > 1) or not (
        (line_was_given and delimiter) or _mostly_fit(header, others)
    ):
        raise UnclearFileError(may_be_title)
    fitting = [row for row in tables[chosen] if _fits(header, row)]
    filled = max(row.width for row in fitting)
    used = min(filled, *(row.cells for row in fitting))  # The columns that every row has.
    if filled > header.width:
        file.access.warn(
            "csv header",
            f"{file.name}: the header on line {line} has no name for its last columns, so they are "
            f"numbered. If it is a title, pass skip_rows={line} or more to reach the header",
        )
    names = _distinct(
        [name.strip() for name in next(_filled_rows(lines, chosen, quotechar))], header.width
    )
    return Dialect(chosen, _is_spaced(lines[0], chosen), names[:used], names[used:])


def _distinct(header: list[str], width: int) -> list[str]:
    """Numbers names as pandas does. A lone empty name before others is distinct, and stays."""
    stays = header.index("") if header[:width].count("") == 1 else None
    names = [name if name or at == stays else f"Unnamed: {at}" for at, name in enumerate(header)]
    taken = set(names)
    numbers: dict[str, int] = {}
    for at in sorted(range(len(names)), key=lambda at: not header[at]):  # Given names go first.
        if (name := names[at]) in numbers:
            while names[at] in taken:
                numbers[name] += 1
                names[at] = f"{name}.{numbers[name]}"
            taken.add(names[at])
        else:
            numbers[name] = 0
    return names


def _choose_delimiter(file: File, tables: dict[str, list[_Shape]], may_be_title: str) -> str:
    splitting = [each for each, rows in tables.items() if rows[0].cells > 1]
    if "tsv" in suffixes(file.path) and "\t" in tables and (not splitting or "\t" in splitting):
        return "\t"
    even = [each for each in splitting if len({row.cells for row in tables[each]}) == 1]
    for each, (_, *others) in tables.items():
        widths = {row.cells for row in others[-5:]}
        if not even and each not in splitting and len(widths) == 1 and widths != {1}:
            raise UnclearFileError(may_be_title)
    if not splitting:
        return next(iter(tables))
    fitting = [each for each in splitting if _mostly_fit(tables[each][0], tables[each][1:])]
    return _only(file, fitting or splitting[:1])


def _only(file: File, fitting: list[str]) -> str:
    if len(fitting) > 1:
        raise UnclearFileError(
            f"{file.name}: the columns could be separated by {' or '.join(map(repr, fitting))}. "
            "Pass delimiter="
        )
    return fitting[0]


def dialect_for_names(
    file: File,
    lines: list[str],
    delimiter: str | None,
    quotechar: str | None,
    names: Sequence[str],
    replaces_header: bool,
) -> Dialect:
    """`lines` start at the header that `names` replace, or else at the first row."""
    chosen = delimiter or _choose_for_count(file, lines, quotechar, len(names), replaces_header)
    # A header decides alone. One row of data does not: its value may start with a space.
    spaced = [_is_spaced(line, chosen) for line in lines if chosen in line]
    spaced = spaced[:1] if replaces_header else spaced
    _warn_if_misplaced(
        file,
        list(islice(_filled_rows(lines, chosen, quotechar), _FIRST_ROWS)),
        names,
        replaces_header,
    )
    return Dialect(chosen, 2 * sum(spaced) > len(spaced), list(names))


def _warn_if_misplaced(
    file: File, rows: list[list[str]], names: Sequence[str], replaces_header: bool
) -> None:
    """Names go by position, so rows of the right width fit whatever they hold."""
    cells = [[cell.strip() for cell in row[: _width(row)]] for row in rows]
    data, wanted = cells[replaces_header:], list(names)
    if wanted in data:
        doubt = "a row repeats column_names. If it is the header, pass skip_rows= to drop it"
    elif replaces_header and cells and cells[0] != wanted and sorted(cells[0]) == sorted(wanted):
        doubt = "the header has column_names in another order, and columns are named by position"
    elif len(data) > 1 and len(data[0]) == 1 and all(len(row) > 2 for row in data[1:]):
        doubt = "the first row has only one value. If it is a title, pass skip_rows= to drop it"
    else:
        return
    file.access.warn("csv names", f"{file.name}: {doubt}")


def _choose_for_count(
    file: File, lines: list[str], quotechar: str | None, count: int, replaces_header: bool
) -> str:
    def rows_by(delimiter: str, quotechar: str | None) -> list[_Shape]:
        skipped = replaces_header and bool(_shapes(lines[:1], delimiter, None))
        return _shapes(lines, delimiter, quotechar)[skipped:]

    tables = {each: rows for each in DELIMITERS if (rows := rows_by(each, quotechar))}
    wanted = _Shape(count, count)
    if not any(_mostly_fit(wanted, rows) for rows in tables.values()):
        # A stray quote may have ended the sample early.
        tables = {each: tables.get(each) or rows_by(each, None) for each in DELIMITERS}
    fitting = [each for each, rows in tables.items() if rows and _mostly_fit(wanted, rows)]
    if "tsv" in suffixes(file.path) and "\t" in fitting:
        return "\t"
    if not any(tables.values()):  # There are no rows.
        return max(DELIMITERS, key=lines[0].count)
    found = max(
        sorted(row.width for row in rows)[(len(rows) - 1) // 2] for rows in tables.values() if rows
    )
    # Any delimiter that a file lacks gives one column.
    if not fitting or (count == 1 and found > 1):
        raise UnclearFileError(
            f"{file.name}: column_names has {count} names, but the first rows have {found} fields. "
            "Name each column, or pass delimiter= or skip_rows="
        )
    scores = {each: sum(_fits(wanted, row) for row in tables[each]) for each in fitting}
    best = [each for each in fitting if scores[each] == max(scores.values())]
    return fitting[0] if count == 1 else _only(file, best)
