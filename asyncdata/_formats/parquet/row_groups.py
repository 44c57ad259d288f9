"""The rows and columns that are wanted from one file, a row group at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from asyncdata._base.extras import require
from asyncdata._formats.parquet.batches import Batch, RowMaker
from asyncdata._formats.parquet.filters import Filters, column_of, expression
from asyncdata._formats.parquet.opened import OpenFile
from asyncdata._storage.urls import is_url

_BATCH_BYTES = 1 << 20
_BATCH_BYTES_PER_COLUMN = 1 << 11  # Each column of each batch has a cost, however few its rows.
_BATCH_ROWS = 1024
_HIGH_COMPRESSION = 20  # Above this ratio, the footer's sizes may be far below the decoded ones.
_ROW_NUMBER = "\0row"


class Selection:
    """`constants` has the values of the partition columns that the file itself lacks."""

    def __init__(
        self,
        opened: OpenFile,
        columns: Sequence[str] | None,
        filters: Filters,
        constants: Mapping[str, Any],
        numpy: bool,
    ) -> None:
        self._opened = opened
        self._pa = require("pyarrow", "parquet")
        stored = opened.schema.names
        self._columns = None if columns is None else [n for n in columns if n in opened.leaves]
        wanted = stored if self._columns is None else self._columns
        given = {n: value for n, value in constants.items() if columns is None or n in columns}
        order = columns and list(dict.fromkeys(opened.top.get(n, n) for n in columns))
        self.as_dicts = RowMaker(opened.name, given, order, numpy)
        self._tested = list(dict.fromkeys(column_of(c) for each in filters for c in each))
        self._only_tested = [name for name in self._tested if name not in wanted]
        self._filter = self._bound(filters, constants) if filters else None
        self._int96 = [name for name in wanted if opened.top.get(name) in opened.int96]
        needed = {at for name in (*wanted, *self._tested) for at in opened.leaves.get(name, ())}
        self._leaves = sorted(needed)

    def _bound(self, filters: Filters, constants: Mapping[str, Any]) -> Any:
        opened = self._opened
        for name in self._tested:
            if name not in opened.schema.names:
                reason = f"the file has {[*opened.schema.names, *constants]}"
                if name in constants:
                    reason = f"its values are of another type, such as {constants[name]!r}"
                raise ValueError(f"{opened.name}: filters has {name!r}, but {reason}")
        try:
            tested = self._pa.schema(map(opened.schema.field, self._tested))
            tested.empty_table().filter(bound := expression(filters))
        except (self._pa.ArrowException, KeyError, OverflowError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(
                f"{opened.name}: filters on {self._tested} do not fit: {reason}"
            ) from None
        return bound

    def groups(self) -> Sequence[int]:
        """The row groups whose statistics allow a match."""
        metadata = self._opened.metadata
        if self._filter is None or self._opened.int96.intersection(self._tested):
            return range(metadata.num_row_groups)
        # A copy of the footer, so that pyarrow's own threads never call into our file.
        metadata.write_metadata_file(footer := self._pa.BufferOutputStream())
        format = require("pyarrow.dataset", "parquet").ParquetFileFormat()
        kept = format.make_fragment(footer.getvalue()).subset(self._filter)
        return [group.id for group in kept.row_groups]

    def _stored_columns(self, group: int) -> Iterator[Any]:
        return map(self._opened.metadata.row_group(group).column, self._leaves)

    def expect(self, groups: Sequence[int]) -> None:
        if is_url(self._opened.file.path):
            self._opened.file.expect([list(map(span_of, self._stored_columns(g))) for g in groups])

    def row_bytes(self, group: int, limit: int) -> int:
        """An estimate of one decoded row's size."""
        sizes = [
            (each.total_uncompressed_size, each.total_compressed_size)
            for each in self._stored_columns(group)
        ]
        nbytes, packed = sum(pair[0] for pair in sizes), sum(pair[1] for pair in sizes)
        row_bytes: int = 1 + nbytes // max(self._opened.metadata.row_group(group).num_rows, 1)
        if row_bytes <= limit and nbytes > _HIGH_COMPRESSION * packed:
            # One large value in a dictionary can stand for any number of rows.
            columns = None if self._columns is None else self._columns + self._only_tested
            for probe in islice(self._opened.batches(1, group, columns), 4):
                row_bytes = max(row_bytes, probe.nbytes)
        return row_bytes

    def batches(
        self, group: int, row_bytes: int, first: int = 0, stop: int | None = None
    ) -> Iterator[tuple[Batch, int]]:
        """What matches among the rows `first` to `stop`, each with the number of the row after it."""
        opened, at = self._opened, 0
        most_bytes = max(_BATCH_BYTES, _BATCH_BYTES_PER_COLUMN * len(self._leaves))
        size = min(_BATCH_ROWS, 1 + most_bytes // row_bytes)
        total = opened.metadata.row_group(group).num_rows
        tested = opened.batches(size, group, self._only_tested) if self._only_tested else None
        exact = opened.batches(size, group, self._int96, nanoseconds=True) if self._int96 else None
        for batch in opened.batches(size, group, self._columns):
            parts = [batch, *(None if each is None else next(each) for each in (tested, exact))]
            start, at = at, at + len(batch)
            low, high = max(start, first), at if stop is None else min(at, stop)
            if low < high:
                if high - low < len(batch):
                    parts = [p if p is None else p.slice(low - start, high - low) for p in parts]
                yield self._filtered(high - low, *parts), high
            if stop is not None and stop <= at < total:
                return
        if at != total:
            raise ValueError(f"it has {at} of {total} rows")

    def _matching(self, count: int, batch: Any, tested: Any) -> Any:
        import numpy as np

        columns = {n: (tested if n in self._only_tested else batch)[n] for n in self._tested}
        table = self._pa.table({**columns, _ROW_NUMBER: np.arange(count)})
        return np.sort(table.filter(self._filter)[_ROW_NUMBER].to_numpy())

    def _filtered(self, count: int, batch: Any, tested: Any, exact: Any) -> Batch:
        whole = Batch(count, batch, exact)
        if self._filter is not None and len(kept := self._matching(count, batch, tested)) < count:
            return whole.take(kept)
        return whole


def span_of(column: Any) -> tuple[int, int]:
    start = min(column.dictionary_page_offset or column.data_page_offset, column.data_page_offset)
    return start, start + column.total_compressed_size
