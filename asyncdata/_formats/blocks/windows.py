"""Loading a part's blocks a window at a time, and drawing the order of a window's records."""

from __future__ import annotations

from concurrent.futures import Future
from contextlib import closing
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from asyncdata._elements.list_rows import ListRows
from asyncdata._formats.blocks.catalog import Catalog
from asyncdata._formats.blocks.streams import BEGINNING, Position, Stream
from asyncdata._formats.format import WHOLE, BadRecord, Block, Cut, ListBlock, Span
from asyncdata._plan.randomness import digest, draws
from asyncdata._storage.access import Access, is_storage_error
from asyncdata._storage.concurrently import concurrently

# A window's number, the number of the first unread piece, and each unfinished stream's position.
Start: TypeAlias = tuple[int, int, tuple[tuple[int, Position], ...]]
FIRST: Start = (0, 0, ())

_BLOCK_WEIGHT = 16  # A small file weighs less than a block, so that more fit in a window.
_RUN_BYTES = 1 << 18  # A run is the records that one call of `Window.records` makes.
_LONGEST_RUN = 4096
_COPY_SPEEDUP = 4  # A block's `copied_bytes` need no conversion, so they cost this much less.


class Window:
    def __init__(self, blocks: list[Block], key: int | None, following: Start) -> None:
        self.following = following
        self._blocks = blocks
        lengths = np.array(list(map(len, blocks)), np.int64)
        self._starts = lengths.cumsum() - lengths
        self.count = int(lengths.sum())
        self._order = None if key is None else draws(key, 0, self.count).argsort(kind="stable")
        self.nbytes = sum(block.nbytes for block in blocks) + 8 * self.count
        copied = sum(getattr(block, "copied_bytes", 0) for block in blocks)
        self._cost = self.nbytes - copied + copied // _COPY_SPEEDUP

    @cached_property
    def views(self) -> ListRows | None:
        """All the records in their order, if they hold only long lists of numbers."""
        parts: list[Any] = [getattr(each, "long_lists", None) for each in self._blocks if len(each)]
        rows = ListRows.joined(list(map(ListRows, parts))) if all(parts) else None
        return rows if rows is None or self._order is None else rows[self._order]

    def records(self, offset: int) -> list[Any]:
        """The next records from `offset`: few enough to hold for each lane, and to make on the loop."""
        count = max(1, min(_LONGEST_RUN, _RUN_BYTES * self.count // self._cost))
        stop = min(self.count, offset + count)
        wanted = np.arange(offset, stop) if self._order is None else self._order[offset:stop]
        ranks = wanted.argsort()
        wanted = wanted[ranks]
        edges = [*wanted.searchsorted(self._starts).tolist(), len(wanted)]
        taken: list[Any] = []
        for block, start, (first, last) in zip(
            self._blocks, self._starts, pairwise(edges), strict=True
        ):
            if first < last:
                taken += block.take(wanted[first:last] - start)
        return list(map(taken.__getitem__, ranks.argsort().tolist()))


class Loader:
    """Windows have to be loaded in order, one at a time. Without a `key`, nothing is shuffled."""

    def __init__(
        self,
        catalog: Catalog,
        access: Access,
        pieces: Any,
        key: int | None,
        window: int,
        block_bytes: int,
    ) -> None:
        self.streams: dict[int, Stream] = {}  # By the piece's number.
        self._catalog, self._access = catalog, access
        self._pieces = pieces
        self._key = key
        self._window, self._block_bytes = window, block_bytes

    def is_end(self, start: Start) -> bool:
        return start[1] >= len(self._pieces) and not start[2]

    def _piece(self, number: int) -> tuple[int, Span]:
        file, *span = self._pieces[number].tolist()
        return file, Span(*span)

    def _is_stream(self, number: int) -> bool:
        return self._catalog.cuts[self._piece(number)[0]] is Cut.NOWHERE

    def _weight(self, number: int) -> int:
        _, span = self._piece(number)
        size = (span.stop - span.start) * (span.high - span.low) // WHOLE
        full = 2 * size >= self._block_bytes or (self._key is None and self._is_stream(number))
        return _BLOCK_WEIGHT if full else max(1, _BLOCK_WEIGHT * size // self._block_bytes)

    def begin(self, start: Start) -> Future[Window]:
        return self._access.submit(partial(self._load, start))

    async def _load(self, start: Start) -> Window:
        number, following, begun = start
        members = dict(begun)
        weight = sum(map(self._weight, members))
        while weight < _BLOCK_WEIGHT * self._window and following < len(self._pieces):
            members[following] = BEGINNING
            weight, following = weight + self._weight(following), following + 1
        # Where few files are left, each stream gives more, so that the window stays as large.
        quota = self._block_bytes * max(
            1, _BLOCK_WEIGHT * self._window // max(weight, _BLOCK_WEIGHT * len(members))
        )

        async def load(member: int) -> list[Block]:
            if not self._is_stream(member):
                return await self._catalog.on_thread(self._access, partial(self._read, member))
            if member not in self.streams:
                file, span = self._piece(member)
                opener = partial(self._catalog.open, self._access, file)
                self.streams[member] = Stream(opener, self._catalog.format, span, members[member])
            read = partial(self.streams[member].block, quota)
            return [await self._catalog.on_thread(self._access, read)]

        blocks = [block for some in await concurrently(load, list(members)) for block in some]
        unfinished = tuple((at, s.position) for at, s in sorted(self.streams.items()) if s.position)
        self.streams = {at: self.streams[at] for at, _ in unfinished}
        key = None if self._key is None else digest(self._key, number)
        make = partial(Window, blocks, key, (number + 1, following, unfinished))
        return await self._catalog.on_thread(self._access, make)

    def _read(self, member: int) -> list[Block]:
        number, span = self._piece(member)
        catalog = self._catalog
        try:
            with closing(catalog.open(self._access, number)) as file:
                return catalog.format.read_span(file, span, catalog.footer(file, number))
        except Exception as error:
            if is_storage_error(error):
                raise
            return [ListBlock([BadRecord(error, truncates=True)])]
