"""Writing TFRecord files."""

from __future__ import annotations

import operator
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path as LocalPath
from typing import Any

from asyncdata._base import checks
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_items
from asyncdata._formats.tfrecord import HEADER, masked
from asyncdata._storage.compression import CODECS, Codec, codec_of, compressor
from asyncdata._storage.paths import Path
from asyncdata._storage.urls import is_url

_RECORDS_A_WRITE = 64


def frame(record: Any) -> bytes:
    from google_crc32c import value as crc32c

    if not isinstance(record, bytes | bytearray | memoryview):
        kind = type(record).__name__
        raise TypeError(f"a record must be bytes, not {kind}: map encode_example over dicts first")
    data = bytes(record)
    header = HEADER.pack(len(data), masked(crc32c(len(data).to_bytes(8, "little"))))
    return b"".join((header, data, masked(crc32c(data)).to_bytes(4, "little")))


class _Shards:
    """Hidden files that take their real names only when all are complete."""

    def __init__(self, paths: list[str], codec: Codec | None) -> None:
        self._paths = [LocalPath(path) for path in paths]
        token = secrets.token_hex(4)
        self._drafts = [path.with_name(f".{path.name}.{token}.part") for path in self._paths]
        self._files: list[Any] = []
        self._packers = [compressor(codec) for _ in paths] if codec else []
        self._written = 0

    def create(self) -> None:
        self._paths[0].parent.mkdir(parents=True, exist_ok=True)
        for draft in self._drafts:
            self._files.append(draft.open("wb"))

    def write(self, records: list[Any]) -> None:
        for record in records:
            shard, data = self._written % len(self._files), frame(record)
            self._files[shard].write(self._packers[shard].compress(data) if self._packers else data)
            self._written += 1

    def publish(self) -> None:
        for file, packer in zip(self._files, self._packers, strict=False):
            file.write(packer.flush())
        for file in self._files:
            file.close()
        for draft, path in zip(self._drafts, self._paths, strict=True):
            draft.replace(path)

    def discard(self) -> None:
        for file in self._files:
            with suppress(OSError):
                file.close()
        for draft in self._drafts[: len(self._files)]:
            draft.unlink(missing_ok=True)


async def write_tfrecord(
    ds: Dataset[bytes], path: Path, *, num_shards: int = 1, compression: Codec | None = None
) -> list[str]:
    """Writes epoch 0 of a dataset of `bytes` to local files, and returns their paths.

    Several shards are named `PATH-00000-of-00004` and take the records in turn. The files appear
    only when all are complete, so an error or a cancellation leaves older ones as they were.
    With no `compression`, a suffix such as `.gz` decides, as it does for the readers.
    """
    checks.instance("ds", ds, Dataset)
    count = checks.integer("num_shards", num_shards, 1)
    checks.one_of("compression", compression, (*CODECS, None))
    if is_url(name := os.path.expanduser(os.fsdecode(path))):
        raise ValueError("path must be local: write_tfrecord does not upload")
    paths = [name] if count == 1 else [f"{name}-{i:05d}-of-{count:05d}" for i in range(count)]
    shards = _Shards(paths, compression or codec_of(name, "infer"))
    try:
        await _in_thread(shards.create)
        writes = ds.batch(_RECORDS_A_WRITE, collate=list).map(shards.write, name="write_tfrecord")
        await writes.reduce(None, lambda *_: None)
        await _in_thread(shards.publish)
    finally:
        shards.discard()
    return paths


async def _in_thread(function: Callable[[], None]) -> None:
    # A pipeline's thread, since that is waited for on cancellation and gone afterwards.
    await from_items([function]).map(operator.call, name="write_tfrecord").to_list()
