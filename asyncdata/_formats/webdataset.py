"""Reading WebDataset shards: tar files whose neighbouring members make up a sample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.format import MAX_RECORD_BYTES, Chunk, Chunks, Format, StorageOptions
from asyncdata._formats.records import read_as
from asyncdata._formats.tar import TarStream
from asyncdata._storage.access import File
from asyncdata._storage.compression import BLOCK, Compression, reader
from asyncdata._storage.paths import Paths

SplitName: TypeAlias = Callable[[str], tuple[str, str] | None]

_KEYS_KEPT = 10_000


def at_first_dot(name: str) -> tuple[str, str] | None:
    """WebDataset's own rule, with its treatment of dot files and of `__names__`."""
    top = name.partition("/")[0]
    if len(top) >= 4 and top.startswith("__") and top.endswith("__"):
        return None
    folder, slash, file = name.rpartition("/")
    stem, dot, field = file.partition(".")
    if not dot or (not stem and (not slash or "." in folder.rpartition("/")[2])):
        return None
    return folder + slash + stem, field.lower()


class _SeenKeys:
    """Hashes of a file's first keys and of its latest, each with that of its sample's first field."""

    def __init__(self) -> None:
        self._first: dict[int, int] = {}
        self._latest: dict[int, int] = {}

    def is_split(self, key: str, field: str) -> bool:
        """Notes a sample's first field, and tells whether an earlier one of that key had another.

        If both start with the same field, the second is a copy, and not the rest of the first.
        """
        key_hash, field_hash = hash(str(key)), hash(field)
        if len(self._first) < _KEYS_KEPT or key_hash in self._first:
            return self._first.setdefault(key_hash, field_hash) != field_hash
        if len(self._latest) == _KEYS_KEPT:
            self._latest = dict(islice(self._latest.items(), _KEYS_KEPT // 2, None))
        return self._latest.setdefault(key_hash, field_hash) != field_hash


def _warn_of_order(file: File, key: str) -> None:
    file.access.warn(
        "tar order",
        f"{file.name}: the members of sample {key!r} are not neighbours, so it comes in parts, as "
        "separate samples. Sort the archive by name, as with `tar --sort=name`",
    )


@dataclass(frozen=True, kw_only=True)
class WebDataset(Format):
    reader = "read_webdataset"
    split_name: SplitName

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.split_name,)

    def decode(self, file: File, cursor: int | None) -> Chunks:
        cursor = cursor or 0
        tar = TarStream(file, reader(file, self.compression, cursor), cursor)
        keys = _SeenKeys()
        samples: list[Any] = []
        sample: dict[str, Any] = {}
        fault: Exception | None = None
        start = cursor  # Of the current sample.
        try:
            for member in tar.members():
                if (parts := self.split_name(member.name)) is None or len(parts) < 2:
                    continue
                key, field = parts
                if not sample or key != sample["__key__"]:
                    samples += [sample] if sample and fault is None else []
                    start = member.start
                    if fault is not None or start - cursor > BLOCK:
                        yield Chunk(samples, cursor := start, fault)
                        samples, fault = [], None
                    sample, room = {"__key__": key}, self.limit
                    if keys.is_split(key, field):
                        _warn_of_order(file, key)
                if (room := room - member.size) < 0:
                    raise self.too_large(file, f"{member.name!r} at offset {member.start}")
                if field in sample:
                    fault = DataLossError(
                        f"{file.name}: sample {key!r} has {field!r} twice, at offset {member.start}"
                    )
                sample[field] = tar.data()
        except Exception:
            yield Chunk(samples, start)  # Without the current sample, which may lack a field.
            raise
        yield Chunk(samples + ([sample] if sample and fault is None else []), tar.end, fault)


def read_webdataset(
    paths: Paths,
    *,
    split_name: SplitName | None = None,
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[dict[str, Any]]:
    """`{"__key__": key, field: bytes, ...}` for each run of tar members with one key, in order.

    The key is the path up to the first dot of the file name, and the field the rest, in lower case.
    `split_name` replaces that rule: from a path to `(key, field)`, or None to pass it over. Links
    and macOS's `._` members are passed over. It holds two blocks of 256 kB. Damage is a
    `DataLossError`, after the whole samples before it.

    >>> written = await ad.write_webdataset(ad.from_items([{"__key__": "a", "txt": b"hi"}]), "tars")
    >>> list(ad.read_webdataset("tars/*.tar"))
    [{'__key__': 'a', 'txt': b'hi'}]
    """
    split = at_first_dot if split_name is None else checks.function("split_name", split_name)
    format = WebDataset(split_name=split, compression=compression, limit=max_record_bytes)
    return read_as(format, paths, storage_options)
