"""Writing TFRecord files."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, BinaryIO

from asyncdata._base import checks
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_items
from asyncdata._formats.format import StorageOptions
from asyncdata._formats.tfrecord import HEADER, masked
from asyncdata._storage.compression import CODECS, UNFINISHED, Codec, codec_of, compressor
from asyncdata._storage.output_folder import output_path
from asyncdata._storage.output_folder.local_shards import LocalShards
from asyncdata._storage.output_folder.remote_shards import RemoteShards
from asyncdata._storage.paths import Path
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url

_RECORDS_A_READ = 64


def frame(record: Any) -> bytes:
    from asyncdata._base.crc32c import value as crc32c

    if not isinstance(record, bytes | bytearray | memoryview):
        kind = type(record).__name__
        raise TypeError(f"a record must be bytes, not {kind}: map encode_example over dicts first")
    data = bytes(record)
    header = HEADER.pack(len(data), masked(crc32c(len(data).to_bytes(8, "little"))))
    return b"".join((header, data, masked(crc32c(data)).to_bytes(4, "little")))


class _Records:
    """Gives the records to the files in turn."""

    def __init__(self, files: list[BinaryIO], codec: Codec | None) -> None:
        self._files = files
        self._packers = [compressor(codec) for _ in files] if codec else []
        self._written = 0

    def write(self, record: Any) -> None:
        shard, data = self._written % len(self._files), frame(record)
        self._files[shard].write(self._packers[shard].compress(data) if self._packers else data)
        self._written += 1

    def finish(self) -> None:
        for file, packer in zip(self._files, self._packers, strict=False):
            file.write(packer.flush())


async def write_tfrecord(
    ds: Dataset[bytes],
    path: Path,
    *,
    num_shards: int = 1,
    compression: Codec | None = None,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Writes epoch 0 of a dataset of `bytes` to local files or a store, and returns their paths.

    Several shards are named `PATH-00000-of-00004` and take the records in turn. They replace older
    ones only when all are complete, and no crash leaves old and new ones mixed. In a store, one
    during the last step leaves a first shard that cannot be read, until the write is run again.
    With no `compression`, a suffix such as `.gz` decides, as it does for the readers.

    >>> await ad.write_tfrecord(ad.from_items([b"a", b"b"]), "train", num_shards=2)
    ['train-00000-of-00002', 'train-00001-of-00002']
    """
    checks.instance("ds", ds, Dataset)
    count = checks.integer("num_shards", num_shards, 1)
    checks.one_of("compression", compression, (*CODECS, None))
    name = output_path(path, storage := Storage(storage_options))
    codec = compression or codec_of(name, "infer")
    paths = [name] if count == 1 else [f"{name}-{i:05d}-of-{count:05d}" for i in range(count)]
    shards: LocalShards | RemoteShards
    if is_url(name):
        shards = RemoteShards(name, paths, storage, _in_thread)
    else:
        shards = LocalShards(name, paths, _in_thread)
    try:
        records = _Records(await shards.open(), codec)
        writes = ds.map(records.write, name="write_tfrecord").batch(_RECORDS_A_READ, collate=list)
        await writes.reduce(None, lambda *_: None)
        await _in_thread(records.finish)
        await shards.publish(_placeholder(codec))
    finally:
        await shards.close()
    return paths


def _placeholder(codec: Codec | None) -> bytes:
    """It is no TFRecord file, so every reader fails on it."""
    if codec is None:
        return UNFINISHED
    packer = compressor(codec)
    return bytes(packer.compress(UNFINISHED) + packer.flush())


async def _in_thread(function: Callable[[], Any]) -> Any:
    # A pipeline's thread, since that is waited for on cancellation and gone afterwards.
    calls = from_items([function]).map(operator.call, name="write_tfrecord")
    return (await calls.to_list())[0]
