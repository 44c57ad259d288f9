"""Writing Parquet files that all have one schema."""

from __future__ import annotations

import io
import pickle
import tempfile
from contextlib import suppress
from typing import Any, BinaryIO

from asyncdata._base import checks
from asyncdata._base.errors import StateError
from asyncdata._base.extras import require
from asyncdata._jobs.parts.base import Part, PartFormat

_CODECS = ("zstd", "snappy", "gzip", "brotli", "lz4", None)
_CHUNK_BYTES = 2 << 20  # Of pickled rows, which are converted to Arrow together.
_ROW_GROUP_BYTES = 32 << 20  # In Arrow's memory.


class ParquetFormat(PartFormat):
    extension = "parquet"

    def __init__(self, schema: Any = None, compression: str | None = "zstd") -> None:
        self._compression = checks.one_of("compression", compression, _CODECS)
        self._arrow = require("pyarrow", "parquet")
        self.is_given = schema is not None
        self.arrow_schema = schema
        if schema is not None:
            self._check(schema)

    def _check(self, schema: Any) -> None:
        from asyncdata._jobs.parts.arrow_rows import RowChecker

        if not isinstance(schema, self._arrow.Schema):
            raise TypeError(f"schema must be a pyarrow.Schema, not {type(schema).__name__}")
        if not schema.names:
            raise ValueError("schema must have a column")
        try:
            RowChecker(schema, rounds=True)
            self.stored_size(self._arrow.Table.from_pylist([], schema))
        except (ValueError, self._arrow.ArrowException) as error:
            raise ValueError(f"schema cannot be written as Parquet: {error}") from None

    @property
    def schema(self) -> bytes | None:
        known = self.arrow_schema
        return None if known is None else bytes(known.serialize().to_pybytes())

    def resume(self, schema: bytes | None) -> None:
        if schema is None:
            return
        earlier = self._arrow.ipc.read_schema(self._arrow.py_buffer(schema))
        if self.is_given and not earlier.equals(self.arrow_schema):
            raise StateError(
                "schema differs from that of the parts already written. Write to another folder, "
                f"or keep to theirs:\n{earlier.to_string(show_schema_metadata=False)}"
            )
        self.arrow_schema = earlier

    def open(self, file: BinaryIO) -> Part:
        return _ParquetPart(file, self)

    def writer(self, sink: io.BytesIO, schema: Any) -> Any:
        return require("pyarrow.parquet", "parquet").ParquetWriter(
            sink, schema, compression=self._compression or "none", write_page_checksum=True
        )

    def stored_size(self, table: Any) -> int:
        with self.writer(sink := io.BytesIO(), table.schema) as writer:
            writer.write_table(table)
            return sink.tell()


class _RowGroups:
    """pyarrow writes to memory, so that the file's errors stay ours and it never sees one closed."""

    def __init__(self, file: BinaryIO, format: ParquetFormat, schema: Any) -> None:
        self.written = 0
        self._file = file
        self._sink = io.BytesIO()
        self._writer = format.writer(self._sink, schema)
        self._tables: list[Any] = []
        self._held = 0

    def add(self, table: Any) -> bool:
        """Returns whether all that was added is in the file."""
        self._tables.append(table)
        self._held += table.nbytes
        if self._held >= _ROW_GROUP_BYTES:
            self._write()
        return not self._tables

    def _write(self, last: bool = False) -> None:
        if tables := self._tables:
            self._tables, self._held = [], 0
            self._writer.write_table(require("pyarrow", "parquet").concat_tables(tables))
        if last:
            self._writer.close()
        self._file.write(self._sink.getvalue())
        self.written += self._sink.tell()
        self._sink.seek(0)
        self._sink.truncate()

    def finish(self) -> None:
        self._write(last=True)
        self._file.flush()

    def discard(self) -> None:
        self._tables = []
        self._writer.close()


