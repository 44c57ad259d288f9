"""Compressed files, as streams that never hold more than they are asked for."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError
from asyncdata._storage.access import File
from asyncdata._storage.urls import name_of

Codec: TypeAlias = Literal["gzip", "zlib", "zstd"]
Compression: TypeAlias = Codec | Literal["infer"] | None
Read: TypeAlias = Callable[[int], bytes]  # 1 to so many bytes, or none at the end.

BLOCK = 1 << 18
_PACKED_BLOCK = 1 << 16
_LARGEST_READ = 1 << 24
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_SUFFIXES: dict[str, Codec] = {
    "gz": "gzip", "gzip": "gzip", "tgz": "gzip", "zlib": "zlib", "zz": "zlib",
    "zst": "zstd", "zstd": "zstd", "tzst": "zstd",
}  # fmt: skip
_MARKS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x78\x9c": "zlib"}
_OTHERS = (b"BZh9", b"\xfd7zXZ", b"PK\3\4")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+$")


def checked(compression: Compression) -> Compression:
    return checks.one_of("compression", compression, ("infer", "gzip", "zlib", "zstd", None))


def suffixes(path: str) -> list[str]:
    return [_SHARD_NUMBER.sub("", part) for part in name_of(path).lower().split(".")[1:]]


def codec_of(path: str, compression: Compression) -> Codec | None:
    if compression != "infer":
        return compression
    return _SUFFIXES.get("".join(suffixes(path)[-1:]))


def hint(head: bytes) -> str:
    """For an error at the start of a file."""
    for mark, codec in _MARKS.items():
        if head.startswith(mark):
            return f'. It starts like {codec}: try compression="{codec}"'
    return (
        ". It starts like bzip2, xz or zip, which are not read" if head.startswith(_OTHERS) else ""
    )


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compressor(codec: Codec) -> Any:
    return (
        _zstd().ZstdCompressor() if codec == "zstd" else zlib.compressobj(wbits=_WINDOW_BITS[codec])
    )


def reader(file: File, compression: Compression, offset: int = 0) -> Read:
    """The file's contents from `offset` on. A compressed file is read up to there."""
    codec = codec_of(file.path, compression)
    at = 0 if codec else offset

    def read(count: int) -> bytes:
        nonlocal at
        data = file.read(at, min(count, _LARGEST_READ))
        at += len(data)
        return data

    return read if codec is None else skipping(_Decompressed(file, read, codec).read, offset)


def skipping(read: Read, count: int) -> Read:
    while count > 0 and (data := read(min(count, BLOCK))):
        count -= len(data)
    return read


def read_fully(read: Read, count: int, head: bytes = b"") -> bytes:
    """`head` and then `count` bytes, or fewer at the end. It allocates only what is really there."""
    parts = [head]
    while count > 0 and (data := read(count)):
        parts.append(data)
        count -= len(data)
    return b"".join(parts)


class _Decompressed:
    def __init__(self, file: File, read: Read, codec: Codec) -> None:
        self._file = file
        self._read_file = read
        self._tail = b""
        self._codec = codec
        self._error = _zstd().ZstdError if codec == "zstd" else zlib.error
        self._member: Any = None  # Files may be joined, each with a header of its own.
        self._packed = b""
        self._offset = 0

    def read(self, count: int) -> bytes:
        self._file.access.check()
        while True:
            if self._member is None and not self._next_member():
                return b""
            member = self._member
            try:
                data: bytes = member.decompress(self._packed, min(count, _LARGEST_READ))
            except self._error as error:
                raise self._damage(f"is corrupt ({error})") from None
            self._packed = getattr(member, "unconsumed_tail", b"")
            if member.eof:
                self._member, self._packed = None, member.unused_data
            elif not data and not self._packed:
                self._packed = self._more()
                if not self._packed:
                    raise self._damage("is cut off")
            if data:
                self._offset += len(data)
                return data

    def _more(self) -> bytes:
        """The last bytes come apart: a wrong checksum there would discard the data before it."""
        data, self._tail = self._tail, b""
        if not data and len(data := self._read_file(_PACKED_BLOCK)) > 8:
            data, self._tail = data[:-8], data[-8:]
        return data

    def _next_member(self) -> bool:
        while not (packed := self._packed.lstrip(b"\0") if self._offset else self._packed):
            self._packed = self._more()  # Tapes and some tools pad with zeros.
            if not self._packed:
                return False
        self._packed = packed
        if self._codec == "zstd":
            self._member = _zstd().ZstdDecompressor()
        else:
            self._member = zlib.decompressobj(_WINDOW_BITS[self._codec])
        return True

    def _damage(self, how: str) -> DataLossError:
        remedy = "" if self._offset else ". If the file is not compressed, pass compression=None"
        return DataLossError(
            f"{self._file.name}: the {self._codec} stream {how} after offset {self._offset} of its "
            f"contents{remedy}"
        )
