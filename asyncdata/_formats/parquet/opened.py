"""One Parquet file, opened: its footer, and pyarrow's readers on it."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._base.extras import require
from asyncdata._storage.access import File
from asyncdata._storage.urls import name_of

_OTHER_FILE = ". If a folder has other files too, use a glob such as **/*.parquet"
_READ_WHOLE = 1 << 23
_BUFFERS = 1 << 24  # For all the columns together.
_LARGEST_BUFFER, _SMALLEST_BUFFER = 1 << 20, 1 << 12


class _Seekable(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self.failed: Exception | None = None
        self.size = file.size()
        self._file = file
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        size = max(0, min(size, self.size - self._at))
        try:
            data = self._file.read_exactly(self._at, size)
        except Exception as error:
            self.failed = error
            raise
        self._at += len(data)
        return data


class OpenFile:
    """A leaf is a column as Parquet stores it: a struct has one for each of its fields."""

    def __init__(self, file: File, metadata: Any = None) -> None:
        self.file = file
        self.name = file.name
        self._parquet = require("pyarrow.parquet", "parquet")
        self._source = _Seekable(file)
        self._readers: dict[tuple[str, bool], Any] = {}
        try:
            self.metadata = metadata or self._read_footer()
            # INT96 holds any year, and read as nanoseconds it wraps around after 2262.
            reader = self._reader("us", streamed=False)
            self.schema, paths = reader.schema_arrow, reader.reader.column_paths
            stored = self.metadata.schema
            self.int96 = {
                path[0]
                for at, path in enumerate(paths)
                if stored.column(at).physical_type == "INT96"
            }
        except Exception as error:
            raise self.failed or DataLossError(
                f"{file.name}: the footer before offset {self._source.size} is corrupt or cut off "
                f"({error}){'' if '.parquet' in name_of(file.path) else _OTHER_FILE}"
            ) from None
        leaves: defaultdict[str, list[int]] = defaultdict(list)
        self.top: dict[str, str] = {}  # For a name such as "point.x", the column that it is in.
        for at, path in enumerate(paths):
            for depth in range(1, len(path) + 1):
                leaves[name := ".".join(path[:depth])].append(at)
                self.top[name] = path[0]
        self.leaves = dict(leaves)

    def _read_footer(self) -> Any:
        """pyarrow would read 64 kB for it, which is much of a small file for each of many ranks."""
        source = self._source
        source.seek(max(0, source.size - min(1 << 16, max(1 << 10, source.size // 200))))
        tail = source.read(source.size)
        length = 8 + int.from_bytes(tail[-8:-4], "little")
        if tail.endswith(b"PAR1") and len(tail) < length <= source.size:
            source.seek(source.size - length)
            tail = source.read(length - len(tail)) + tail
        return self._parquet.read_metadata(require("pyarrow", "parquet").BufferReader(tail))

    @property
    def failed(self) -> Exception | None:
        """The error from reading the file's bytes, if any. It does not mean that the file is corrupt."""
        return self._source.failed

    def _reader(self, int96_unit: str, streamed: bool) -> Any:
        if (int96_unit, streamed) not in self._readers:
            share = _BUFFERS // max(self.metadata.num_columns, 1)
            self._readers[int96_unit, streamed] = self._parquet.ParquetFile(
                self._source,
                metadata=self.metadata,
                buffer_size=min(_LARGEST_BUFFER, max(_SMALLEST_BUFFER, share)) * streamed,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )
        return self._readers[int96_unit, streamed]

    def batches(
        self, rows: int, group: int, columns: list[str] | None, nanoseconds: bool = False
    ) -> Iterator[Any]:
        # Streaming a column's pages costs a copy, so a small row group is read whole.
        streamed = self.metadata.row_group(group).total_byte_size > _READ_WHOLE
        reader = self._reader("ns" if nanoseconds else "us", streamed)
        for batch in reader.iter_batches(rows, [group], columns, use_threads=False):
            batch.validate(full=True)  # Converting damaged offsets could crash.
            yield batch