class _ParquetPart(Part):
    """Rows are held pickled, which copies them and tells their size.

    While the schema is unknown, each full chunk of rows waits in a temporary file.
    """

    def __init__(self, file: BinaryIO, format: ParquetFormat) -> None:
        from asyncdata._jobs.parts.arrow_inference import Inference
        from asyncdata._jobs.parts.arrow_rows import RowChecker

        self._file, self._format = file, format
        self._groups: _RowGroups | None = None
        self._checker: RowChecker | Inference = Inference()
        if (schema := format.arrow_schema) is not None:
            self._checker = RowChecker(schema, rounds=format.is_given)
            self._groups = _RowGroups(file, format, schema)
        self._spool: BinaryIO | None = None
        self._spooled: list[Any] = []  # The schema under which each chunk there began.
        self._chunk: list[bytes] = []
        self._chunk_bytes = 0
        self._chunk_schema: Any = None
        self._waiting = 0  # The stored size of the full chunks that are not in the file.
        self._ratio = 1.0  # Of the stored size to the pickled size.
        self._measured = 0  # The chunk's bytes when that was measured.

    @property
    def nbytes(self) -> int:
        written = self._groups.written if self._groups else 0
        return written + self._waiting + int(self._chunk_bytes * self._ratio)

    def _encode(self, element: Any) -> bytes:
        return pickle.dumps(self._checker.check(element), pickle.HIGHEST_PROTOCOL)

    def _write(self, data: bytes, limit: int) -> None:
        if not self._chunk:
            self._chunk_schema = self._checker.schema
        self._chunk.append(data)
        self._chunk_bytes += len(data)
        if self._chunk_bytes >= _CHUNK_BYTES:
            self._end_chunk()
        elif self.nbytes >= limit and self._chunk_bytes > 1.25 * self._measured:
            self._measure()

    def _table(self, chunk: list[bytes], checked_under: Any) -> Any:
        rows = map(pickle.loads, chunk)
        widened = checked_under is not self._checker.schema
        return self._checker.table(list(map(self._checker.check, rows) if widened else rows))

    def _measure(self) -> Any:
        table = self._table(self._chunk, self._chunk_schema)
        self._measured = self._chunk_bytes
        self._ratio = self._format.stored_size(table) / self._chunk_bytes
        return table

    def _end_chunk(self) -> None:
        table = self._measure()
        self._waiting += int(self._chunk_bytes * self._ratio)
        if self._groups is None:
            self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
            pickle.dump(self._chunk, self._spool, pickle.HIGHEST_PROTOCOL)
            self._spooled.append(self._chunk_schema)
        elif self._groups.add(table):
            self._waiting = 0
        self._chunk, self._chunk_bytes = [], 0

    def finish(self) -> None:
        try:
            groups = self._groups or self._begin_file()
            if self._chunk:
                groups.add(self._table(self._chunk, self._chunk_schema))
            groups.finish()
        finally:
            self.discard()
        if self.rows:
            self._format.arrow_schema = self._checker.schema

    def _begin_file(self) -> _RowGroups:
        from asyncdata._jobs.parts.arrow_inference import untyped_fields

        if self._format.arrow_schema is not None:
            raise RuntimeError("a part was opened before the first part had fixed the schema")
        if self.rows and (unknown := untyped_fields(self._checker.schema)):
            raise ValueError(
                f"the first part has only nulls or empty values in {', '.join(unknown)}, so the "
                "type is unknown: pass schema, a pyarrow.Schema"
            )
        self._groups = _RowGroups(self._file, self._format, self._checker.schema)
        if self._spool is not None:
            self._spool.seek(0)
            for schema in self._spooled:
                self._groups.add(self._table(pickle.load(self._spool), schema))
        return self._groups

    def discard(self) -> None:
        self._chunk, self._chunk_bytes, self._waiting = [], 0, 0
        if self._groups is not None:
            self._groups.discard()
        if self._spool is not None:
            with suppress(OSError):  # Closing writes what a full disk refused.
                self._spool.close()
