"""The stage behind every reader: it decodes files on a thread, a chunk of records at a time."""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import closing
from functools import partial
from typing import Any

from asyncdata._base.errors import StateError
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.blocks.node import ReadBlocks
from asyncdata._formats.file_lists import ListsFiles, ReadsFiles, stop_if_in_lane
from asyncdata._formats.format import Chunk, Chunks, Format, StorageOptions
from asyncdata._plan.identity import setting
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.randomness import Seed
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.place import Place
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import Outcome, WorkerThread
from asyncdata._stages.stage import MAX_READ, Stage, runs
from asyncdata._storage.access import Access
from asyncdata._storage.checksums import checksum_of_files
from asyncdata._storage.listing import Entry, files_if_folder, remote_matches
from asyncdata._storage.opening import open_file
from asyncdata._storage.paths import Paths, local_matches, needs_listing
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url, shown

_FIRST_POLL, _LONGEST_POLL = 0.01, 0.1  # Seconds between checks on a decoder that has paused.


def fewer_records(name: str) -> StateError:
    return StateError(f"{name} now gives fewer records than it had given at the save")


def read_as(format: Format, paths: Paths, storage_options: StorageOptions) -> Dataset[Any]:
    storage = Storage(storage_options)
    files = local_matches(paths, storage, must_exist=False, hidden=format.hidden)
    return Dataset(ReadRecords(files, format, storage))


@plan_node
class ReadRecords(ReadsFiles):
    kind = "read"
    _known: dict[str, str] = setting(default_factory=dict, init=False)

    @property
    def place_key(self) -> str:
        return self.format.reader

    def _as_blocks(self) -> ReadBlocks:
        return ReadBlocks(self.files, self.format, self.storage, _known=self._known)

    def partitioned(self, count: int, index: int) -> Node:
        return self._as_blocks().partitioned(count, index)

    def with_shuffled_blocks(self, seed: Seed, window: int, block_bytes: int) -> Node:
        return self._as_blocks().with_shuffled_blocks(seed, window, block_bytes)


@runs(ReadBlocks)
def _open_blocks(node: ReadBlocks, ctx: Context, place: Place) -> Stage[Any]:
    from asyncdata._formats.blocks.stage import BlocksStage  # It imports NumPy.

    return BlocksStage(node, ctx, place)


