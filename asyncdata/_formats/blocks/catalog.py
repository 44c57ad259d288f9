"""What is known about a reader's files. All its lanes and passes in a run share that."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from asyncdata._base.errors import DataLossError
from asyncdata._formats.blocks.dealing import Deal, files_to_open
from asyncdata._formats.format import Cut, Footer, Format
from asyncdata._storage.access import Access, File, is_storage_error
from asyncdata._storage.checksums import checksum_of_files
from asyncdata._storage.concurrently import concurrently
from asyncdata._storage.faults import file_changed
from asyncdata._storage.listing import Entry
from asyncdata._storage.opening import open_file
from asyncdata._storage.remote_file import RemoteFile
from asyncdata._storage.urls import is_url

T = TypeVar("T")

_FOOTER_BYTES = 1 << 25
_KEPT_DEALS = 4  # More than one, since lanes may be in different passes.
_LOCAL_THREADS, _REMOTE_THREADS = 2, 32


def group_starts(footer: Callable[[], Footer]) -> Sequence[int]:
    """Where a file's row groups start. Empty for a damaged file: the part that reads it will raise."""
    try:
        return footer().starts
    except DataLossError as error:
        if is_storage_error(error):
            raise
        return ()


class FileTable:
    """Each file's size, and where it can be cut. The constructor blocks."""

    def __init__(self, entries: list[Entry], format: Format) -> None:
        self.entries = entries
        self.paths = [each.path for each in entries]
        self.format = format = format.for_files(self.paths)
        self.cuts = list(map(format.cut, self.paths))
        # An empty file counts as a byte, so that one part opens it, and its format can object.
        self.sizes = [0 if format.can_skip(each.path) else each.size or 1 for each in entries]


class Catalog(FileTable):
    def __init__(self, entries: list[Entry], format: Format) -> None:
        super().__init__(entries, format)
        self.checksum = checksum_of_files(self.paths)
        remote = any(map(is_url, self.paths))
        self._threads = asyncio.Semaphore(_REMOTE_THREADS if remote else _LOCAL_THREADS)
        self._dealing = asyncio.Lock()
        self._deals: dict[tuple[object, ...], Deal] = {}
        self._groups: dict[int, Sequence[int]] = {}
        self._footers: dict[int, Footer] = {}
        self._footer_bytes = 0
        self._locks: dict[int, threading.Lock] = {}
        self._first_seen: dict[int, Any] = {}  # Each file's version.

    async def on_thread(self, access: Access, function: Callable[[], T]) -> T:
        async with self._threads:
            value: T = await access.remote.off_loop(partial(access.metered, function))
            return value

    def open(self, access: Access, number: int) -> File:
        """Blocks. A file that is not the one that this run first saw is an error."""
        file = open_file(access, self.paths[number])
        try:
            with self._locks.setdefault(number, threading.Lock()):
                if isinstance(file, RemoteFile) and number in self._first_seen:
                    file.assume_version(self._first_seen[number])
                version = file.remote_version() if isinstance(file, RemoteFile) else file.version()
                first = self._first_seen.setdefault(number, version)
            if first != version or version[0] != self.entries[number].size:
                raise file_changed(f"{file.name} has changed since its size was listed")
        except BaseException:
            file.close()
            raise
        return file

    def footer(self, file: File, number: int) -> Footer | None:
        """Blocks."""
        if self.cuts[number] is not Cut.GROUPS:
            return None
        with self._locks.setdefault(number, threading.Lock()):
            if (footer := self._footers.get(number)) is None:
                footer = self.format.footer(file)
                # Nothing is evicted: each pass reads every file, so any footers save as much.
                if self._footer_bytes < _FOOTER_BYTES:
                    self._footers[number] = footer
                    self._footer_bytes += footer.nbytes
            return footer

    async def deal(self, access: Access, count: int, key: int | None, block_bytes: int) -> Deal:
        async def find_groups(number: int) -> None:
            def footer() -> Any:
                with closing(self.open(access, number)) as file:
                    return self.footer(file, number)

            self._groups[number] = await self.on_thread(access, partial(group_starts, footer))

        async with self._dealing:
            if (count, key, block_bytes) not in self._deals:
                wanted = files_to_open(self.sizes, self.cuts, count)
                await concurrently(find_groups, [at for at in wanted if at not in self._groups])
                groups = {number: self._groups[number] for number in wanted}
                make = partial(Deal, self.sizes, self.cuts, groups, count, key, block_bytes)
                self._deals[count, key, block_bytes] = await self.on_thread(access, make)
                if len(self._deals) > _KEPT_DEALS:
                    del self._deals[next(iter(self._deals))]
            return self._deals[count, key, block_bytes]
