"""An output folder on a local or mounted disk."""

from __future__ import annotations

import errno
import os
import secrets
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from asyncdata._storage.output_folder.base import OutputFolder, checksum_of
from asyncdata._storage.requests import OffLoop

T = TypeVar("T")

# How file systems such as FAT, SMB and mounted buckets say that they lack a feature.
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.ENOLCK)
NO_LINKS = (*_UNSUPPORTED, errno.EPERM, errno.EMLINK, errno.EXDEV)

_locks: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


def _close_locks() -> None:
    for file in list(_locks):
        file.close()


if sys.platform != "win32":  # A forked child would hold a lock after its parent has gone.
    os.register_at_fork(after_in_child=_close_locks)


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
        return await self._call(_read, name)

    async def create(self, name: str, data: bytes) -> bool:
        return await self._call(_create, name, data)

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


@contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    # A folder may allow writing but not reading, and then it cannot be opened.
    with suppress(PermissionError), _opened(folder) as descriptor, _if_supported():
        os.fsync(descriptor)


def make_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    make_folder(folder.parent)
    try:
        folder.mkdir(exist_ok=True)
    except FileExistsError:
        raise NotADirectoryError(errno.ENOTDIR, "Not a folder", str(folder)) from None
    sync_folder(folder.parent)


def _names(folder: Path) -> dict[str, int]:
    sizes = {}
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # Another writer may have moved it meanwhile.
                if entry.is_file():
                    sizes[entry.name] = entry.stat().st_size
    return dict(sorted(sizes.items()))


def _read(path: Path) -> bytes | None:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None


@contextmanager
def _temporary(path: Path, data: bytes) -> Iterator[Path]:
    """A complete file beside `path`. Its name hides the extension, by which readers choose files."""
    make_folder(path.parent)
    stem = path.name.lstrip("_").replace(".", "-")
    temporary = path.with_name(f"_{stem}-{secrets.token_hex(6)}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def _create(path: Path, data: bytes) -> bool:
    with _temporary(path, data) as temporary:
        try:
            os.link(temporary, path)
        except FileExistsError:
            return _read(path) == data
        except OSError as error:
            if error.errno not in NO_LINKS:
                raise
            return _rename_if_absent(temporary, path) or _read(path) == data
        return True


def _rename_if_absent(source: Path, target: Path) -> bool:
    """For a file system without hard links. The folder's lock keeps other writers out."""
    import fcntl

    with _opened(target.parent) as folder:
        with _if_supported():
            fcntl.flock(folder, fcntl.LOCK_EX)
        try:
            if absent := not target.exists():
                os.replace(source, target)
            return absent
        finally:
            with _if_supported():  # A forked process may share the descriptor.
                fcntl.flock(folder, fcntl.LOCK_UN)


def replace_file(path: Path, data: bytes) -> None:
    with _temporary(path, data) as temporary:
        os.replace(temporary, path)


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


def try_lock(path: Path) -> BinaryIO | None:
    """Closing the file frees the lock. Where there are no locks, it always succeeds."""
    make_folder(path.parent)
    _locks.add(file := path.open("ab", buffering=0))
    try:
        with suppress(ModuleNotFoundError), _if_supported():
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    return file
