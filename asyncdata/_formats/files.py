"""`list_files` and `read_files`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from asyncdata._base import checks
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.file_lists import ListsFiles, NamesFiles, stop_if_in_lane
from asyncdata._formats.format import MAX_RECORD_BYTES, StorageOptions, over_limit
from asyncdata._ops.indexed import Items
from asyncdata._ops.map import Map
from asyncdata._ops.shard import Shard
from asyncdata._plan.call_spec import CallSpec, UsesStage
from asyncdata._plan.identity import setting
from asyncdata._plan.node import Node, plan_node
from asyncdata._stages.stage import Stage, runs
from asyncdata._storage.access import remote_for
from asyncdata._storage.cached_object import open_object
from asyncdata._storage.listing import Entry, entries_of
from asyncdata._storage.paths import Paths, describe, local_matches, needs_listing
from asyncdata._storage.requests import Remote
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import can_be_listed, is_url, name_of, shown

_SHUFFLE_BUFFER = 1_000_000  # Not the count of files, which a store tells only once asked.
_FIRST_RANGE = 1 << 24


@plan_node
class FileList(NamesFiles, Items):
    kind = "list_files"
    _known: dict[str, str] = setting(default_factory=dict, init=False)

    @property
    def paths(self) -> Sequence[str]:
        return self.items


@plan_node
class Listing(Node):
    """Asks the store at the start of each pass, so that building a pipeline blocks no loop."""

    kind = "list_files"
    patterns: tuple[str, ...]
    storage: Storage
    sort: bool

    def outline(self) -> dict[str, Any]:
        return {"files": describe(self.patterns)}

    def partitioned(self, count: int, index: int) -> Node:
        return Shard(self, count, index, False)


@runs(Listing)
class ListingStage(ListsFiles):
    kept = ("listing", "objects")

    def _setup(self, node: Listing) -> None:
        super()._setup(node)
        self._files: tuple[str, ...] | None = None

    async def _entries(self) -> list[Entry]:
        found = await entries_of(self.node.patterns, remote_for(self, self.node.storage))
        if not self.node.sort:
            return found
        # Once for each path: a glob's entry has a size, and that of a plain URL has none.
        return list({each.path: each for each in sorted(found)}.values())

    async def _read(self, n: int) -> list[str]:
        if self._files is None:
            self._files = await self._list()
        return list(self._files[self.position : self.position + n])


def may_be_folder(files: tuple[str, ...]) -> bool:
    """Only a lone URL with no suffix, since a listing has no known length and no random access."""
    return len(files) == 1 and can_be_listed(files[0]) and "." not in name_of(files[0])


def listed(files: tuple[str, ...], storage: Storage, sort: bool) -> Node:
    if needs_listing(files) or may_be_folder(files):
        return Listing(files, storage, sort)
    return FileList(tuple(sorted(set(files))) if sort else files)


def list_files(
    paths: Paths,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    storage_options: StorageOptions = None,
) -> Dataset[str]:
    """The files that paths, folders, globs or URLs name, as sorted strings. No match is an error.

    `**` crosses folders. It holds all the names. Local files are listed now, and a store at the start of
    each pass. With `shuffle`, each epoch has another order.

    >>> for name in ("b.txt", "a.txt"):
    ...     Path(name).touch()
    >>> list(ad.list_files("*.txt"))
    ['a.txt', 'b.txt']
    """
    checks.optional_integer("seed", seed)
    storage = Storage(storage_options)
    files = local_matches(paths, storage, must_exist=True)
    names: Dataset[str] = Dataset(listed(files, storage, sort=True))
    if not checks.flag("shuffle", shuffle):
        return names
    return names.shuffle(max(len(files), _SHUFFLE_BUFFER), seed=seed)


@dataclass(frozen=True)
class _Loader(UsesStage):
    storage: Storage
    limit: int

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.storage,)

    def _check(self, path: str, size: int) -> None:
        if size > self.limit:
            raise over_limit(shown(path), self.limit)

    def local(self, path: str) -> dict[str, Any]:
        with open(path, "rb", buffering=0) as file:
            self._check(path, os.fstat(file.fileno()).st_size)
            return {"path": path, "bytes": file.readall()}

    def _for_stage(self, fn: Callable[..., Any], stage: Stage[Any]) -> Callable[..., Any]:
        if fn == self.local:
            return fn
        remote = remote_for(stage, self.storage)

        async def read(path: str) -> Any:
            try:
                return await fn(path, remote)
            except Exception as error:
                stop_if_in_lane(stage, error)
                raise

        return read

    async def anywhere(self, path: str, remote: Remote | None = None) -> dict[str, Any]:
        remote = remote or Remote(self.storage, asyncio.to_thread)
        if not is_url(path):
            found: dict[str, Any] = await remote.off_loop(partial(self.local, path))
            return found
        file = open_object(path, remote)
        try:
            data = await file.read(0, min(self.limit, _FIRST_RANGE))
        except FileNotFoundError as error:
            if can_be_listed(path):
                error.add_note("If it is a folder, end its URL with a slash")
            raise
        self._check(path, size := file.size or 0)
        if len(data) < size:
            data += await file.read(len(data), size)
        return {"path": shown(path), "bytes": data}


def read_files(
    paths: Paths,
    *,
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[dict[str, Any]]:
    """`{"path", "bytes"}` for each file, whole and in order, with several read at once.

    A file that cannot be read is an error in its place. Unless a store has to be listed, this has
    random access, as `from_source` does.

    >>> _ = Path("a.bin").write_bytes(b"abc")
    >>> list(ad.read_files("*.bin"))
    [{'path': 'a.bin', 'bytes': b'abc'}]
    """
    storage = Storage(storage_options)
    files = local_matches(paths, storage, must_exist=False)
    loader = _Loader(storage, checks.integer("max_record_bytes", max_record_bytes, 1))
    call = CallSpec(loader.anywhere if any(map(is_url, files)) else loader.local)
    names = listed(files, storage, sort=False)
    return Dataset(Map(names, call, checks.AUTOTUNE, name="read_files", on_request=True), depth=2)
