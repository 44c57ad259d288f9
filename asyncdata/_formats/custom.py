"""`read_records`: a file format that the user decodes."""

from __future__ import annotations

import asyncio
import errno
import io
import os
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, BinaryIO, TypeVar

from asyncdata._base import checks
from asyncdata._base.errors import add_note
from asyncdata._base.text import printable
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._dataset.dataset import Dataset
from asyncdata._elements.sizes import size_of
from asyncdata._formats.format import Chunk, Chunks, Format, StorageOptions
from asyncdata._formats.records import fewer_records, read_as
from asyncdata._plan.call_spec import name_of
from asyncdata._stages.reuse import ReuseWatch, reuse_warning
from asyncdata._storage.access import File
from asyncdata._storage.compression import BLOCK, Compression, codec_of, reader, skipping
from asyncdata._storage.paths import Paths

T = TypeVar("T")

_END = object()
_CHUNK_SECONDS = 0.005  # The first record that comes after this long ends its chunk.


class _RawFile(io.RawIOBase):
    """The file's contents after decompression. Seeking in a compressed file reads it again."""

    def __init__(self, file: File, compression: Compression) -> None:
        self.name = file.name
        self._file, self._compression = file, compression
        self._read, self._at = reader(file, compression), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._size()
        elif whence == os.SEEK_CUR:
            offset += self._at
        if offset < 0:
            raise OSError(errno.EINVAL, "cannot seek before the start", self.name)
        if offset > self._at and codec_of(self._file.path, self._compression):
            skipping(self._read, offset - self._at)
        elif offset != self._at:
            self._read = reader(self._file, self._compression, offset)
        self._at = offset
        return offset

    def _size(self) -> int:
        if codec_of(self._file.path, self._compression) is None:
            return self._file.size()
        return sum(map(len, iter(partial(reader(self._file, self._compression), BLOCK), b"")))


@dataclass(frozen=True, kw_only=True)
class Custom(Format):
    """A cursor is a count of records, so a restore decodes the open file again up to there."""

    reader = "read_records"
    may_pause = True
    function: Callable[[BinaryIO], Any]

    @property
    def arguments(self) -> tuple[object, ...]:
        return (name_of(self.function),)

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.function, self.compression)

    def decode(self, file: File, cursor: int | None) -> Chunks:
        records = file.access.next_records = []
        count, size, due = 0, 0, 0.0
        reuse = ReuseWatch()
        try:
            with closing(self._records(file)) as decoded:
                for count, record in enumerate(decoded, 1):
                    if reuse.left > 0:
                        reuse.see(record)
                        if reuse.found:
                            file.access.warn("reuse", reuse_warning("read_records' decode"))
                    if count > (cursor or 0):
                        records.append(record)
                        size += size_of(record)
                    if records and (size > BLOCK or perf_counter() > due):
                        yield Chunk(records, count)
                        records = file.access.next_records = []
                        size, due = 0, perf_counter() + _CHUNK_SECONDS
        except Exception as error:
            add_note(error, f"while decoding {printable(file.name)}, after {count} records")
            yield Chunk(records, max(count, cursor or 0))
            raise
        if count < (cursor or 0):
            raise fewer_records(file.name)
        yield Chunk(records, count)

    def _records(self, file: File) -> Generator[Any, None, None]:
        with io.BufferedReader(_RawFile(file, self.compression), BLOCK) as stream:
            result = self.function(stream)
            yield from _awaited(result) if _is_async(result) else _checked(result)


def _is_async(result: Any) -> bool:
    return is_awaitable(result) or hasattr(result, "__aiter__")


def _checked(result: Any) -> Iterable[Any]:
    """Iterating a string or a dict that was meant as one record would silently give its parts."""
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise TypeError(f"decode must yield records, not return {type(result).__name__}")
    return result


def _awaited(result: Any) -> Iterator[Any]:
    """Reading the file blocks, so an async decoder gets an event loop of its own on this thread."""

    async def value_of(awaitable: Any) -> Any:
        return await awaitable

    with asyncio.Runner() as runner:
        if is_awaitable(result):
            result = runner.run(value_of(result))
        if not hasattr(result, "__aiter__"):
            yield from _checked(result)
            return
        records = aiter(result)
        try:
            while (record := runner.run(value_of(anext(records, _END)))) is not _END:
                yield record
        finally:
            if hasattr(records, "aclose"):
                runner.run(value_of(records.aclose()))


def read_records(
    paths: Paths,
    decode: Callable[[BinaryIO], Iterable[T] | AsyncIterable[T] | Awaitable[Iterable[T]]],
    *,
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
) -> Dataset[T]:
    """The records that `decode(file)` yields for each file, in order.

    `decode` runs on a thread, and gets a binary file object that can seek, with any compression
    undone. It must yield the same records each time, since a restore decodes the open file again.
    It holds two runs of about 256 kB. An error comes after the records before it, and ends that file.

    >>> _ = Path("a.bin").write_bytes(b"aabbcc")
    >>> list(ad.read_records("a.bin", lambda file: iter(lambda: file.read(2), b"")))
    [b'aa', b'bb', b'cc']
    """
    format = Custom(function=checks.function("decode", decode), compression=compression)
    return read_as(format, paths, storage_options)
