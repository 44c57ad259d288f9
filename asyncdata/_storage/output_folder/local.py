"""An output folder on a local or mounted disk."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from asyncdata._base.durable_files import (
    create_file,
    make_folder,
    read_file,
    replace_file,
    sync_folder,
    try_lock,
)
from asyncdata._storage.output_folder.base import OutputFolder, checksum_of
from asyncdata._storage.requests import OffLoop

T = TypeVar("T")


class LocalFolder(OutputFolder):
    def __init__(self, path: str, off_loop: OffLoop) -> None:
        self._folder = Path(path).absolute()
        self._off_loop = off_loop
        self.location = str(self._folder)

    async def _call(self, function: Callable[..., T], name: str, *arguments: Any) -> T:
        try:
            result: T = await self._off_loop(partial(function, self._folder / name, *arguments))
        except OSError as error:
            if error.errno and error.filename is None:  # A failed write does not name its file.
                error.filename = str(self._folder / name)
            raise
        return result

    async def make(self) -> None:
        await self._call(make_folder, "")

    async def names(self, subfolder: str = "") -> dict[str, int]:
        return await self._call(_names, subfolder)

    async def read(self, name: str) -> bytes | None:
        return await self._call(read_file, name)

    async def create(self, name: str, data: bytes) -> bool:
        return await self._call(create_file, name, data)

    async def replace(self, name: str, data: bytes) -> None:
        await self._call(replace_file, name, data)

    async def remove(self, name: str) -> None:
        await self._call(_remove, name)

    def draft(self, name: str) -> BinaryIO:
        make_folder((path := self._folder / name).parent)
        return path.open("w+b")

    async def store(self, name: str, file: BinaryIO) -> None:
        await self._call(_store, name, file)

    async def move(self, source: str, target: str) -> None:
        await self._call(_move, source, self._folder / target)

    async def checksum(self, name: str) -> str:
        return await self._call(_checksum, name)

    async def lock(self, name: str) -> AbstractContextManager[object] | None:
        return await self._call(try_lock, name)


def _names(folder: Path) -> dict[str, int]:
    sizes = {}
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # Another writer may have moved it meanwhile.
                if entry.is_file():
                    sizes[entry.name] = entry.stat().st_size
    return dict(sorted(sizes.items()))


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        path.unlink()
        sync_folder(path.parent)


def _store(path: Path, file: BinaryIO) -> None:
    draft = Path(file.name)
    try:
        with file:
            file.flush()
            os.fsync(file.fileno())
        if draft != path:
            make_folder(path.parent)
        os.replace(draft, path)  # Even under one name: it fails if the draft was removed.
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def _move(source: Path, target: Path) -> None:
    make_folder(target.parent)
    try:
        os.replace(source, target)
    except FileNotFoundError:
        if not target.exists():
            raise
    sync_folder(target.parent)
    if source.parent != target.parent:
        with suppress(FileNotFoundError):
            sync_folder(source.parent)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return checksum_of(file)
