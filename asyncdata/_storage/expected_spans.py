"""Fetching in parallel the spans of a remote file that a decoder has announced, within a budget."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, itemgetter

from asyncdata._storage.access import Access

_BUDGET = 1 << 26
_BUDGET_OF_MANY = 1 << 24  # For a file inside an interleave.
_LARGEST_PIECE = 1 << 22
_SMALLEST_PIECE = 1 << 18  # A smaller piece costs this much too, which limits the requests.
_GAP = 256  # Spans this close are fetched together.
_START = attrgetter("start")


@dataclass(eq=False)
class _Piece:
    start: int
    stop: int
    unread: int
    future: Future[bytes] | None = None

    @property
    def cost(self) -> int:
        return max(self.stop - self.start, _SMALLEST_PIECE)


class ExpectedSpans:
    def __init__(self, access: Access, request: Callable[[int, int], Future[bytes]]) -> None:
        self._access = access
        self._request = request
        self._pieces: list[_Piece] = []  # By their starts.
        self._waiting: deque[_Piece] = deque()  # In the order in which they will be needed.
        self._finished: deque[_Piece] = deque()  # Kept while there is room, for a second reading.
        self._held = 0

    @cached_property
    def _budget(self) -> int:
        most = _BUDGET_OF_MANY if self._access.one_of_many else _BUDGET
        return min(most, max(2 * _LARGEST_PIECE, self._access.run.ram_budget // 4))

    def replace(self, groups: list[list[tuple[int, int]]]) -> None:
        old = {(piece.start, piece.stop): piece for piece in self._pieces}
        pieces = [old.pop((p.start, p.stop), p) for spans in groups for p in self._cut(spans)]
        for piece in old.values():
            self._drop(piece)
        self._pieces, self._waiting = sorted(pieces, key=_START), deque(pieces)
        self._finished.clear()
        self._fetch_ahead()

    def _cut(self, spans: list[tuple[int, int]]) -> list[_Piece]:
        """Joins small neighbours and cuts large spans, so that all spans can advance together."""
        size = min(_LARGEST_PIECE, max(_SMALLEST_PIECE, self._budget // (2 * len(spans) or 1)))
        ranked: list[tuple[float, _Piece]] = []
        joined: _Piece | None = None
        for start, stop in sorted(spans):
            if stop - start > size:
                joined = None
                for at in range(start, stop, size):
                    end = min(at + size, stop)
                    ranked.append(((at - start) / (stop - start), _Piece(at, end, end - at)))
            elif (
                joined
                and 0 <= start - joined.stop <= _GAP
                and stop - joined.start <= _LARGEST_PIECE
            ):
                joined.stop, joined.unread = stop, joined.unread + stop - start
            elif start < stop:
                ranked.append((0, joined := _Piece(start, stop, stop - start)))
        return [piece for _, piece in sorted(ranked, key=itemgetter(0))]

    def _fetch(self, piece: _Piece) -> Future[bytes]:
        if piece.future is None:
            piece.future = self._request(piece.start, piece.stop)
            self._held += piece.cost
        return piece.future

    def _drop(self, piece: _Piece) -> None:
        if piece.future is not None:
            self._access.abandon(piece.future)
            piece.future = None
            self._held -= piece.cost

    def _fetch_ahead(self) -> None:
        waiting = self._waiting
        while True:
            while waiting and (waiting[0].future is not None or waiting[0].unread <= 0):
                waiting.popleft()
            wanted = waiting[0].cost if waiting else 0
            while self._finished and self._held + wanted > self._budget:
                self._drop(self._finished.popleft())
            if not waiting or self._held + wanted > self._budget:
                return
            self._fetch(waiting.popleft())

    def read(self, at: int, stop: int) -> bytes:
        parts: list[bytes | memoryview] = []
        while at < stop:
            following = bisect_right(self._pieces, at, key=_START)
            if not following or (piece := self._pieces[following - 1]).stop <= at:
                parts.append(self._access.wait(self._request(at, stop)))
                break
            end, again = min(stop, piece.stop), piece.future is None
            data = self._access.wait(self._fetch(piece))
            parts.append(memoryview(data)[at - piece.start : end - piece.start])
            was_unread, piece.unread, at = piece.unread > 0, piece.unread - (end - at), end
            if piece.unread <= 0 and (was_unread or again):
                self._finished.append(piece)
                self._fetch_ahead()
        return b"".join(parts)