@runs(ReadRecords)
class RecordsStage(ListsFiles):
    """Its state is a file, a cursor in it and a count from there, so it saves no records."""

    kept = ("file", "cursor", "passed", "version", "listing", "objects", "folders")
    repeats_errors = True

    def _setup(self, node: ReadRecords) -> None:
        super()._setup(node)
        self.file = 0  # An index into `_files`.
        self.cursor: Any = None  # The format's own, at the start of the current chunk.
        self.passed = 0  # The records and errors after the cursor that have been given.
        self.version: tuple[int, str, object] | None = None  # To notice if a restore finds another.
        self.folders: tuple[str, ...] = ()  # URLs that looked like files, and were not.
        self._found: list[Entry] | None = None
        self._format: Format | None = None
        self._was_empty = False
        self._files = None if needs_listing(node.files) else node.files
        self._access = Access(self, node.storage)
        self._chunk: Chunk | None = None
        # For each recent chunk: the stage's position and its `kept` values at the first record.
        self._marks: deque[tuple[int, int, Any, int, Any]] = deque(maxlen=MAX_READ)
        self._marked: list[Any] | None = None  # The records of the chunk with the last mark.
        self._checksums: dict[int, str] = {}  # Of the files that were open at a save, by number.
        self._chunks: Chunks | None = None
        self._decoding: deque[asyncio.Future[Outcome]] = deque()
        self._thread: WorkerThread | None = None
        self.place.executor = "thread"

    async def _entries(self) -> list[Entry]:
        files, hidden = self.node.files, self.node.format.hidden
        self._found = await remote_matches(files, self._access.remote, hidden, self.folders)
        return self._found

    async def _read(self, n: int) -> list[Any]:
        if self._files is None:
            self._files = await self._list()
        while self.file < len(self._files):
            chunk = self._chunk
            if chunk is None:
                if self.node.format.may_pause and (records := await self._early_records(n)):
                    return records
                await self._next_chunk(self._files[self.file])
            elif records := self._take(chunk.records, n):
                return records
            elif chunk.error is not None and self.passed == len(chunk.records):
                self.passed += 1
                raise self.fail(chunk.error)
            else:
                self.passed -= len(chunk.records) + (chunk.error is not None)
                self.cursor, self._chunk, self._marked = chunk.cursor, None, None
        return []

    def _take(self, records: list[Any], n: int) -> list[Any]:
        if (taken := records[self.passed : self.passed + n]) and records is not self._marked:
            self._marked = records
            self._marks.append((self.position, self.file, self.cursor, self.passed, self.version))
        self.passed += len(taken)
        return taken

    async def _early_records(self, n: int) -> list[Any]:
        """Waits until the next chunk is complete, or gives what it has if the decoder pauses."""
        assert self._files is not None
        coming = self._fetch(self._files[self.file], 1)
        seconds = _FIRST_POLL
        while not coming.done():
            gathered = self._access.next_records
            paused = seconds > _FIRST_POLL or self._marked is gathered
            if paused and self.version and (records := self._take(gathered, n)):
                return records
            await asyncio.wait([coming], timeout=seconds)
            seconds = min(2 * seconds, _LONGEST_POLL)
        return []

    def _format_for_files(self) -> Format:
        """The rows that a version 1 state holds must fit in a batch with those read after them."""
        plain: Format = self.node.format
        run, format = self.ctx.run, plain.for_files(self._files or ())
        if not (run.from_version1 and format.differs_from_version1):
            return format
        run.omits_columns = True
        run.warn(
            "omits columns",
            f"this pass began in asyncdata 0.1, so {format.reader} still leaves out the columns "
            "that folders such as label=cat give. An iterator opened without this state has them",
        )
        return plain

    def _decode(self, path: str, cursor: Any) -> Chunks:
        self._format = self._format or self._format_for_files()
        with closing(open_file(self._access, path)) as file:
            if (saved := self.version) is not None:
                size, scope, mark = file.version()
                expected = self._checksums.get(self.file)
                edited = expected is not None and expected != checksum_of_files([path])
                if edited or size != saved[0] or (scope == saved[1] and mark != saved[2]):
                    raise StateError(f"{file.name} has changed since the state was saved")
            try:
                for chunk in self._format.decode(file, cursor):
                    self.version = self.version or file.version()
                    yield chunk
            finally:
                self._was_empty = file.proved_empty

    def _fetch(self, path: str, count: int) -> asyncio.Future[Outcome]:
        """Has the thread decode that many chunks ahead, and gives the first."""
        if self._thread is None:
            self._thread = WorkerThread.borrow(self.host, self.place)
        if self._chunks is None:
            self._chunks = self._decode(path, self.cursor)
        while len(self._decoding) < count:
            self._access.next_records = []
            advance = partial(self._access.metered, next, self._chunks, None)
            self._decoding.append(self._thread.submit(advance))
        return self._decoding[0]

    async def _next_chunk(self, path: str) -> None:
        outcome = await self._fetch(path, 1)
        self._decoding.popleft()
        self._chunk = outcome.value
        if self._chunk is not None:
            # Little at first: an input that is opened ahead of its turn may not be read for long.
            self._fetch(path, self.node.format.ahead if self.cursor else 1)
            return
        self._decoding.clear()
        missing = isinstance(outcome.error, FileNotFoundError) and self.version is None
        error = outcome.error or (fewer_records(shown(path)) if self.passed else None)
        try:
            if (missing or self._was_empty) and await self._open_as_folder(path):
                self.cursor = self._chunks = self.version = None
                return
        except ConnectionError as unlisted:
            error = unlisted
        failure = None if error is None else self.fail(error, truncates=True)
        if not self.is_cut:
            self.file, self.cursor, self.passed = self.file + 1, None, 0
            self._chunks = self.version = None
        if failure is not None:
            stop_if_in_lane(self, failure.error)
            raise failure

    async def _open_as_folder(self, path: str) -> bool:
        """Replaces a missing or empty URL with the files under it, and tells whether it has any.

        A store's folder can have any name, and asking beforehand would cost each file a request.
        """
        if self._found is not None and self._found[self.file].e_tag:
            return False
        if not (inside := await files_if_folder(path, self._access.remote)):
            return False
        known = self._found or list(map(Entry, self.node.files))
        self._found = [new for old in known for new in (inside if old.path == path else [old])]
        self._files, self._format = self._remember_files(self._found), None
        self.folders = (*self.folders, path)
        return True

    def _close(self, pending: Pending) -> None:
        self._access.close(pending)
        if self._thread is not None:
            if self._chunks is not None:
                self._thread.clean_up(self._chunks.close)
            self._thread.give_back(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["checksum"] = self._checksum_of(self.file, self.version)

    def _checksum_of(self, file: int, version: Any) -> str | None:
        if file not in self._checksums and self._files and version and version[1] == "local":
            self._checksums[file] = checksum_of_files([self._files[file]])
        return self._checksums.get(file)

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        if self.folders:
            self._files = None
        if saved.get("checksum") and self._files and not is_url(self._files[self.file]):
            self._checksums[self.file] = saved["checksum"]

    def _rewind(self, count: int) -> Saved | None:
        target = self.position - count
        for position, file, cursor, passed, version in reversed(self._marks):
            if position <= target:
                super()._save(saved := {"checksum": self._checksum_of(file, version)})
                passed += target - position
                return {
                    **saved,
                    "file": file,
                    "cursor": cursor,
                    "passed": passed,
                    "version": version,
                }
        return None
