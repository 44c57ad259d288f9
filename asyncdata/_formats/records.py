"""The stage behind every reader: it decodes files on a thread, a chunk of records at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from time import thread_time
from typing import Any, ClassVar, NamedTuple, TypeAlias

from asyncdata._dataset.dataset import Dataset
from asyncdata._runtime import checks
from asyncdata._runtime.context import Context
from asyncdata._runtime.crew import Pending
from asyncdata._runtime.errors import DataLossError, StateError
from asyncdata._runtime.node import Node, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage
from asyncdata._runtime.threads import Outcome, WorkerThread
from asyncdata._storage.access import Access, File
from asyncdata._storage.compression import Compression, checked
from asyncdata._storage.paths import Paths, describe, local_matches, needs_listing, remote_matches
from asyncdata._storage.stores import Storage

StorageOptions: TypeAlias = Mapping[str, Any] | None

MAX_RECORD_BYTES = 1 << 30


class Chunk(NamedTuple):
    """Some records, then perhaps an error in place of one; and where the next begins."""

    records: list[Any]
    cursor: Any
    error: Exception | None = None


Chunks: TypeAlias = Generator[Chunk, None, None]


@dataclass(frozen=True, kw_only=True)
class Format:
    reader: ClassVar[str]
    compression: Compression = None
    limit: int = MAX_RECORD_BYTES

    def __post_init__(self) -> None:
        checked(self.compression)
        checks.integer("max_record_bytes", self.limit, 1)

    @property
    def arguments(self) -> tuple[object, ...]:
        """Plain values for what decides the records."""
        return ()

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.arguments,)

    def decode(self, file: File, cursor: Any) -> Chunks:
        """Blocks. Starts at a cursor that it gave before, or at None. Raising ends the file."""
        raise NotImplementedError

    def too_large(self, file: File, what: str) -> DataLossError:
        return DataLossError(
            f"{file.name}: {what} is over the limit, max_record_bytes={self.limit}"
        )


def read_as(format: Format, paths: Paths, storage_options: StorageOptions) -> Dataset[Any]:
    return Dataset(
        ReadRecords(local_matches(paths, must_exist=False), format, Storage(storage_options))
    )


@plan_node
class ReadRecords(Node):
    kind = "read"
    files: tuple[str, ...]
    format: Format
    storage: Storage

    @property
    def label(self) -> str:
        return self.format.reader

    @property
    def identity(self) -> str:
        return self.format.reader

    @property
    def signature(self) -> str:
        return (
            f"{self.label}({', '.join([describe(self.files), *map(repr, self.format.arguments)])})"
        )

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.files, self.format, self.storage)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return RecordsStage(self, ctx, place)


class ListsFiles(Stage[Any]):
    """A stage that asks a store for its files, and notices if a restore finds others."""

    listing: str | None = None

    async def _list(self, patterns: tuple[str, ...], access: Access, sort: bool) -> tuple[str, ...]:
        try:
            found = await remote_matches(patterns, access.requests)
            files = tuple(sorted(set(found))) if sort else found
            if self.listing not in (None, now := describe(files)):
                raise StateError(
                    f"the state was saved with other files: {self.listing}, and now {now}"
                )
        except Exception:
            self.ended = True
            raise
        self.listing = now
        return files


class RecordsStage(ListsFiles):
    """Its state is a file, a cursor in it and a count from there, so it saves no records."""

    kept = ("file", "cursor", "passed", "version", "listing")

    def __init__(self, node: ReadRecords, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self.file = 0
        self.cursor: Any = None
        self.passed = 0
        self.version: tuple[int, str, object] | None = None  # To notice if a restore finds another.
        self._node = node
        self._files = None if needs_listing(node.files) else node.files
        self._access = Access(self, node.storage)
        self._chunk: Chunk | None = None
        self._chunks: Chunks | None = None
        self._coming: asyncio.Future[Outcome] | None = None
        self._thread: WorkerThread | None = None
        place.executor = "thread"

    async def _read(self, n: int) -> list[Any]:
        if self._files is None:
            self._files = await self._list(self._node.files, self._access, sort=False)
        while self.file < len(self._files):
            chunk = self._chunk
            if chunk is None:
                await self._next_chunk(self._files[self.file])
            elif records := chunk.records[self.passed : self.passed + n]:
                self.passed += len(records)
                return records
            elif chunk.error is not None and self.passed == len(chunk.records):
                self.passed += 1
                raise self.fail(chunk.error)
            else:
                self.passed -= len(chunk.records) + (chunk.error is not None)
                self.cursor, self._chunk = chunk.cursor, None
        return []

    def _decode(self, path: str, cursor: Any) -> Chunks:
        with closing(self._access.open(path)) as file:
            if (saved := self.version) is not None:
                size, scope, mark = file.version()
                if size != saved[0] or (scope == saved[1] and mark != saved[2]):
                    raise StateError(f"{file.name} has changed since the state was saved")
            for chunk in self._node.format.decode(file, cursor):
                self.version = self.version or file.version()
                yield chunk

    def _fetch(self, path: str) -> asyncio.Future[Outcome]:
        if self._thread is None:
            self._thread = WorkerThread.borrow(self.host, self.place)
        if self._chunks is None:
            self._chunks = self._decode(path, self.cursor)
        return self._thread.submit(partial(self._advance, self._chunks))

    def _advance(self, chunks: Chunks) -> Chunk | None:
        start = thread_time()
        try:
            return next(chunks, None)
        finally:
            self.meter.cpu += thread_time() - start

    async def _next_chunk(self, path: str) -> None:
        outcome = await (self._coming or self._fetch(path))
        self._chunk = outcome.value
        if self._chunk is not None:
            self._coming = self._fetch(path)  # Decoded while this one is used.
            return
        self.file, self.cursor, self.passed = self.file + 1, None, 0
        self._coming = self._chunks = self.version = None
        if outcome.error is not None:
            raise self.fail(outcome.error, truncates=True)

    def _close(self, pending: Pending) -> None:
        self._access.close(pending)
        if self._thread is not None:
            if self._chunks is not None:
                self._thread.clean_up(self._chunks.close)
            self._thread.give_back(pending)
