"""Asking a store which files a glob or a folder means."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Container, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import methodcaller
from stat import S_ISREG
from typing import Any, NamedTuple

from asyncdata._storage.concurrently import concurrently
from asyncdata._storage.faults import Fault, Recovery
from asyncdata._storage.paths import (
    HIDDEN_IN_FOLDERS,
    alternatives,
    fits_glob,
    is_glob,
    needs_listing,
)
from asyncdata._storage.remote_object import RemoteObject
from asyncdata._storage.requests import Remote, Requests
from asyncdata._storage.urls import can_be_listed, is_hub, is_url

_PAGE_TIMEOUT = 600.0  # obstore follows a listing's pages for as long as the server gives any.


class Entry(NamedTuple):
    """Only a listing tells the size and the ETag."""

    path: str
    size: int = 0
    e_tag: str = ""


async def remote_matches(
    patterns: Sequence[str], remote: Remote, hidden: str = ".", folders: Container[str] = ()
) -> list[Entry]:
    """Wildcards pass over names that start with a character of `hidden`.

    A URL with no glob and no final slash is taken for a file, unless it is among `folders`.
    """
    found = []
    for pattern in patterns:
        for each in await _alternatives(pattern, remote):
            if each in folders:
                found += await files_in(each, remote)
            elif needs_listing([each]) and len(alternatives(each)) == 1:
                found += await _Listing(Requests(each, remote)).matches(hidden)
            elif each != pattern and (inside := await files_if_folder(each, remote)):
                found += inside
            else:
                found.append(Entry(each))
    return found


async def files_in(folder: str, remote: Remote) -> list[Entry]:
    return await _Listing(Requests(f"{folder}/", remote)).matches(HIDDEN_IN_FOLDERS)


async def files_if_folder(url: str, remote: Remote) -> list[Entry]:
    """Empty if the URL is no folder, or if the credentials do not allow listing it."""
    with suppress(FileNotFoundError, PermissionError):
        if can_be_listed(url):
            return await files_in(url, remote)
    return []


async def entries_of(patterns: Sequence[str], remote: Remote, hidden: str = ".") -> list[Entry]:
    """As `remote_matches`, but it also asks the store whether a lone URL is a folder."""
    if needs_listing(patterns):
        return await remote_matches(patterns, remote, hidden)
    inside = await files_if_folder(patterns[0], remote) if len(patterns) == 1 else []
    return inside or list(map(Entry, patterns))


async def sized_matches(patterns: Sequence[str], remote: Remote, hidden: str) -> list[Entry]:
    """As `remote_matches`, but every entry is a file and has its size, at a request each if need be."""

    async def sized(entry: Entry) -> list[Entry]:
        file = RemoteObject(Requests(entry.path, remote))
        try:
            size = await file.head()
        except FileNotFoundError:
            if not (inside := await files_if_folder(entry.path, remote)):
                raise
            return inside
        inside = [] if size else await files_if_folder(entry.path, remote)
        return inside or [Entry(entry.path, size, file.e_tag or "")]

    found = await remote_matches(patterns, remote, hidden)
    local = [each.path for each in found if not is_url(each.path)]
    sizes = await remote.off_loop(lambda: dict(zip(local, map(_local_size, local), strict=True)))
    unsized = [each for each in found if is_url(each.path) and not (each.size or each.e_tag)]
    asked = dict(zip(unsized, await concurrently(sized, unsized), strict=True))
    found = [each._replace(size=sizes.get(each.path, each.size)) for each in found]
    return [file for each in found for file in asked.get(each, [each])]


def _local_size(path: str) -> int:
    if not S_ISREG((status := os.stat(path)).st_mode):
        raise ValueError(f"{path!r} is no regular file, so it has no size to go by")
    return status.st_size


async def folders_in(requests: Requests) -> list[str]:
    """The names of a folder's subfolders."""
    listing = _Listing(requests)
    await requests.pin()
    with suppress(FileNotFoundError):
        await listing.add(requests.key.strip("/"), recursive=False)
    return sorted(folder.rpartition("/")[2] for folder in listing.folders)


async def entries_under(requests: Requests) -> tuple[str, list[Entry]]:
    """The folder's URL with a final slash, and all files in it, hidden or not. It takes no glob."""
    await requests.pin()
    folder = requests.key.strip("/")
    url = f"{requests.base}/{folder}".rstrip("/") + "/"
    return url, [each for each in await _Listing(requests).all(folder) if each.path.startswith(url)]


async def _alternatives(pattern: str, remote: Remote) -> list[str]:
    """Expands `{a,b}`, unless an object has exactly that name."""
    if not can_be_listed(pattern) or len(several := alternatives(pattern)) == 1:
        return [pattern]
    with suppress(FileNotFoundError, PermissionError):
        await RemoteObject(Requests(pattern, remote)).head()
        return [pattern]
    return several


