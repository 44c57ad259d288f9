"""The members of a tar stream.

The standard reader ends quietly at a corrupt header, keeps every member's details, and allocates
whatever a long name claims.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from asyncdata._base.errors import DataLossError
from asyncdata._storage.compression import BLOCK, Read, hint, read_fully

_UNIT = 512
_END = bytes(_UNIT)
_LARGEST_EXTENSION = 1 << 24
_REGULAR = b"0\x007"
_WITHOUT_DATA = b"123456"


class Member(NamedTuple):
    name: str
    size: int
    start: int  # Of its first header.


class TarStream:
    def __init__(self, name: str, read: Read, offset: int) -> None:
        self.offset = offset
        self._name = name
        self._read = read
        self._block = b""
        self._at = 0

    def _damage(self, what: str) -> DataLossError:
        return DataLossError(f"{self._name}: {what}")

    def _take(self, count: int) -> bytes:
        data = self._block[self._at : self._at + count]
        self._at += count
        if (missing := count - len(data)) > BLOCK:
            data = read_fully(self._read, missing, data)
        elif missing:
            self._block, self._at = b"", missing
            while len(self._block) < missing and (more := self._read(BLOCK)):
                self._block += more
            data += self._block[:missing]
        self.offset += len(data)
        return data

    def data(self, size: int, keep: bool = True) -> bytes:
        start, padded = self.offset, size + -size % _UNIT
        data = self._take(size) if keep else b""
        while (left := start + padded - self.offset) and self._take(min(left, BLOCK)):
            pass
        if left:
            raise self._damage(f"the file is cut off in the member's data at offset {start}")
        return data

    def members(self) -> Iterator[Member]:
        """Regular files. The caller takes each one's `data` before it asks for the next."""
        extended: dict[bytes, bytes] = {}
        start, closed = self.offset, False
        while header := self._take(_UNIT):
            at = self.offset - len(header)
            if header == _END[: len(header)] and (closed or len(header) == _UNIT) and not extended:
                closed = True
                continue
            if closed:
                raise self._damage(
                    f"data follows the end mark at offset {start}: a part was zeroed, or two "
                    "archives were joined"
                )
            try:
                kind, size = header[156:157], _checked_size(header)
                if kind in b"xL":
                    extended |= self._extension(kind, size)
                    continue
                size = 0 if kind in _WITHOUT_DATA else int(extended.get(b"size", size))
                if size < 0:
                    raise ValueError
            except ValueError:
                how = "is corrupt" if len(header) == _UNIT else "is cut off"
                raise self._damage(
                    f"the header at offset {at} {how}{'' if at else hint(header)}"
                ) from None
            name = (extended.get(b"path") or _name(header)).decode(errors="surrogateescape")
            if kind == b"S" or any(key.startswith(b"GNU.sparse") for key in extended):
                raise self._damage(
                    f"{name!r} at offset {at} is a sparse file, which cannot be read"
                )
            if kind in _REGULAR and not name.endswith("/"):
                yield Member(name, size, start)
            else:
                self.data(size, keep=False)
            if kind != b"K":  # A long link name, which belongs to the next header too.
                extended, start = {}, self.offset
        if not closed:
            raise self._damage(f"the file is cut off at offset {self.offset}, before its end mark")

    def _extension(self, kind: bytes, size: int) -> dict[bytes, bytes]:
        if size > _LARGEST_EXTENSION:
            raise ValueError
        data = self.data(size)
        if kind == b"L":
            return {b"path": data.rstrip(b"\0")}
        fields, at = {}, 0
        while at < size:  # Each is "LENGTH key=value\n".
            space = data.index(b" ", at)
            end = at + int(data[at:space])
            if end <= space or data[end - 1 : end] != b"\n":
                raise ValueError
            key, value = data[space + 1 : end - 1].split(b"=", 1)
            fields[key] = value
            at = end
        return fields


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _checked_size(header: bytes) -> int:
    if len(header) < _UNIT:
        raise ValueError
    # The low half of Adler-32 is a sum of bytes, and the checksum's own field counts as spaces.
    total = sum(
        (zlib.adler32(part, 0) & 0xFFFF) for part in (header[:148], header[156:400], header[400:])
    )
    if _number(header[148:156]) != total + 256 or (size := _number(header[124:136])) < 0:
        raise ValueError
    return size


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[257:263] == b"ustar\0" and (folder := header[345:500].partition(b"\0")[0]):
        return folder + b"/" + name
    return name
