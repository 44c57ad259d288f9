"""A file in a store, with its ranges fetched ahead of the decoder."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from functools import partial

from asyncdata._storage.access import Access, File
from asyncdata._storage.cached_object import open_object
from asyncdata._storage.expected_spans import ExpectedSpans

_FIRST_RANGE = 1 << 20
_LARGEST_RANGE = 1 << 22
_RANGES_AHEAD = 2


class RemoteFile(File):
    def __init__(self, access: Access, path: str) -> None:
        super().__init__(access, path)
        self._object = open_object(path, access.remote)
        self._ranges: deque[tuple[int, int, Future[bytes]]] = deque()
        self._span = _FIRST_RANGE
        self._expected = ExpectedSpans(access, self._request)

    def remote_version(self) -> tuple[int, str | None, object]:
        return self.size(), self._object.e_tag, self._object.modified

    def assume_version(self, version: tuple[int, str | None, object]) -> None:
        """Takes the version as known, which saves a request. Any other version is then an error."""
        size, e_tag, modified = version
        self._object.set_version({"size": size, "e_tag": e_tag, "last_modified": modified})

    @property
    def proved_empty(self) -> bool:
        return self._object.size == 0

    def size(self) -> int:
        if self._object.size is not None:
            return self._object.size
        size: int = self.access.wait(self.access.submit(self._object.head))
        return size

    def version(self) -> tuple[int, str, object]:
        return self.size(), self.name, self._object.e_tag

    def _request(self, start: int, stop: int) -> Future[bytes]:
        return self.access.submit(partial(self._object.read, start, stop))

    def _request_next(self, start: int) -> None:
        self._ranges.append((start, start + self._span, self._request(start, start + self._span)))
        self._span = min(2 * self._span, _LARGEST_RANGE)

    def read(self, offset: int, count: int) -> bytes:
        self.access.check()
        ranges = self._ranges
        while ranges and not ranges[0][0] <= offset < ranges[0][1]:
            self.access.abandon(ranges.popleft()[2])
        if not ranges:
            self._request_next(offset)
        start, _, future = ranges[0]
        data: bytes = self.access.wait(future)
        # The first read fetches nothing ahead, since an interleave opens files before their turn.
        while offset > start and len(ranges) <= _RANGES_AHEAD and ranges[-1][1] < self.size():
            self._request_next(ranges[-1][1])
        return data[offset - start : offset - start + count]

    def read_exactly(self, offset: int, count: int) -> bytes:
        self.access.check()
        self._object.random_access = True
        return self._expected.read(offset, offset + count)

    def expect(self, groups: list[list[tuple[int, int]]]) -> None:
        self._expected.replace(groups)

    def close(self) -> None:
        self.expect([])
        while self._ranges:
            self.access.abandon(self._ranges.pop()[2])
        self._object.close()
