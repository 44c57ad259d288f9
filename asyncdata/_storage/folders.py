"""Small files and names, fetched before a pipeline runs. These calls block."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from asyncdata._storage.access import File
from asyncdata._storage.listing import (
    Entry,
    entries_of,
    entries_under,
    folders_in,
    sized_matches,
)
from asyncdata._storage.paths import local_matches
from asyncdata._storage.remote_object import RemoteObject
from asyncdata._storage.requests import Remote, Requests
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_http, is_url, shown

T = TypeVar("T")

_LARGEST_SMALL_FILE = 1 << 28


async def _call_inline(function: Callable[[], Any]) -> Any:
    return function()


def _requests(url: str, storage: Storage) -> Requests:
    return Requests(url, Remote(storage, _call_inline))


def _run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    with ThreadPoolExecutor(1) as thread:  # The caller's own loop may be running.
        return thread.submit(asyncio.run, coroutine).result()


def read_small(path: str, storage: Storage) -> bytes | None:
    try:
        if is_url(path):
            return _run_blocking(
                RemoteObject(_requests(path, storage)).read(0, _LARGEST_SMALL_FILE)
            )
        return Path(path).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def all_files(path: str, storage: Storage, hidden: str = ".") -> list[str]:
    patterns, remote = local_matches(path, storage, True, hidden), Remote(storage, _call_inline)
    return [each.path for each in _run_blocking(entries_of(patterns, remote, hidden))]


def everything_in(url: str, storage: Storage) -> tuple[str, list[Entry]]:
    return _run_blocking(entries_under(_requests(url, storage)))


def sized_files(patterns: Sequence[str], storage: Storage, hidden: str) -> list[Entry]:
    return _run_blocking(sized_matches(patterns, Remote(storage, _call_inline), hidden))


class BlockingFile(File):
    """For a few reads outside any pipeline."""

    def __init__(self, entry: Entry, storage: Storage) -> None:
        self.path, self.name, self._size = entry.path, shown(entry.path), entry.size
        self._storage = storage

    def size(self) -> int:
        return self._size

    def read(self, offset: int, count: int) -> bytes:
        if is_url(self.path):
            remote = RemoteObject(_requests(self.path, self._storage))
            with closing(remote):
                return _run_blocking(remote.read(offset, offset + count))
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), count, offset)


def subfolders(path: str, storage: Storage) -> list[str]:
    if is_http(path):
        return []
    if not is_url(path):
        return sorted(next(os.walk(path), ("", [], []))[1])
    return _run_blocking(folders_in(_requests(path, storage)))
