"""The members of a tar stream.

The standard reader ends quietly at a corrupt header, keeps every member's details, and allocates
whatever a long name claims.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from asyncdata._base.errors import DataLossError
from asyncdata._formats.tar_sparse import SparseMap, read_map
from asyncdata._storage.access import File
from asyncdata._storage.compression import BLOCK, Read, hint, read_fully

_UNIT = 512
_END = bytes(_UNIT)
_LARGEST_EXTENSION = 1 << 24
_REGULAR = b"0\x007S"
_WITHOUT_DATA = b"123456"
_EXTENSIONS = b"xXgLK"  # Headers that describe the next member.
_APPLE_DOUBLE = b"\0\5\x16\7"
_PIXZ_INDEX = bytes.fromhex("a64c322ed614aedb")
_PAX_FOLDER = re.compile(r"(^|/)PaxHeaders?(\.\w+)?/[^/]*$")
_PAX_RECORD = re.compile(rb"(\d+) [\w.]+=")


class Member(NamedTuple):
    name: str
    size: int
    start: int  # Of its first header.


class TarStream:
    def __init__(self, file: File, read: Read, offset: int) -> None:
        self.offset = offset
        self.end = offset  # Of the last member that has been passed.
        self._file = file
        self._read = read
        self._block = b""
        self._at = 0
        self._stored = 0  # The bytes of the current member that are still in the stream.
        self._sparse: SparseMap | None = None

    def _damage(self, what: str) -> DataLossError:
        return DataLossError(f"{self._file.name}: {what}")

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

    def _peek(self, count: int) -> bytes:
        while len(self._block) - self._at < count and (more := self._read(BLOCK)):
            self._block, self._at = self._block[self._at :] + more, 0
        return self._block[self._at : self._at + count]

    def _skip(self, count: int, start: int) -> None:
        while count and (data := self._take(min(count, BLOCK))):
            count -= len(data)
        if count:
            raise self._damage(f"the file is cut off in the member's data at offset {start}")

    def _padded(self, size: int) -> bytes:
        start = self.offset
        data = self._take(size)
        self._skip(size - len(data) + -size % _UNIT, start)
        return data

    def data(self) -> bytes:
        """The contents of the current member."""
        data, self._stored = self._padded(self._stored), 0
        return data if self._sparse is None else self._sparse.expand(data)

    def members(self) -> Iterator[Member]:
        """Regular files. One whose `data` the caller does not take is passed over."""
        extended: dict[bytes, bytes] = {}
        pax = b""  # The member's extended header, as stored.
        while len(header := self._take(_UNIT)) and (header != _END or extended):
            at, kind = self.offset - len(header), header[156:157]
            try:
                size = _checked_size(header)
                if kind in _EXTENSIONS:
                    data = self._extension(kind, size)
                    if kind == b"L":
                        extended[b"path"] = data.rstrip(b"\0")
                    elif kind in b"xX":
                        extended |= _pax_fields(data)
                        pax = header + data
                    elif kind == b"g" and b" GNU.volume.filename=" in data:
                        extended[b"continued"] = b""
                    continue
                size = 0 if kind in _WITHOUT_DATA else int(extended.get(b"size") or size)
                if size < 0:
                    raise ValueError
                self._stored, self._sparse = size, None
                if kind == b"S" or b"GNU.sparse." in pax:
                    size = self._begin_sparse(pax, header, extended)
            except ValueError:
                how = "is corrupt" if len(header) == _UNIT else "is cut off"
                raise self._damage(
                    f"the header at offset {at} {how}{'' if at else hint(header)}"
                ) from None
            path = extended.get(b"GNU.sparse.name") or extended.get(b"path") or _name(header)
            name = path.decode(errors="surrogateescape")
            if kind == b"M" or b"continued" in extended:
                self._file.access.warn(
                    "tar volume",
                    f"{self._file.name}: {name!r} began in an earlier volume, and is passed over",
                )
            elif kind in _REGULAR and not name.endswith("/") and not self._is_metadata(name):
                yield Member(name, size, self.end)
            if self._stored:
                self._skip(self._stored + -self._stored % _UNIT, self.offset)
            extended, pax, self.end = {}, b"", self.offset
        if not header:
            raise self._damage(f"the file is cut off at offset {self.offset}, before its end mark")
        self._check_rest()

    def _check_rest(self) -> None:
        """Reads to the end, where a compressed stream has its checksum."""
        while (rest := self._take(_UNIT)) and rest == _END[: len(rest)]:
            pass
        if rest and not rest.startswith(_PIXZ_INDEX):  # pixz appends a list of the members.
            raise self._damage(
                f"data follows the end mark at offset {self.end}: a part was zeroed, or two "
                "archives were joined"
            )
        while self._take(BLOCK):
            pass

    def _is_metadata(self, name: str) -> bool:
        """For macOS's attributes, and extended headers that an old tar has unpacked as files."""
        if "._" in name and name.rpartition("/")[2].startswith("._"):
            return self._peek(min(self._stored, len(_APPLE_DOUBLE))) == _APPLE_DOUBLE
        if "PaxHeader" in name and _PAX_FOLDER.search(name):
            return _PAX_RECORD.match(self._peek(min(self._stored, _UNIT))) is not None
        return False

    def _begin_sparse(self, pax: bytes, header: bytes, extended: dict[bytes, bytes]) -> int:
        """Reads the map of a member with holes, and returns the member's whole size."""
        stated = extended.get(b"GNU.sparse.realsize") or extended.get(b"GNU.sparse.size")
        if header[156:157] != b"S" and stated is None:
            return self._stored
        start = self.offset
        headers = pax + bytes(-len(pax) % _UNIT) + header
        sparse = read_map(headers, self._take, int(stated) if stated else None)
        if stated:  # In the pax formats, a map after the header counts as data.
            self._stored -= self.offset - start
        if sum(length for _, length in sparse.regions) != self._stored:
            raise ValueError
        self._sparse = sparse
        return sparse.size

    def _extension(self, kind: bytes, size: int) -> bytes:
        if size <= _LARGEST_EXTENSION:
            return self._padded(size)
        if kind in b"LK":
            raise ValueError
        # An incremental dump lists a whole folder in one record, which is not needed.
        start, kept = self.offset, bytearray()
        while left := start + size - self.offset:
            record = _PAX_RECORD.match(self._peek(_UNIT))
            if record is None or not record.end() < (length := int(record[1])) <= left:
                raise ValueError
            if record[0].endswith(b" GNU.dumpdir="):
                self._skip(length, start)
            elif len(kept) + length <= _LARGEST_EXTENSION:
                kept += self._take(length)
            else:
                raise ValueError
        self._skip(-size % _UNIT, start)
        return bytes(kept)


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while at < len(data) and data[at]:  # Each is "LENGTH key=value\n". Zeros may follow.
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
    excess = total + 256 - _number(header[148:156])  # Some old writers sum signed bytes.
    if excess and excess != 256 * sum(byte > 127 for byte in header[:148] + header[156:]):
        raise ValueError
    if (size := _number(header[124:136])) < 0:
        raise ValueError
    return size


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[257:263] == b"ustar\0" and (folder := header[345:500].partition(b"\0")[0]):
        return folder + b"/" + name
    return name
