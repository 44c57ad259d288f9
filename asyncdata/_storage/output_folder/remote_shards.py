"""Replacing several objects in a store, so that no reader takes a part of them for the whole.

The first object is a placeholder that cannot be read, for as long as the others change.
"""

from __future__ import annotations

import secrets
from contextlib import suppress
from typing import BinaryIO

import anyio

from asyncdata._storage.concurrently import concurrently
from asyncdata._storage.output_folder.remote import RemoteFolder
from asyncdata._storage.requests import OffLoop
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import split_url

_UPLOADS_AT_ONCE = 4
_CLEANUP_SECONDS = 5.0


class RemoteShards:
    def __init__(self, url: str, paths: list[str], storage: Storage, off_loop: OffLoop) -> None:
        folder, _, name = url.rpartition("/")
        if not name or not split_url(url)[1]:
            raise ValueError(f"path must end with a file's name, which {url!r} does not")
        self._folder = RemoteFolder(folder, storage, off_loop)
        self._off_loop = off_loop
        self._names = [path.rpartition("/")[2] for path in paths]
        self._hidden = f".{name}.part"
        token = secrets.token_hex(4)
        self._drafts = [f"{self._hidden}/{token}-{at}" for at in range(len(paths))]
        self._files: list[BinaryIO] = []
        self._uploading = False

    async def open(self) -> list[BinaryIO]:
        with suppress(PermissionError):  # A single file can be written without the right to list.
            left = await self._folder.names(self._hidden)
            await concurrently(self._folder.remove, [f"{self._hidden}/{name}" for name in left])
        await self._off_loop(lambda: self._files.extend(map(self._folder.draft, self._drafts)))
        return self._files

    async def publish(self, placeholder: bytes) -> None:
        folder, (first, *others) = self._folder, self._names
        if not others:
            await folder.store(first, self._files[0])
            return
        self._uploading = True
        uploads = list(zip(self._drafts, self._files, strict=True))
        await concurrently(lambda each: folder.store(*each), uploads, _UPLOADS_AT_ONCE)
        present = await folder.names(self._hidden)
        if any(draft.rpartition("/")[2] not in present for draft in self._drafts):
            raise FileNotFoundError(
                f"{folder.path(self._hidden)}: another write to the same path has removed the drafts"
            )
        await folder.replace(first, placeholder)
        await concurrently(folder.remove, others)
        moves = list(zip(self._drafts[1:], others, strict=True))
        await concurrently(lambda each: folder.move(*each), moves)
        await folder.move(self._drafts[0], first)
        self._uploading = False

    async def close(self) -> None:
        for file in self._files:
            with suppress(OSError):
                file.close()
        if self._uploading:  # The next write removes what this cannot.
            with suppress(OSError), anyio.move_on_after(_CLEANUP_SECONDS):
                await concurrently(self._folder.remove, self._drafts)
