"""A cache on disk: one file, `KEY.v2.cache`, in a folder that many pipelines may share.

The file is blocks (see `codec`), then a JSON index, then a trailer: the index's length and CRC-32, the
format version and a mark. The index lists each block's offset, length, element count and CRC-32,
and the parts of the key. Version 1 differs only in its name, its key and its pickles.
"""

from __future__ import annotations

import json
import logging
import os
import secrets
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, BinaryIO

from asyncdata._base.errors import AsyncDataError, DataLossError, logger
from asyncdata._base.text import printable
from asyncdata._ops.cache.codec import BlockEncoder, decode_block
from asyncdata._ops.cache.key import Key, key_of, reason_for_miss
from asyncdata._plan.node import Node
from asyncdata._stored.objects import load_objects
from asyncdata._stored.state import version1_cache_key

VERSION = 2
_NAME, _VERSION1_NAME = "{}.v2.cache", "{}.cache"
_MOST_COMPARED = 64
_TRAILER = struct.Struct("<QII16s")
_MARK = b"asyncdata cache\n"
_BLOCK_BYTES = 1 << 18
_DRAFTS = ".asyncdata-{}.part"


class DiskStore:
    blocks = True
    _given_key: str | None = None
    _key: Key | None = None
    # Set if the key cannot cover everything. Only a store with the same token then uses the file.
    _token: str | None = None

    def __init__(self, folder: str, plan: Node, key: str | None) -> None:
        self._folder = Path(folder)
        self._plan = plan
        self._given_key = key

    @property
    def key(self) -> Key:
        if self._key is None:
            given = self._given_key
            key = key_of(self._plan) if given is None else Key({"key=": given}, [])
            if key.opaque:
                self._token = secrets.token_hex(8)
                logger.warning(
                    "the disk cache in %s cannot see into %s, so it cannot tell when that changes, "
                    "and every run writes the cache anew. Give cache a key= to keep it",
                    *map(printable, (str(self._folder), ", ".join(key.opaque[:3]))),
                )
            self._key = key
        return self._key

    @property
    def path(self) -> Path:
        return self._folder / _NAME.format(self.key.digest)

    def find(self) -> CacheFile | None:
        found = self._opened(self.path) or self._take_over_version1()
        if found is not None and found.index.get("token") not in (None, self._token):
            found.close()
            return None
        if found is None and logger.isEnabledFor(logging.INFO):
            reason = f"it has no cache with the key {self._given_key!r}"
            if self._given_key is None:
                reason = reason_for_miss(self.key.parts, list(self._other_keys()))
            logger.info("the disk cache in %s missed: %s", printable(str(self._folder)), reason)
        return found

    def _opened(self, path: Path) -> CacheFile | None:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        try:
            return CacheFile(path, file, self._plan)
        except BaseException:
            file.close()
            raise

    def _take_over_version1(self) -> CacheFile | None:
        """A version 1 key misses some changes, so only the first plan that finds the file gets it."""
        if self._given_key is not None or not any(
            self._folder.glob(_VERSION1_NAME.format("?" * 32))
        ):
            return None
        try:
            old = self._folder / _VERSION1_NAME.format(version1_cache_key(self._plan))
        except Exception:  # So version 1 cannot have written a cache for this plan.
            return None
        try:
            old.rename(self.path)
        except FileNotFoundError:  # Another process may just have renamed it.
            return self._opened(self.path)
        except OSError:  # The folder is read-only.
            return self._opened(old)
        logger.warning(
            "this pipeline has taken over the version 1 cache %s. Delete %s if the code or the data "
            "have changed since that was written, or to get results that 0.2 has corrected",
            *map(printable, (old.name, str(self.path))),
        )
        return self._opened(self.path)

    def _other_keys(self) -> Iterator[dict[str, str]]:
        for path in islice(self._folder.glob(_NAME.format("*")), _MOST_COMPARED):
            with suppress(OSError, AsyncDataError), path.open("rb") as file:
                yield CacheFile(path, file, self._plan).index.get("key", {})

    def draft(self, origin: str) -> DraftFile:
        self._folder.mkdir(parents=True, exist_ok=True)
        for abandoned in self._folder.glob(_DRAFTS.format("*")):
            with suppress(OSError), abandoned.open("rb+") as file:
                _lock(file)
                abandoned.unlink()
        return DraftFile(
            self.path, self._plan, {"origin": origin, "key": self.key.parts, "token": self._token}
        )


def _lock(file: BinaryIO) -> None:
    """A writer holds this on its draft, and the system drops it however the writer dies."""
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class CacheFile:
    """It keeps its file open, so another writer may replace the name meanwhile."""

    def __init__(self, path: Path, file: BinaryIO, plan: Node) -> None:
        self._path = path
        self._file = file
        end = os.fstat(file.fileno()).st_size - _TRAILER.size
        if end < 0:
            raise self._damaged("it is cut off")
        length, checksum, version, mark = _TRAILER.unpack(self._bytes(end, _TRAILER.size))
        if mark != _MARK or length > end:
            raise self._damaged("it is cut off, or its end is corrupt")
        if not 1 <= version <= VERSION:
            raise AsyncDataError(
                f"{path} has cache format {version}, and this asyncdata reads up to {VERSION}: "
                "upgrade it, or delete the file"
            )
        self._unpickle = partial(load_objects, plan=plan, version=version)
        self.index = index = json.loads(self._checked(end - length, length, checksum))
        self.origin: str = index["origin"]
        self._blocks: list[list[int]] = index["blocks"]
        self._starts = list(accumulate((block[2] for block in self._blocks), initial=0))
        self.count = self._starts[-1]

    def read(self, position: int) -> list[Any]:
        at = bisect_right(self._starts, position) - 1
        offset, length, _, checksum = self._blocks[at]
        block = self._checked(offset, length, checksum)
        return decode_block(block, self._unpickle)[position - self._starts[at] :]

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
    def __init__(self, path: Path, plan: Node, index: dict[str, Any]) -> None:
        self._path = path
        self._plan = plan
        self._index = index
        self._blocks: list[list[int]] = []
        self._block = BlockEncoder(plan)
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
        block, self._block = self._block, BlockEncoder(self._plan)
        offset, checksum = self._file.tell(), 0
        for part in block.parts():
            self._file.write(part)
            checksum = zlib.crc32(part, checksum)
        self._blocks.append([offset, self._file.tell() - offset, block.count, checksum])

    def publish(self) -> None:
        if self._block.count:
            self._write_block()
        index = json.dumps({**self._index, "blocks": self._blocks}).encode()
        self._file.write(index + _TRAILER.pack(len(index), zlib.crc32(index), VERSION, _MARK))
        self._file.flush()
        os.fsync(self._file.fileno())
        self._draft.replace(self._path)

    def close(self) -> None:
        self._draft.unlink(missing_ok=True)
        with suppress(OSError):  # A failed flush loses nothing, since the draft is discarded.
            self._file.close()
