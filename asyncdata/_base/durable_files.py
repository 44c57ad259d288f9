"""Local files that a crash leaves either whole or absent, and locks that it frees."""

from __future__ import annotations

import errno
import os
import secrets
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# How file systems such as FAT, SMB and mounted buckets say that they lack a feature.
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.ENOLCK)
NO_LINKS = (*_UNSUPPORTED, errno.EPERM, errno.EMLINK, errno.EXDEV)

_locks: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


def _close_locks() -> None:
    for file in list(_locks):
        file.close()


if sys.platform != "win32":  # A forked child would hold a lock after its parent has gone.
    os.register_at_fork(after_in_child=_close_locks)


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


def read_file(path: Path) -> bytes | None:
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


def create_file(path: Path, data: bytes) -> bool:
    with _temporary(path, data) as temporary:
        try:
            os.link(temporary, path)
        except FileExistsError:
            return read_file(path) == data
        except OSError as error:
            if error.errno not in NO_LINKS:
                raise
            return _rename_if_absent(temporary, path) or read_file(path) == data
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
