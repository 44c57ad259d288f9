"""The parts of shards that a split is read from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.format import Chunk, Chunks
from asyncdata._formats.records import ReadRecords
from asyncdata._formats.tfds.directory import Prepared
from asyncdata._formats.tfds.splits import Span
from asyncdata._formats.tfrecord import TFRecord
from asyncdata._storage.access import File
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import joined


def pieces_of(span: Span, prepared: Prepared) -> Iterator[dict[str, Any]]:
    first = 0
    for file, length in zip(prepared.files[span.split], prepared.lengths[span.split], strict=True):
        start, stop = max(span.start - first, 0), min(span.stop - first, length)
        if start < stop:
            yield {"file": file, "skip": start, "take": stop - start}
        first += length


@dataclass(frozen=True, kw_only=True)
class Piece(TFRecord):
    """A lost record keeps its place, so that it cannot move examples from one split to another."""

    start: int
    stop: int

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.start, self.stop)

    def decode(self, file: File, cursor: Any) -> Chunks:
        offset, at = cursor or (0, 0)
        if at >= self.stop:
            return
        for records, offset_after, error in super().decode(file, offset):
            wanted = records[max(0, self.start - at) : self.stop - at]
            at += len(records)
            ours = error if self.start <= at < self.stop else None
            at += error is not None
            yield Chunk(wanted, (offset_after, at), ours)
            if at >= self.stop:
                return
        raise DataLossError(
            f"{file.name}: it ends at offset {file.size()}, after {at} of {self.stop} records"
        )


@dataclass(frozen=True)
class PieceReader:
    __name__ = "read_tfds"
    folder: str
    storage: Storage
    paths: tuple[str, ...]  # For a disk cache's key, which then follows the files.

    def __call__(self, piece: tuple[str, int, int]) -> Dataset[bytes]:
        file, skip, take = piece
        format = Piece(start=skip, stop=skip + take)
        return Dataset(ReadRecords((joined(self.folder, file),), format, self.storage))
