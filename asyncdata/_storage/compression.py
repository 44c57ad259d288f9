"""Compressed files, as streams that never hold more than they are asked for."""

from __future__ import annotations

import re
import sys
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError
from asyncdata._storage.access import File
from asyncdata._storage.urls import name_of

Codec: TypeAlias = Literal["gzip", "zlib", "zstd", "xz", "bz2"]
Compression: TypeAlias = Codec | Literal["infer"] | None
Read: TypeAlias = Callable[[int], bytes]  # 1 to so many bytes, or none at the end.

CODECS: tuple[Codec, ...] = get_args(Codec)
BLOCK = 1 << 18
_PACKED_BLOCK = 1 << 16
_LARGEST_READ = 1 << 24
_TRAILER = 64  # The checksum of an xz stream is followed by an index and a footer.
_XZ_MEMORY = 1 << 31  # The largest dictionary that xz writes is 1.5 GiB.
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_SUFFIXES: dict[str, Codec] = {
    "gz": "gzip", "gzip": "gzip", "tgz": "gzip", "zlib": "zlib", "zz": "zlib",
    "zst": "zstd", "zstd": "zstd", "tzst": "zstd",
    "xz": "xz", "txz": "xz", "tpxz": "xz", "bz2": "bz2", "tbz2": "bz2", "tbz": "bz2",
}  # fmt: skip
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "zlib": rb"\x78\x9c",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame.
    "xz": rb"\xfd7zXZ",
    "bz2": rb"BZh[1-9]1AY&SY",
}
_UNSUPPORTED_MAGIC = {
    "zip": b"PK\3\4",
    "lz4": b"\x04\x22\x4d\x18",
    "lzip": b"LZIP\1",
    ".Z": b"\x1f\x9d",
}
UNFINISHED = b"This shard is a placeholder, which write_tfrecord replaces last.\n"
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+$")


def checked(compression: Compression) -> Compression:
    return checks.one_of("compression", compression, ("infer", *CODECS, None))


def suffixes(path: str) -> list[str]:
    return [_SHARD_NUMBER.sub("", part) for part in name_of(path).lower().split(".")[1:]]


def codec_of(path: str, compression: Compression) -> Codec | None:
    if compression != "infer":
        return compression
    return _SUFFIXES.get("".join(suffixes(path)[-1:]))


def hint(head: bytes) -> str:
    """What to add to an error's message, if the file's first bytes show another format."""
    if head.startswith(UNFINISHED):
        return ". write_tfrecord has not finished these shards: if it was stopped, run it again"
    for codec, pattern in _MAGIC.items():
        if re.match(pattern, head):
            return f'. It starts like {codec}: try compression="{codec}"'
    for kind, mark in _UNSUPPORTED_MAGIC.items():
        if head.startswith(mark):
            return f". It starts like a {kind} file, which is not read"
    return ""


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compressor(codec: Codec) -> Any:
    if codec == "zstd":
        return _zstd().ZstdCompressor()
    if codec == "xz":
        import lzma

        return lzma.LZMACompressor()
    if codec == "bz2":
        import bz2

        return bz2.BZ2Compressor()
    return zlib.compressobj(wbits=_WINDOW_BITS[codec])


def _decompressor(codec: Codec) -> tuple[Any, type[Exception]]:
    """For one stream, with the error that it raises for bad data."""
    if codec == "zstd":
        zstd = _zstd()
        window = zstd.DecompressionParameter.window_log_max  # By default too small for `--long=31`.
        return zstd.ZstdDecompressor(options={window: window.bounds()[1]}), zstd.ZstdError
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ, _XZ_MEMORY), lzma.LZMAError
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    return zlib.decompressobj(_WINDOW_BITS[codec]), zlib.error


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
    """A file may hold many streams, as from `cat`, pbzip2 or pzstd."""

    def __init__(self, file: File, read: Read, codec: Codec) -> None:
        self._file = file
        self._read_file = read
        self._codec = codec
        self._pieces: deque[bytes] = deque()  # Of the file, not yet given to a stream.
        self._stream: Any = None
        self._error: type[Exception] = zlib.error
        self._begun = False
        self._needs_input = True
        self._failure: DataLossError | None = None  # Raised after the data before it.
        self._offset = 0

    def read(self, count: int) -> bytes:
        self._file.access.check()
        parts: list[bytes] = []
        room = min(count, _LARGEST_READ)
        while room and self._failure is None:
            if self._needs_input and not self._pieces and (parts or not self._fetch()):
                break
            if data := self._decompress(room):
                parts.append(data)
                room -= len(data)
                self._offset += len(data)
        if self._failure is not None and not parts:
            raise self._failure
        return b"".join(parts)

    def _fetch(self) -> bool:
        data = self._read_file(_PACKED_BLOCK)
        if not data:
            if self._stream is not None:
                self._failure = self._damage("is cut off")
            return False
        # A call that meets a wrong checksum returns none of its data. So the last bytes, which
        # may be that checksum, are given to the decompressor in separate calls.
        size, step = (8, 8) if len(data) == _PACKED_BLOCK else (_TRAILER, 4)
        body, end = data[:-size], data[-size:]
        self._pieces += [body, *(end[at : at + step] for at in range(0, len(end), step))]
        return True

    def _decompress(self, count: int) -> bytes:
        packed = self._pieces.popleft() if self._needs_input else b""
        if self._stream is None:
            if self._begun:
                packed = packed.lstrip(b"\0")  # xz, tapes and bsdtar pad with zeros.
            if not packed:
                return b""
            self._stream, self._error = _decompressor(self._codec)
            self._begun = True
        stream = self._stream
        try:
            # Only zlib hands back the input that it has not used. The others keep it.
            data: bytes = stream.decompress(
                packed or getattr(stream, "unconsumed_tail", b""), count
            )
        except self._error as error:
            self._failure = self._damage(f"is corrupt ({error})")
            return b""
        self._needs_input = stream.eof or not data
        if stream.eof:
            self._stream = None
            self._pieces.appendleft(stream.unused_data)
        return data

    def _damage(self, how: str) -> DataLossError:
        remedy = "" if self._offset else ". If the file is not compressed, pass compression=None"
        return DataLossError(
            f"{self._file.name}: the {self._codec} stream {how} after offset {self._offset} of its "
            f"contents{remedy}"
        )
