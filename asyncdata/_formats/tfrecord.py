"""Reading TFRecord files.

A record is its length (8 bytes, little-endian), a checksum of those 8 bytes, the data, and a
checksum of the data. A checksum is a CRC-32C, rotated right by 15 bits, plus a constant.
"""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass

from asyncdata._base.errors import DataLossError
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.format import MAX_RECORD_BYTES, Chunk, Chunks, Format, StorageOptions
from asyncdata._formats.records import read_as
from asyncdata._storage.access import File
from asyncdata._storage.compression import BLOCK, Compression, hint, read_fully, reader
from asyncdata._storage.paths import Paths

HEADER = struct.Struct("<QI")
FRAMING = HEADER.size + 4
_KNOWN_HEADERS = 8192
# Each block costs two thread wake-ups, so blocks grow; but many records keep the GIL for long.
_LARGEST_BLOCK = 4 * BLOCK
_MANY_RECORDS = 4096


def masked(crc: int, lanes: int = 1) -> int:
    """Masks one CRC, or many at once: `lanes` has a 1 at the foot of each one's 64 bits."""
    low = lanes * 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) & low) + lanes * 0xA282EAD8 & low


@dataclass(frozen=True, kw_only=True)
class TFRecord(Format):
    """It avoids NumPy, which lets go of the GIL in each call and then waits for any busy thread."""

    reader = "read_tfrecord"

    def decode(self, file: File, cursor: int | None) -> Chunks:
        offset, path = cursor or 0, file.name
        read = reader(file, self.compression, offset)
        lengths: dict[bytes, int] = {}  # By verified header.
        block, missing, size = b"", 0, BLOCK
        largest = BLOCK if file.access.one_of_many else _LARGEST_BLOCK
        while True:
            before = len(block)
            block = read_fully(read, missing, block) if missing > size else block + read(size)
            if len(block) == before:
                break
            records, checksums, used = self._split(block, lengths)
            yield from _verified(records, checksums, path, offset, offset + used)
            block, offset, missing = block[used:], offset + used, 0
            size = min(2 * size, largest) if len(records) < _MANY_RECORDS else size
            if len(block) >= HEADER.size:
                if (length := _length(block[: HEADER.size])) is None:
                    raise DataLossError(
                        f"{path}: the length of the record at offset {offset} is corrupt"
                        + ("" if offset else hint(block))
                    )
                if length > self.limit:
                    raise self.too_large(file, f"the record at offset {offset}")
                missing = length + FRAMING - len(block)
        if block:
            raise DataLossError(f"{path}: the file is cut off in the record at offset {offset}")

    def _split(
        self, block: bytes, lengths: dict[bytes, int]
    ) -> tuple[list[bytes], list[bytes], int]:
        """The block's whole records, their checksums, and the bytes that they take up."""
        stream = io.BytesIO(block)
        take = stream.read
        records, checksums = [], []
        while True:
            try:
                records.append(take(lengths[take(12)]))
            except KeyError as unknown:
                [header] = unknown.args
                if (length := _length(header)) is None or length > self.limit:
                    break
                if len(lengths) == _KNOWN_HEADERS:
                    lengths.clear()
                lengths[header] = length
                records.append(take(length))
            checksums.append(take(4))
        used = stream.tell() - len(header)
        if checksums and len(checksums[-1]) < 4:
            used -= HEADER.size + len(records.pop()) + len(checksums.pop())
        return records, checksums, used


def _length(header: bytes) -> int | None:
    from asyncdata._base.crc32c import value as crc32c

    if len(header) < HEADER.size:
        return None
    length, checksum = HEADER.unpack(header)
    return length if masked(crc32c(header[:8])) == checksum else None


def _verified(
    records: list[bytes], checksums: list[bytes], path: str, offset: int, end: int
) -> Chunks:
    from asyncdata._base.crc32c import value as crc32c

    crcs = list(map(crc32c, records))
    lanes = int.from_bytes(b"\1\0\0\0\0\0\0\0" * len(crcs), "little")
    computed = masked(int.from_bytes(struct.pack(f"<{len(crcs)}Q", *crcs), "little"), lanes)
    first = 0
    if computed != int.from_bytes(b"\0\0\0\0".join(checksums), "little"):
        for at, record in enumerate(records):
            start, offset = offset, offset + len(record) + FRAMING
            if masked(crcs[at]) != int.from_bytes(checksums[at], "little"):
                # Its length was sound, so the records after it can still be found.
                error = DataLossError(
                    f"{path}: the data of the record at offset {start} is corrupt"
                )
                yield Chunk(records[first:at], offset, error)
                first = at + 1
    if first < len(records):
        yield Chunk(records[first:], end)


def read_tfrecord(
    paths: Paths,
    *,
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[bytes]:
    """The records of TFRecord files, in order, with both checksums verified.

    It holds two blocks of up to 1 MB, or of 256 kB inside an interleave. Damage is a
    `DataLossError` with the file and the offset, after the good records before it. Reading then
    goes on with the next record that can be found.

    >>> paths = await ad.write_tfrecord(ad.from_items([b"a", b"b"]), "a.tfrecord")
    >>> list(ad.read_tfrecord(paths))
    [b'a', b'b']
    """
    return read_as(
        TFRecord(compression=compression, limit=max_record_bytes), paths, storage_options
    )
