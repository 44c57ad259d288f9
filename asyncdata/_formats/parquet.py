"""Reading Parquet files, through pyarrow."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

from asyncdata._base.errors import DataLossError, UnclearFileError
from asyncdata._base.extras import check_installed, require
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.records import (
    MAX_RECORD_BYTES,
    Chunk,
    Chunks,
    Format,
    StorageOptions,
    read_as,
)
from asyncdata._storage.access import File
from asyncdata._storage.paths import Paths

_BATCH_BYTES = 1 << 20
_BATCH_ROWS = 1024
_SUSPICIOUS = 20  # A ratio of compression.
_FETCHED_WHOLE = 1 << 24  # A larger row group is streamed.
_STREAM_BUFFER = 1 << 20


class _Seekable(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self.failed: Exception | None = None  # Storage's error, which is no fault of the format.
        self._file = file
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size())[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        size = max(0, min(size, self._file.size() - self._at))
        try:
            data = self._file.read_exactly(self._at, size)
        except Exception as error:
            self.failed = error
            raise
        self._at += len(data)
        return data


@dataclass(frozen=True, kw_only=True)
class Parquet(Format):
    reader = "read_parquet"
    columns: tuple[str, ...] | None

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.columns or ()

    def decode(self, file: File, cursor: tuple[int, int] | None) -> Chunks:
        parquet = require("pyarrow.parquet", "parquet")
        source, size = _Seekable(file), file.size()
        try:
            table = parquet.ParquetFile(
                source,
                buffer_size=_STREAM_BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            names, leaves = table.schema_arrow.names, self._leaves(table)
        except Exception as error:
            raise source.failed or DataLossError(
                f"{file.name}: the footer before offset {size} is corrupt or cut off ({error})"
            ) from None
        for name in self.columns or ():
            if name not in names and not any(
                _within(table.schema.column(at).path, name) for at in leaves
            ):
                raise ValueError(f"{file.name}: columns has {name!r}, but the file has {names}")
        for name in self.columns or names:
            if names.count(name) > 1:
                raise UnclearFileError(
                    f"{file.name} has the column {name!r} twice: leave it out of columns="
                )
        first, done = cursor or (0, 0)
        for group in range(first, table.num_row_groups):
            try:
                upcoming = range(group, min(group + 2, table.num_row_groups))
                file.expect([span for each in upcoming for span in _spans(table, each, leaves)])
                yield from self._rows(file, table, group, leaves, done if group == first else 0)
            except _UnconvertibleError:
                raise
            except Exception as error:
                if source.failed is not None:
                    raise source.failed from None
                fault = DataLossError(f"{file.name}: row group {group} is corrupt ({error})")
                yield Chunk(
                    [], (group + 1, 0), error if isinstance(error, DataLossError) else fault
                )

    def _leaves(self, table: Any) -> list[int]:
        paths = [table.schema.column(at).path for at in range(table.metadata.num_columns)]
        wanted = self.columns
        return [
            at
            for at, path in enumerate(paths)
            if not wanted or any(_within(path, n) for n in wanted)
        ]

    def _rows(self, file: File, table: Any, group: int, leaves: list[int], done: int) -> Chunks:
        details = table.metadata.row_group(group)
        nbytes = sum(details.column(at).total_uncompressed_size for at in leaves)
        columns, at = self.columns and list(self.columns), 0
        row_bytes = 1 + nbytes // max(details.num_rows, 1)
        packed = sum(details.column(at).total_compressed_size for at in leaves)
        if row_bytes <= self.limit and nbytes > _SUSPICIOUS * packed:
            # One large value in a dictionary can stand for any number of rows.
            for probe in islice(table.iter_batches(1, [group], columns, use_threads=False), 4):
                row_bytes = max(row_bytes, probe.nbytes)
        if row_bytes > self.limit:
            raise self.too_large(file, f"a row of row group {group}")
        rows = min(_BATCH_ROWS, 1 + _BATCH_BYTES // row_bytes)
        for batch in table.iter_batches(rows, [group], columns, use_threads=False):
            start, at = at, at + len(batch)
            if at > done:
                batch.validate(full=True)  # Converting damaged offsets could crash.
                cursor = (group, at) if at < details.num_rows else (group + 1, 0)
                yield Chunk(_as_dicts(file, batch.slice(max(0, done - start))), cursor)
        if at != details.num_rows:
            raise ValueError(f"it has {at} of {details.num_rows} rows")


class _UnconvertibleError(ValueError):
    pass


def _as_dicts(file: File, batch: Any) -> list[dict[str, Any]]:
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            columns.append(column.to_pylist())
        except (ValueError, OverflowError) as error:
            if not str(column.type).startswith(("timestamp", "duration", "date")):
                raise _UnconvertibleError(
                    f"{file.name}: column {name!r} has no Python form ({error}). "
                    "Leave it out of columns="
                ) from None
            columns.append(list(column.to_numpy(zero_copy_only=False)))  # Nanoseconds, say.
    return list(map(dict, map(zip, repeat(batch.schema.names), zip(*columns, strict=True))))


def _within(path: str, name: str) -> bool:
    return path == name or path.startswith(f"{name}.")


def _spans(table: Any, group: int, leaves: list[int]) -> list[tuple[int, int]]:
    """The byte ranges of a small row group's columns, neighbours joined."""
    details = table.metadata.row_group(group)
    spans: list[tuple[int, int]] = []
    for column in map(details.column, leaves):
        start = column.dictionary_page_offset or column.data_page_offset
        stop = start + column.total_compressed_size
        if spans and 0 <= start - spans[-1][1] <= 256:
            start = spans.pop()[0]
        spans.append((start, stop))
    return spans if sum(stop - start for start, stop in spans) <= _FETCHED_WHOLE else []


def read_parquet(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[dict[str, Any]]:
    """A dict of Python values for each row of Parquet files, in order. It needs the extra `parquet`.

    Only the `columns` named are fetched, and at most two row groups are held. A corrupt row group
    is a `DataLossError`, and reading goes on with the next.
    """
    check_installed("pyarrow", "parquet")
    if columns is not None:
        if isinstance(columns, str) or not all(isinstance(name, str) for name in columns):
            raise TypeError("columns must be a list of names")
        if not columns:
            raise ValueError("columns must not be empty")
    format = Parquet(columns=None if columns is None else tuple(columns), limit=max_record_bytes)
    return read_as(format, paths, storage_options)
