"""The stage behind every reader: it decodes files on a thread, a chunk of records at a time."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

from asyncdata._runtime.context import Context
from asyncdata._runtime.crew import Pending
from asyncdata._runtime.fingerprint import short_hash
from asyncdata._runtime.node import Node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage
from asyncdata._runtime.threads import Outcome, WorkerThread


class Chunk(NamedTuple):
    """Some records or, in place of one, the error that lost it; and where the next begins."""

    records: list[Any]
    cursor: Any
    error: Exception | None = None


Chunks: TypeAlias = Generator[Chunk, None, None]


class Format(Protocol):
    @property
    def reader(self) -> str: ...

    def decode(self, path: str, cursor: Any) -> Chunks:
        """Blocks. Starts at a cursor that it gave before, or at None. Raising ends the file."""


def describe_files(files: Sequence[str]) -> str:
    """For a fingerprint. It leaves out the folders, so that the data may move."""
    return f"{len(files)} files, {short_hash([os.path.basename(file) for file in files])}"


@dataclass(frozen=True, slots=True, eq=False)
class ReadRecords(Node):
    kind = "read"
    files: tuple[str, ...]
    format: Format

    @property
    def label(self) -> str:
        return self.format.reader

    @property
    def identity(self) -> str:
        return self.format.reader

    @property
    def signature(self) -> str:
        return f"{self.label}({describe_files(self.files)})"

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.files, self.format)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return RecordsStage(self, ctx, place)


class RecordsStage(Stage[Any]):
    """Its state is a file, a cursor in it and a count from there, so it saves no records."""

    kept = ("file", "cursor", "passed")

    def __init__(self, node: ReadRecords, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self.file = 0
        self.cursor: Any = None
        self.passed = 0
        self._node = node
        self._chunk: Chunk | None = None
        self._chunks: Chunks | None = None
        self._coming: asyncio.Future[Outcome] | None = None
        self._thread: WorkerThread | None = None
        place.executor = "thread"

    async def _read(self, n: int) -> list[Any]:
        while self.file < len(self._node.files):
            chunk = self._chunk
            if chunk is None:
                await self._next_chunk()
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

    def _fetch(self) -> asyncio.Future[Outcome]:
        if self._thread is None:
            self._thread = WorkerThread.borrow(self.host, self.place)
        if self._chunks is None:
            self._chunks = self._node.format.decode(self._node.files[self.file], self.cursor)
        return self._thread.submit(partial(next, self._chunks, None))

    async def _next_chunk(self) -> None:
        outcome = await (self._coming or self._fetch())
        self._chunk = outcome.value
        if self._chunk is not None:
            self._coming = self._fetch()  # Decoded while this one is used.
            return
        self.file, self.cursor, self.passed = self.file + 1, None, 0
        self._coming = self._chunks = None
        if outcome.error is not None:
            raise self.fail(outcome.error, truncates=True)

    def _close(self, pending: Pending) -> None:
        if self._thread is not None:
            if self._chunks is not None:
                self._thread.submit(self._chunks.close)
            self._thread.give_back(pending)
