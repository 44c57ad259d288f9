"""Small files and folder names, fetched while a pipeline is being built. These calls block."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from asyncdata._storage.remote_object import RemoteObject
from asyncdata._storage.requests import Requests
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_http, is_url

T = TypeVar("T")

_LARGEST = 1 << 28


def _requests(url: str, storage: Storage) -> Requests:
    async def here(function: Callable[[], Any]) -> Any:
        return function()

    return Requests(url, storage, here)


def _wait(coroutine: Coroutine[Any, Any, T]) -> T:
    with ThreadPoolExecutor(1) as thread:  # The caller's own loop may be running.
        return thread.submit(asyncio.run, coroutine).result()


def read_small(path: str, storage: Storage) -> bytes | None:
    try:
        if is_url(path):
            return _wait(RemoteObject(_requests(path, storage)).read(0, _LARGEST))
        return Path(path).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def subfolders(path: str, storage: Storage) -> list[str]:
    if is_http(path):
        return []
    if not is_url(path):
        return sorted(next(os.walk(path), ("", [], []))[1])
    requests = _requests(path, storage)
    listing = _wait(
        requests.send(lambda client: client.list_with_delimiter_async(requests.key or None))
    )
    return sorted(prefix.rpartition("/")[2] for prefix in listing["common_prefixes"])
