"""The stage that reads a part's windows. Its state is a window and an offset in it."""

from __future__ import annotations

import asyncio
from collections import deque
from concurrent.futures import Future
from itertools import takewhile
from time import perf_counter, sleep
from typing import Any, cast

import numpy as np

from asyncdata._base.errors import StateError
from asyncdata._elements.list_rows import ListRows
from asyncdata._formats.blocks.catalog import Catalog
from asyncdata._formats.blocks.dealing import in_blocks, permuted
from asyncdata._formats.blocks.node import ReadBlocks, cost_text
from asyncdata._formats.blocks.windows import FIRST, Loader, Start, Window
from asyncdata._formats.file_lists import ListsFiles, some_of
from asyncdata._formats.format import BadRecord, Cut
from asyncdata._plan.randomness import digest
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.host import SLICE
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import WorkerThread
from asyncdata._stages.stage import MAX_READ
from asyncdata._storage.access import Access
from asyncdata._storage.listing import sized_matches

_KEPT_CATALOGS = 128
_WASTEFUL = 1.5


class _Catalogs(dict[tuple[object, ...], tuple[asyncio.Lock, list[Catalog]]]):
    """A place's, by what decides the files."""


class BlocksStage(ListsFiles):
    kept = ("start", "offset", "listing", "objects", "checksum")
    repeats_errors = True

    def _setup(self, node: ReadBlocks) -> None:
        self.start: Start = FIRST
        self.offset = 0
        self.checksum: str | None = None  # Of the local files.
        self._key = None
        if node.seed is not None:  # All parts have to agree on the dealing, whatever their lanes.
            ctx = self.ctx.replace(lane=None) if node.deals_anew else self.ctx
            self._key = node.seed.key(ctx, "shuffle_blocks")
        self._access = Access(self, node.storage)
        self._loader: Loader | None = None
        self._window: Window | None = None
        self._coming: Future[Window] | None = None
        self._run: list[Any] | ListRows = []  # Records of the window, from `_run_offset` on.
        self._run_offset = 0
        self._is_sound = True  # Whether the run has no bad record.
        # The stage's position, `start` and `offset`, after each error and each change of window.
        self._marks: deque[tuple[int, Start, int]] = deque(maxlen=MAX_READ)
        self._marked = False
        self._rest_at = 0.0
        self.place.executor = "thread"

    async def _catalog(self) -> Catalog:
        node, remote = self.node, self._access.remote
        catalogs = self.place.slot(_Catalogs)
        key = (id(self.host), node.files, repr(node.format), repr(node.storage.options))
        lock, found = catalogs.setdefault(key, (asyncio.Lock(), []))
        if len(catalogs) > _KEPT_CATALOGS:
            del catalogs[next(iter(catalogs))]
        async with lock:
            if not found:
                entries = await sized_matches(node.files, remote, node.format.hidden)
                found.append(await remote.off_loop(lambda: Catalog(entries, node.format)))
        return found[0]

    async def _open(self) -> Loader:
        node, catalog = self.node, await self._catalog()
        self._checked(catalog.entries)
        if self.checksum not in (None, catalog.checksum):
            which = some_of(catalog.paths)
            raise StateError(f"a file has changed since the state was saved: {which}")
        self.checksum = catalog.checksum
        count, index = node.part or (1, 0)
        dealing_key = self._key if node.deals_anew else None
        deal = await catalog.deal(self._access, count, dealing_key, node.dealt_bytes)
        key = None if self._key is None else digest(self._key, count, index)

        def pieces() -> Any:
            if not index and (cost := deal.cost()) > _WASTEFUL:
                self._access.warn("cost", f"{node.label}: {cost_text(count, cost)}")
            can_cut = np.array([cut is not Cut.NOWHERE for cut in catalog.cuts])
            blocks = in_blocks(deal.part(index), can_cut, node.block_bytes)
            return blocks if key is None else permuted(blocks, key)

        blocks = await catalog.on_thread(self._access, pieces)
        self.place.holders.add(self)
        return Loader(catalog, self._access, blocks, key, node.window, node.block_bytes)

    async def _next_window(self) -> Window | None:
        try:
            loader = self._loader = self._loader or await self._open()
            if loader.is_end(self.start):
                return None
            coming = self._coming = self._coming or loader.begin(self.start)
            window = await asyncio.wrap_future(coming)
        except Exception as error:
            # Going on would give an order that no other rank, and no restore, would come to.
            self.ctx.run.abort(error)
            self.ended = True
            raise
        self._coming = None
        return window

    async def _read(self, n: int) -> list[Any]:
        while True:
            if self._window is None:
                self._window = await self._next_window()
            if (window := self._window) is None:
                return []
            if self.offset >= window.count:
                self.start, self.offset, self._window = window.following, 0, None
                self._run, self._run_offset, self._marked = [], 0, False
                del window  # Before the next is loaded.
                continue
            if self.offset - self._run_offset >= len(self._run):
                self._begin_run(window)
            if isinstance(self._run, ListRows):
                self._let_threads_run()
            return self._take(n)

    def _let_threads_run(self) -> None:
        """Packing views keeps the GIL. A turn of the loop frees it too briefly for a thread to wake."""
        loading = self._coming is not None and not self._coming.done()
        if loading and self.place.copies == 1 and perf_counter() > self._rest_at:
            sleep(1e-6)
            self._rest_at = perf_counter() + SLICE

    def _begin_run(self, window: Window) -> None:
        self._run_offset = self.offset
        # Views keep this window until the next is there, so there has to be room for both.
        if self.ctx.may_give_views and self._coming is not None and window.views is not None:
            self._run, self._is_sound = window.views[self.offset :], True
        else:
            self._run = window.records(self.offset)
            self._is_sound = BadRecord not in map(type, self._run)
            self._load_ahead(window)

    def _take(self, n: int) -> list[Any]:
        first = self.offset - self._run_offset
        # Only a reader that has set `may_give_views` gets `ListRows`, which are no real list.
        records = cast(list[Any], self._run[first : first + n])
        if not self._is_sound:
            if type(bad := records[0]) is BadRecord:
                failure = self.fail(bad.error, truncates=bad.truncates)
                self.offset, self._marked = self.offset + (not self.is_cut), False
                raise failure
            records = list(takewhile(lambda record: type(record) is not BadRecord, records))
        if not self._marked:
            self._marks.append((self.position, self.start, self.offset))
            self._marked = True
        self.offset += len(records)
        return records

    def _load_ahead(self, window: Window) -> None:
        loader, place = self._loader, self.place
        due = (2 if place.copies > 1 else 8) * (self.offset + len(self._run)) >= window.count
        due |= place.copies == 1 and self.start != FIRST  # It is no short run.
        if due and loader and self._coming is None and not loader.is_end(window.following):
            room = place.copies * self.ctx.run.byte_limit(place) - place.buffered_bytes()
            if room >= window.nbytes:
                self._coming = loader.begin(window.following)

    def buffered_bytes(self) -> int:
        window = self._window
        return 0 if window is None else window.nbytes * (1 + (self._coming is not None))

    def buffered_elements(self) -> int:
        window = self._window
        return 0 if window is None else window.count - self.offset

    def _close(self, pending: Pending) -> None:
        self._access.close(pending)
        self.place.holders.discard(self)
        if self._loader is not None and self._loader.streams:
            thread = WorkerThread.borrow(self.host, self.place)
            for stream in self._loader.streams.values():
                thread.clean_up(stream.close)
            thread.give_back(pending)
        self._loader = self._window = self._coming = None  # A closed stage is kept, to rewind.
        self._run = []

    def _rewind(self, count: int) -> Saved | None:
        target = self.position - count
        for position, start, offset in reversed(self._marks):
            if position <= target:
                self._save(saved := Saved())
                return {**saved, "start": start, "offset": offset + target - position}
        return None