class _Listing:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._files: dict[str, tuple[int, str]] = {}  # Sizes and ETags, by key.
        self.folders: list[str] = []

    async def matches(self, hidden: str) -> list[Entry]:
        requests = self._requests
        await requests.pin()
        key = requests.key
        pattern = key.rstrip("/").split("/") if key.strip("/") else []
        fixed = list(takewhile(lambda part: not is_glob(part), pattern))
        wants_files = bool(pattern) and not key.endswith("/")
        shallow = wants_files and len(pattern) == len(fixed) + 1 and pattern[-1] != "**"
        await self.add("/".join(fixed), recursive=not shallow)
        keys = self._matching(pattern, hidden) if wants_files else []
        if not (keys := await self._without_markers([key] if key in self._files else keys)):
            for folder in list(self.folders) if shallow else ():
                if fits_glob(folder.split("/"), pattern, HIDDEN_IN_FOLDERS):
                    await self.add(folder, recursive=True)
            keys = await self._without_markers(self._in_folders(pattern))
        if not keys:
            raise FileNotFoundError(f"no file matches {requests.name!r}")
        return [Entry(f"{requests.base}/{each}", *self._files[each]) for each in sorted(keys)]

    async def all(self, folder: str) -> list[Entry]:
        await self.add(folder, recursive=True)
        keys = await self._without_markers(list(self._files))
        return [Entry(f"{self._requests.base}/{each}", *self._files[each]) for each in keys]

    def _matching(self, pattern: list[str], hidden: str) -> list[str]:
        return [key for key in self._files if fits_glob(key.split("/"), pattern, hidden)]

    def _in_folders(self, pattern: list[str]) -> list[str]:
        keys = self._matching([*pattern, "**"], HIDDEN_IN_FOLDERS)
        card = "README.md" if is_hub(self._requests.base) else None
        return [key for key in keys if key != card and not key.endswith("_$folder$")]

    async def add(self, folder: str, recursive: bool) -> None:
        if is_hub(self._requests.base):
            await self._list_hub(folder, recursive)
            return

        async def pages(client: Any, _: str) -> None:
            try:
                async with asyncio.timeout(_PAGE_TIMEOUT) as deadline:
                    await self._list_store(client, folder or None, recursive, deadline)
            except TimeoutError:
                raise _endless() from None

        await self._requests.send(pages)

    async def _list_store(
        self, client: Any, folder: str | None, recursive: bool, deadline: asyncio.Timeout
    ) -> None:
        if not recursive:
            listed = await client.list_with_delimiter_async(folder)
            self.folders += listed["common_prefixes"]
            self._files |= _versions(listed["objects"])
            return
        found: dict[str, tuple[int, str]] = {}
        async for page in client.list(folder, chunk_size=1000):
            versions = _versions(page)
            if len(page) > 1 and versions.keys() <= found.keys():  # `a/` is listed as `a` too.
                raise _endless()
            found |= versions
            deadline.reschedule(asyncio.get_running_loop().time() + _PAGE_TIMEOUT)
        self._files |= found

    async def _list_hub(self, folder: str, recursive: bool) -> None:
        ask, seen = self._requests.ask_hub, set[str]()
        url: str | None = await ask(lambda repository: repository.first_page(folder, recursive))
        while url is not None:
            seen.add(url)
            entries, url = await ask(methodcaller("page", url))
            known = len(self._files) + len(self.folders)
            self._files |= {path: (size, tag) for path, size, tag in entries if size is not None}
            self.folders += [path for path, size, _ in entries if size is None]
            if url in seen or (url and known == len(self._files) + len(self.folders)):
                raise ConnectionError(f"{self._requests.name}: {_endless().reason}")

    async def _without_markers(self, keys: list[str]) -> list[str]:
        """obstore lists a folder's marker, `a/`, as an empty file `a`, which then is not there."""
        base, remote = self._requests.base, self._requests.remote
        if is_hub(base) or not (empty := {key for key in keys if not self._files[key][0]}):
            return keys
        markers = {key[:at] for key in self._files for at, c in enumerate(key) if c == "/"} & empty

        async def check(key: str) -> None:
            try:
                await RemoteObject(Requests(f"{base}/{key}", remote)).head()
            except FileNotFoundError:
                markers.add(key)
            except OSError:  # Reading it will tell.
                pass

        await concurrently(check, sorted(empty - markers))
        return [key for key in keys if key not in markers]


def _endless() -> Fault:
    return Fault("the listing's pages do not come to an end", recovery=Recovery.NEVER)


def _versions(page: Any) -> dict[str, tuple[int, str]]:
    return {each["path"]: (each["size"], each["e_tag"] or "") for each in page}
