"""Finding the file behind some memory, whichever library mapped it. Only Linux tells."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

_MAPPING = re.compile(rb"^(\w+)-(\w+) (\S{4}) (\w+) \S+ (\d+) +(/.*)$", re.MULTILINE)


class MappedFile(NamedTuple):
    path: bytes
    inode: int
    modified: int  # So that workers load again after a change, and drop their own writes.


class MappedFiles:
    """This process's mappings, as they are when it is first asked."""

    @cached_property
    def _mappings(self) -> list[tuple[int, tuple[bytes, ...]]]:
        return [(int(each[0], 16), each) for each in _MAPPING.findall(_read("maps"))]

    @cached_property
    def _details(self) -> bytes:
        return b"\n" + _read("smaps")

    def find(self, address: int, size: int) -> tuple[MappedFile, int] | None:
        """The file that has the same bytes, and their offset in it."""
        if not (at := bisect_right(self._mappings, address, key=lambda each: each[0])):
            return None
        start, (first, end, access, offset, inode, path) = self._mappings[at - 1]
        if address + size > int(end, 16) or (access == b"rw-p" and self._was_written(first)):
            return None
        with suppress(OSError):  # It may have been removed or replaced.
            status = os.stat(path)
            if S_ISREG(status.st_mode) and status.st_ino == int(inode):
                file = MappedFile(path, status.st_ino, status.st_mtime_ns)
                return file, int(offset, 16) + address - start
        return None

    def _was_written(self, start: bytes) -> bool:
        """For a copy-on-write mapping, whose changes never reach the file."""
        pattern = rb"\n%s-.*?\nAnonymous: +(\d+).*?\nSwap: +(\d+)" % start
        found = re.search(pattern, self._details, re.DOTALL)
        return found is None or found.groups() != (b"0", b"0")


def _read(name: str) -> bytes:
    try:
        return Path("/proc/self", name).read_bytes()
    except OSError:
        return b""
