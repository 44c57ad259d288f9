"""Reading pandas and Arrow objects by position, with their values unchanged.

Their own `[]` takes labels or columns, and their conversions to NumPy turn integers into floats
where one is missing. Neither library is imported here: whoever has such an object has done that.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

_ROWS_AT_ONCE = 256


def _is(value: Any, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and any(isinstance(value, getattr(library, n, ())) for n in names)


def is_pandas(value: Any) -> bool:
    return _is(value, "pandas", "Series", "DataFrame")


def is_frame(value: Any) -> bool:
    return _is(value, "pandas", "DataFrame")


def is_arrow_table(value: Any) -> bool:
    return _is(value, "pyarrow", "Table", "RecordBatch") or _is(value, "datasets.table", "Table")


def by_position(value: Any) -> Any:
    """The value, or a view of it, whose `[i]` and iteration both give its rows in order."""
    if is_frame(value) or is_arrow_table(value):
        return TableRows(value)
    if is_pandas(value) and not value.index.equals(sys.modules["pandas"].RangeIndex(len(value))):
        return value.reset_index(drop=True)
    return value


def rows_of(value: Any) -> list[Any]:
    return list(TableRows(value) if is_frame(value) or is_arrow_table(value) else value)


class TableRows:
    """The rows of a DataFrame, an Arrow Table or a RecordBatch, as dicts."""

    def __init__(self, table: Any) -> None:
        names = table.columns if is_frame(table) else table.schema.names
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"field [{name!r}] names {count} columns: rename them")
        for column in () if is_frame(table) else table.schema:
            if str(column.type) == "time64[ns]":
                raise ValueError(
                    f"field [{column.name!r}] would lose its nanoseconds: cast it first"
                )
        self.table = getattr(table, "table", table) if is_arrow_table(table) else table

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            at = range(len(self))[index]
            return self[at : at + 1][0]
        if not is_frame(self.table):
            return self.table[index].to_pylist()
        # Column by column, since a row of pandas has one dtype for all its values.
        part = self.table.iloc[index]
        columns = {name: column.tolist() for name, column in part.items()}
        return [{name: each[at] for name, each in columns.items()} for at in range(len(part))]


def exact_values(column: Any) -> list[Any] | None:
    """The values of a pandas or Arrow column, if `np.asarray` could change them. Otherwise None."""
    if _is(column, "pyarrow", "Array", "ChunkedArray"):
        return None if _numpy_holds(column) else list(column.to_pylist())
    extensions = sys.modules.get("pandas.api.extensions")
    dtype = getattr(column, "dtype", None)
    if not isinstance(dtype, getattr(extensions, "ExtensionDtype", ())):
        return None
    if hasattr(dtype, "pyarrow_dtype"):
        changes = not _numpy_holds(sys.modules["pyarrow"].array(column))
    else:
        changes = column.isna().any()
    return list(getattr(column, "array", column)) if changes else None


def _numpy_holds(column: Any) -> bool:
    """NumPy has no nulls and no time zones."""
    kind = column.type
    if column.null_count or getattr(kind, "tz", None):
        return False
    if hasattr(column, "chunks"):
        return all(map(_numpy_holds, column.chunks))
    if hasattr(column, "dictionary"):
        return _numpy_holds(column.dictionary)
    if hasattr(column, "storage"):
        return _numpy_holds(column.storage)
    if hasattr(column, "values"):
        return _numpy_holds(column.values)
    return all(_numpy_holds(column.field(at)) for at in range(kind.num_fields))
