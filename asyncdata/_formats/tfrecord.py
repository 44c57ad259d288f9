"""Reading TFRecord files.

A record is its length (8 bytes, little-endian), a checksum of those 8 bytes, the data, and a
checksum of the data. A checksum is a CRC-32C, rotated right by 15 bits, plus a constant.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.records import Chunk, Chunks, ReadRecords
from asyncdata._runtime.errors import DataLossError
from asyncdata._storage.paths import Paths, as_patterns, is_glob, match

HEADER = struct.Struct("<QI")
FRAMING = HEADER.size + 4
_BLOCK = 1 << 18
_KNOWN_HEADERS = 4096


def masked(crc: Any) -> Any:
    """Works on an int, and on an array of unsigned 64-bit ints."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@dataclass(frozen=True)
class TFRecord:
    reader = "read_tfrecord"

    def decode(self, path: str, cursor: int | None) -> Chunks:
        with open(path, "rb", buffering=0) as file:
            file.seek(cursor or 0)
            yield from _decode(file, path, cursor or 0)


def _decode(file: BinaryIO, path: str, offset: int) -> Chunks:
    strides: dict[bytes, int] = {}  # Verified headers, and the bytes that their records take up.
    block = b""
    missing = 0
    while more := file.read(max(_BLOCK, missing)):
        block += more
        records, ends, missing = _split(block, strides)
        yield from _verified(records, ends, block, path, offset)
        used = ends[-1] if ends else 0
        block, offset = block[used:], offset + used
        if missing < 0:
            raise DataLossError(f"{path}: the length of the record at offset {offset} is corrupt")
    if block:
        raise DataLossError(f"{path}: the file is cut off in the record at offset {offset}")


def _split(block: bytes, strides: dict[bytes, int]) -> tuple[list[bytes], list[int], int]:
    """The block's whole records, their ends, and the bytes that the next lacks (-1: corrupt)."""
    from google_crc32c import value as crc32c

    records: list[bytes] = []
    ends: list[int] = []
    at, size = 0, len(block)
    while True:
        header = block[at : at + 12]
        stride = strides.get(header)
        if stride is None:
            if len(header) < HEADER.size:
                return records, ends, 0
            length, checksum = HEADER.unpack(header)
            if masked(crc32c(header[:8])) != checksum:
                return records, ends, -1
            if len(strides) == _KNOWN_HEADERS:
                strides.clear()
            stride = strides[header] = length + FRAMING
        end = at + stride
        if end > size:
            return records, ends, end - size
        records.append(block[at + 12 : end - 4])
        ends.append(end)
        at = end


def _verified(
    records: list[bytes], ends: list[int], block: bytes, path: str, offset: int
) -> Chunks:
    import numpy as np
    from google_crc32c import value as crc32c

    if not records:
        return
    words = np.ndarray(len(block) - 3, "<u4", block, strides=(1,))  # One at every byte.
    computed = masked(np.fromiter(map(crc32c, records), np.uint64, len(records)))
    first = 0
    for bad in np.flatnonzero(computed != words[np.array(ends) - 4]).tolist():
        # Its length was sound, so the records after it can still be found.
        at = offset + ends[bad] - len(records[bad]) - FRAMING
        error = DataLossError(f"{path}: the data of the record at offset {at} is corrupt")
        yield Chunk(records[first:bad], offset + ends[bad], error)
        first = bad + 1
    yield Chunk(records[first:], offset + ends[-1])


def read_tfrecord(paths: Paths) -> Dataset[bytes]:
    """The records of TFRecord files, in order, with both checksums verified.

    It holds two blocks of 256 kB. Damage is a `DataLossError` with the file and the offset, after
    the good records before it. Reading then goes on with the next record that can be found.
    """
    files = [file for p in as_patterns(paths) for file in (match(p) if is_glob(p) else [p])]
    return Dataset(ReadRecords(tuple(files), TFRecord()))
