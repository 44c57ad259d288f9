"""Reading TFRecord files.

A record is its length (8 bytes, little-endian), a checksum of those 8 bytes, the data, and a
checksum of the data. A checksum is a CRC-32C, rotated right by 15 bits, plus a constant.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.records import (
    MAX_RECORD_BYTES,
    Chunk,
    Chunks,
    Format,
    StorageOptions,
    read_as,
)
from asyncdata._runtime.errors import DataLossError
from asyncdata._storage.access import File
from asyncdata._storage.compression import BLOCK, Compression, hint, read_fully, reader
from asyncdata._storage.paths import Paths

HEADER = struct.Struct("<QI")
FRAMING = HEADER.size + 4
_KNOWN_HEADERS = 4096
_WORTH_A_TABLE = 32


def masked(crc: Any) -> Any:
    """Works on an int, and on an array of unsigned 64-bit ints."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@dataclass(frozen=True, kw_only=True)
class TFRecord(Format):
    reader = "read_tfrecord"

    def decode(self, file: File, cursor: int | None) -> Chunks:
        offset, path = cursor or 0, file.name
        read = reader(file, self.compression, offset)
        strides: dict[
            bytes, int
        ] = {}  # Verified headers, and the bytes that their records take up.
        block, missing = b"", 0
        while True:
            before = len(block)
            block = read_fully(read, missing, block) if missing > BLOCK else block + read(BLOCK)
            if len(block) == before:
                break
            records, ends, missing = _split(block, strides, self.limit)
            yield from _verified(records, ends, block, path, offset)
            used = int(ends[-1]) if records else 0
            block, offset = block[used:], offset + used
            if missing < 0:
                remedy = "" if offset else hint(block)
                raise DataLossError(
                    f"{path}: the length of the record at offset {offset} is corrupt{remedy}"
                )
            if missing > self.limit + FRAMING:
                raise self.too_large(file, f"the record at offset {offset}")
        if block:
            raise DataLossError(f"{path}: the file is cut off in the record at offset {offset}")


def _split_evenly(block: bytes, stride: int) -> tuple[list[bytes], Any] | None:
    """Without a Python loop, if all the block's records are as long as its first."""
    import numpy as np

    count = len(block) // stride
    if count < _WORTH_A_TABLE or stride == FRAMING or block[stride : stride + 12] != block[:12]:
        return None
    layout = np.dtype(
        [("length", "<u8"), ("check", "<u4"), ("data", f"V{stride - FRAMING}"), ("", "V4")]
    )
    table = np.frombuffer(block, layout, count)
    if any((table[name] != table[name][0]).any() for name in ("length", "check")):
        return None
    return table["data"].tolist(), np.arange(stride, stride * count + 1, stride)


def _split(block: bytes, strides: dict[bytes, int], limit: int) -> tuple[list[bytes], Any, int]:
    """The block's whole records, their ends, and the bytes that the next lacks (-1: corrupt)."""
    from google_crc32c import value as crc32c

    if (known := strides.get(block[:12])) and (even := _split_evenly(block, known)):
        return *even, 0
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
            if length > limit:
                return records, ends, length + FRAMING
            if len(strides) == _KNOWN_HEADERS:
                strides.clear()
            stride = strides[header] = length + FRAMING
        end = at + stride
        if end > size:
            return records, ends, end - size
        records.append(block[at + 12 : end - 4])
        ends.append(end)
        at = end


def _verified(records: list[bytes], ends: Any, block: bytes, path: str, offset: int) -> Chunks:
    import numpy as np
    from google_crc32c import value as crc32c

    if not records:
        return
    words = np.ndarray(len(block) - 3, "<u4", block, strides=(1,))  # One at every byte.
    computed = masked(np.fromiter(map(crc32c, records), np.uint64, len(records)))
    first = 0
    for bad in np.flatnonzero(computed != words[np.asarray(ends) - 4]).tolist():
        # Its length was sound, so the records after it can still be found.
        at = offset + int(ends[bad]) - len(records[bad]) - FRAMING
        error = DataLossError(f"{path}: the data of the record at offset {at} is corrupt")
        yield Chunk(records[first:bad], offset + int(ends[bad]), error)
        first = bad + 1
    yield Chunk(records[first:], offset + int(ends[-1]))


def read_tfrecord(
    paths: Paths,
    *,
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[bytes]:
    """The records of TFRecord files, in order, with both checksums verified.

    It holds two blocks of 256 kB. Damage is a `DataLossError` with the file and the offset, after
    the good records before it. Reading then goes on with the next record that can be found.
    """
    return read_as(
        TFRecord(compression=compression, limit=max_record_bytes), paths, storage_options
    )
