"""A file on this machine."""

from __future__ import annotations

import io
import os
import zlib
from stat import S_ISREG

from asyncdata._storage.access import Access, File
from asyncdata._storage.faults import file_changed

_SAMPLE = 4096


class LocalFile(File):
    """It may grow while it is read. If it is truncated or overwritten, reaching its end raises."""

    def __init__(self, access: Access, path: str) -> None:
        super().__init__(access, path)
        self._file = io.FileIO(path)
        self._at = 0
        self._opened = os.fstat(self._file.fileno())
        self._ends = self._checksum_of_ends()
        self._read_up_to = 0

    def _checksum_of_ends(self) -> int:
        size = self._opened.st_size if S_ISREG(self._opened.st_mode) else 0
        starts = (0, max(0, size - _SAMPLE)) if size else ()
        count = min(size, _SAMPLE)
        return zlib.crc32(b"".join(os.pread(self._file.fileno(), count, at) for at in starts))

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def version(self) -> tuple[int, str, object]:
        # Without the time of its last change, which a copy does not keep.
        return self._opened.st_size, "local", self._ends

    def read(self, offset: int, count: int) -> bytes:
        self.access.check()
        if offset != self._at:  # A pipe cannot seek, and need not.
            self._file.seek(offset)
        data = self._file.read(count)
        self._at = offset + len(data)
        if data:
            self._read_up_to = max(self._read_up_to, self._at)
        elif count and S_ISREG(self._opened.st_mode) and self._opened.st_size:
            self._check_unchanged()
        return data

    def _check_unchanged(self) -> None:
        now, had = os.fstat(self._file.fileno()), max(self._opened.st_size, self._read_up_to)
        if now.st_size < had:
            raise file_changed(
                f"{self.name} was truncated from {had} to {now.st_size} bytes while it was being read"
            )
        if now.st_mtime_ns != self._opened.st_mtime_ns and self._checksum_of_ends() != self._ends:
            raise file_changed(f"{self.name} was overwritten while it was being read")

    def close(self) -> None:
        self._file.close()
