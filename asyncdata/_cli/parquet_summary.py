"""The part of `asyncdata inspect` that shows Parquet files' schema, row groups and sizes."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Callable
from statistics import median_low

from asyncdata._base.text import printable
from asyncdata._formats.parquet.summary import Summary

_MOST_COLUMNS = 100
_WIDEST = 100


def _size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} bytes"


def _spread(values: list[int], show: Callable[[int], str]) -> str:
    low, high = min(values), max(values)
    return (
        show(low)
        if low == high
        else f"{show(low)} to {show(high)}, median {show(median_low(values))}"
    )


def print_summary(summary: Summary) -> None:
    files = summary.files
    groups = [group for file in files for group in file.groups]
    part = f" (the figures below are of the first {len(files):,})" * (
        len(files) < summary.file_count
    )
    print(f"files: {summary.file_count:,}{part}")
    sizes = [file.size for file in files]
    print(f"size: {_size(sum(sizes))} (a file: {_spread(sizes, _size)})")
    print(f"rows: {sum(rows for rows, _ in groups):,}")
    print(f"row groups: {len(groups):,}")
    if groups:
        print(f"  rows in one: {_spread([rows for rows, _ in groups], '{:,}'.format)}")
        print(f"  size of one: {_spread([size for _, size in groups], _size)}")
    types: dict[str, Counter[str]] = {}
    stored = Counter[str]()
    for file in files:
        for name, (kind, size) in file.columns.items():
            types.setdefault(name, Counter())[kind] += 1
            stored[name] += size
    lines = []
    for name, kinds in types.items():
        where = f", in {kinds.total():,} of the files" * (kinds.total() < len(files))
        lines.append((name, " or ".join(kinds), f"{_size(stored[name])}{where}"))
    for name, values in summary.partitions.items():
        kind = "int32" if any(isinstance(value, int) for value in values) else "string"
        lines.append((name, kind, f"from folders: {reprlib.repr(values)}"))
    shown = [[printable(cell)[:_WIDEST] for cell in line] for line in lines[:_MOST_COLUMNS]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    print("\nschema:")
    for name, kind, detail in shown:
        print(f"  {name:{widths[0]}}  {kind:{widths[1]}}  {detail}")
    if len(lines) > len(shown):
        print(f"  and {len(lines) - len(shown):,} more columns")
