"""Reading text files."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.format import MAX_RECORD_BYTES, Chunk, Chunks, StorageOptions
from asyncdata._formats.lines import OneLineFormat
from asyncdata._formats.records import read_as
from asyncdata._storage.access import File
from asyncdata._storage.compression import Compression
from asyncdata._storage.paths import Paths


@dataclass(frozen=True, kw_only=True)
class Text(OneLineFormat):
    reader = "read_text"

    def decode(self, file: File, cursor: Any) -> Chunks:
        for block in self.blocks(file, cursor):
            if block.sound:
                yield Chunk(block.lines, (*block.end, 0))
            else:
                yield from self.one_by_one(file, block, lambda line, _: [line])


def read_text(
    paths: Paths,
    *,
    encoding: str = "utf-8",
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[str]:
    r"""The lines of text files, in order, without their ends or a BOM. Blank lines are kept.

    It holds two blocks of 64 kB. A line that cannot be decoded is a `DataLossError` in its place.

    >>> _ = Path("a.txt").write_text("one\ntwo\n")
    >>> list(ad.read_text("a.txt"))
    ['one', 'two']
    """
    format = Text(encoding=encoding, compression=compression, limit=max_record_bytes)
    return read_as(format, paths, storage_options)
