"""Replacing several local files at once, which no single system call does.

The new files are written to `new/` in a hidden folder, and the old ones get hard links in `old/`.
Each real name becomes a symbolic link through `current`, which points to `old`. One rename points
`current` to `new`, and so changes all the files. Then each link is replaced by its file.
"""

from __future__ import annotations

import errno
import os
import re
import secrets
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from asyncdata._base.durable_files import NO_LINKS, make_folder, sync_folder, try_lock
from asyncdata._storage.requests import OffLoop


class LocalShards:
    def __init__(self, name: str, paths: list[str], off_loop: OffLoop) -> None:
        if paths[0].endswith(os.sep):  # `Path` would drop the slash, and so name a file.
            raise ValueError(f"path must end with a file's name, which {name!r} does not")
        self._paths = [Path(path).absolute() for path in paths]
        self._folder = self._paths[0].parent
        self._name = os.path.basename(name)
        self._off_loop = off_loop
        self._hidden = self._new_hidden_folder()
        self._lock: BinaryIO | None = None  # It tells other writers that this one is alive.
        self._files: list[BinaryIO] = []
        self._linked = False  # Whether real names may lead into the hidden folder.

    def _new_hidden_folder(self) -> Path:
        return self._folder / f".{self._name}.{secrets.token_hex(4)}.part"

    async def open(self) -> list[BinaryIO]:
        await self._off_loop(self._open)
        return self._files

    def _open(self) -> None:
        make_folder(self._folder)
        for path in filter(Path.is_dir, self._paths):
            raise IsADirectoryError(errno.EISDIR, "Is a folder", str(path))
        with suppress(PermissionError):  # They may be another user's.
            self._remove_drafts_of_killed_runs()
        while (lock := try_lock(self._hidden / "lock")) is None:
            self._hidden = self._new_hidden_folder()  # Another writer took it for a killed run's.
        self._lock = lock
        make_folder(self._hidden / "new")
        for at in range(len(self._paths)):
            self._files.append(self._draft(at).open("wb"))

    def _draft(self, at: int) -> Path:
        return self._hidden / "new" / str(at)

    def _remove_drafts_of_killed_runs(self) -> None:
        ours = re.compile(rf"\.{re.escape(self._name)}(-\d+-of-\d+)?\.[0-9a-f]{{8}}\.part")
        for name in filter(ours.fullmatch, os.listdir(self._folder)):
            with suppress(FileNotFoundError):
                if not (draft := self._folder / name).is_dir():  # From version 0.1.
                    draft.unlink()
                elif lock := try_lock(draft / "lock"):
                    with lock:
                        _replace_links_into(draft)
                    shutil.rmtree(draft, ignore_errors=True)

    async def publish(self, placeholder: bytes) -> None:
        await self._off_loop(partial(self._publish, placeholder))

    def _publish(self, placeholder: bytes) -> None:
        for file in self._files:
            with file:
                file.flush()
                os.fsync(file.fileno())
        if len(self._paths) == 1:
            self._draft(0).replace(self._paths[0])
        elif self._link_old_files():
            self._switch()
        else:
            self._replace_one_by_one(placeholder)
        sync_folder(self._folder)
        self._close()

    def _link_old_files(self) -> bool:
        """False if the file system does not allow it."""
        (old := self._hidden / "old").mkdir()
        try:
            (self._hidden / "current").symlink_to("old")
            for at, path in enumerate(self._paths):
                with suppress(FileNotFoundError):
                    os.link(os.path.realpath(path), old / str(at))
        except OSError as error:
            if error.errno not in (*NO_LINKS, errno.EACCES):
                raise
            return False
        for folder in (old, self._hidden / "new", self._hidden):
            sync_folder(folder)
        return True

    def _switch(self) -> None:
        self._linked = True
        try:
            for at, path in enumerate(self._paths):
                self._point(path, f"{self._hidden.name}/current/{at}")
            sync_folder(self._folder)
            self._point(self._hidden / "current", "new")
            sync_folder(self._hidden)
        finally:
            _replace_links_into(self._hidden)
            self._linked = False

    def _point(self, path: Path, target: str) -> None:
        (link := self._hidden / "link").symlink_to(target)
        link.replace(path)

    def _replace_one_by_one(self, placeholder: bytes) -> None:
        """As `RemoteShards` does: the first shard is an unreadable placeholder until the end."""
        (draft := self._hidden / "placeholder").write_bytes(placeholder)
        draft.replace(self._paths[0])
        for path in self._paths[1:]:
            path.unlink(missing_ok=True)
        sync_folder(self._folder)
        for at in reversed(range(len(self._paths))):
            self._draft(at).replace(self._paths[at])

    async def close(self) -> None:
        self._close()  # Not on a thread, since a cancelled task may not be able to wait for one.

    def _close(self) -> None:
        for file in filter(None, (*self._files, self._lock)):
            with suppress(OSError):
                file.close()
        if not self._linked:
            shutil.rmtree(self._hidden, ignore_errors=True)


def _replace_links_into(hidden: Path) -> None:
    """Each name keeps the contents that it has. A link that leads nowhere is removed."""
    with os.scandir(hidden.parent) as entries:
        links = [Path(entry.path) for entry in entries if entry.is_symlink()]
    for link in links:
        with suppress(FileNotFoundError):
            if (target := link.readlink()).parts[:1] == (hidden.name,):
                if link.exists():
                    (hidden.parent / target).replace(link)
                else:
                    link.unlink()
    sync_folder(hidden.parent)
