"""A cache on disk: one file, `KEY.cache`, in a folder that many pipelines may share.

The file is blocks (see `codec`), then a JSON index, then a trailer: the index's length and CRC-32, the
format version and a mark. The index lists each block's offset, length, element count and CRC-32.
"""

from __future__ import annotations

import json
import os
import secrets
import struct
import zlib
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

from asyncdata._ops.cache.codec import BlockEncoder, decode_block
from asyncdata._runtime.digest import deep_digest
from asyncdata._runtime.errors import AsyncDataError, DataLossError
from asyncdata._runtime.node import Node

VERSION = 1
_TRAILER = struct.Struct("<QII16s")
_MARK = b"asyncdata cache\n"
_BLOCK_BYTES = 1 << 18
_DRAFTS = ".asyncdata-{}.part"


class DiskStore:
    blocks = True

    def __init__(self, folder: str, plan: Node) -> None:
        self._folder = Path(folder)
        self._plan = plan
        self._path: Path | None = None

    @property
    def path(self) -> Path:
        if self._path is None:
            self._path = self._folder / f"{deep_digest(self._plan)}.cache"
        return self._path

    def find(self) -> CacheFile | None:
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            return None
        try:
            return CacheFile(self.path, file)
        except BaseException:
            file.close()
            raise

    def draft(self, origin: str) -> DraftFile:
        self._folder.mkdir(parents=True, exist_ok=True)
        for abandoned in self._folder.glob(_DRAFTS.format("*")):
            with suppress(OSError), abandoned.open("rb+") as file:
                _lock(file)
                abandoned.unlink()
        return DraftFile(self.path, origin)


def _lock(file: BinaryIO) -> None:
    """A writer holds this on its draft, and the system drops it however the writer dies."""
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class CacheFile:
    """It keeps its file open, so another writer may replace the name meanwhile."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        end = os.fstat(file.fileno()).st_size - _TRAILER.size
        if end < 0:
            raise self._damaged("it is cut off")
        length, checksum, version, mark = _TRAILER.unpack(self._bytes(end, _TRAILER.size))
        if mark != _MARK or length > end:
            raise self._damaged("it is cut off, or its end is corrupt")
        if version != VERSION:
            raise AsyncDataError(
                f"{path} has cache format {version}, and this asyncdata reads only {VERSION}: "
                "upgrade it, or delete the file"
            )
        index = json.loads(self._checked(end - length, length, checksum))
        self.origin: str = index["origin"]
        self._blocks: list[list[int]] = index["blocks"]
        self._starts = list(accumulate((block[2] for block in self._blocks), initial=0))
        self.count = self._starts[-1]

    def read(self, position: int) -> list[Any]:
        at = bisect_right(self._starts, position) - 1
        offset, length, _, checksum = self._blocks[at]
        return decode_block(self._checked(offset, length, checksum))[position - self._starts[at] :]

    def close(self) -> None:
        self._file.close()

    def _bytes(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)

    def _checked(self, offset: int, length: int, checksum: int) -> bytes:
        if zlib.crc32(data := self._bytes(offset, length)) != checksum:
            raise self._damaged(f"the block at offset {offset} is corrupt")
        return data

    def _damaged(self, how: str) -> DataLossError:
        remedy = "Delete it"
        with suppress(OSError):
            if os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
                self._path.unlink()
            remedy = "It was removed"
        return DataLossError(f"{self._path}: {how}. {remedy}, and the next pass writes it anew")


class DraftFile:
    def __init__(self, path: Path, origin: str) -> None:
        self._path = path
        self._origin = origin
        self._blocks: list[list[int]] = []
        self._block = BlockEncoder()
        while not self._create():
            self._file.close()

    def _create(self) -> bool:
        """False if another writer took the new file for an abandoned one."""
        self._draft = self._path.with_name(_DRAFTS.format(secrets.token_hex(8)))
        self._file: BinaryIO = self._draft.open("xb")
        try:
            _lock(self._file)
        except BlockingIOError:
            return False
        except OSError:  # The file system has no locks, so no one removes drafts.
            pass
        return self._draft.exists()

    def add(self, elements: list[Any]) -> None:
        self._block.add(elements)
        if self._block.nbytes >= _BLOCK_BYTES:
            self._write_block()

    def _write_block(self) -> None:
        block, self._block = self._block, BlockEncoder()
        offset, checksum = self._file.tell(), 0
        for part in block.parts():
            self._file.write(part)
            checksum = zlib.crc32(part, checksum)
        self._blocks.append([offset, self._file.tell() - offset, block.count, checksum])

    def publish(self) -> None:
        if self._block.count:
            self._write_block()
        index = json.dumps({"origin": self._origin, "blocks": self._blocks}).encode()
        self._file.write(index + _TRAILER.pack(len(index), zlib.crc32(index), VERSION, _MARK))
        self._file.flush()
        os.fsync(self._file.fileno())
        self._draft.replace(self._path)

    def close(self) -> None:
        self._draft.unlink(missing_ok=True)
        with suppress(OSError):  # What it could not write was a draft's.
            self._file.close()
