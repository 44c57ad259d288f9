"""How a decoder on its thread reaches files, and how closing the stage stops it."""

from __future__ import annotations

import concurrent.futures
import io
import os
import zlib
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from asyncdata._base import machine
from asyncdata._runtime.task_pool import Pending, TaskHandle
from asyncdata._runtime.threads import call_on_thread
from asyncdata._stages.stage import Stage
from asyncdata._storage.remote_object import RemoteObject
from asyncdata._storage.requests import Requests
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url, shown

_FIRST_RANGE = 1 << 20
_LARGEST_RANGE = 1 << 22
_RANGES_AHEAD = 2
_SAMPLE = 4096


class Access:
    """Requests run as tasks of the pipeline, so that they can be cancelled."""

    def __init__(self, stage: Stage[Any], storage: Storage) -> None:
        machine.raise_mmap_threshold()
        self.closed = False
        self.one_of_many = stage.place.nesting > 0  # An interleave may hold hundreds open.
        self.next_records: list[Any] = []  # See `Format.may_pause`.
        self._host, self._place = stage.host, stage.place
        self._storage = storage
        self._running: dict[concurrent.futures.Future[Any], TaskHandle] = {}

    def requests(self, url: str) -> Requests:
        off_loop = partial(call_on_thread, self._host, self._place)
        return Requests(url, self._storage, off_loop, self._place.meter)

    def open(self, path: str) -> File:
        return RemoteFile(self, path) if is_url(path) else LocalFile(self, path)

    def warn(self, topic: str, message: str) -> None:
        """Once in a run, however many files give cause."""
        self._host.run.warn((self._place, topic), message)

    def check(self) -> None:
        if self.closed or self._host.loop.is_closed():
            raise ConnectionAbortedError("the pipeline was closed")

    def submit(self, function: Callable[[], Awaitable[Any]]) -> concurrent.futures.Future[Any]:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._host.post(self._start, function, future)
        return future

    def abandon(self, future: concurrent.futures.Future[Any]) -> None:
        if future.cancel():
            self._host.post(self._cancel, future, [])

    def wait(self, future: concurrent.futures.Future[Any]) -> Any:
        while not future.done():
            self.check()
            with suppress(TimeoutError, concurrent.futures.CancelledError):
                future.exception(timeout=1)
        return future.result()

    def _start(
        self, function: Callable[[], Awaitable[Any]], future: concurrent.futures.Future[Any]
    ) -> None:
        async def run() -> None:
            with suppress(concurrent.futures.InvalidStateError):
                try:
                    future.set_result(await function())
                except Exception as error:
                    future.set_exception(error)
                finally:
                    self._running.pop(future, None)

        if self.closed:
            future.cancel()
        elif not future.cancelled():
            self._running[future] = self._host.tasks.start(run)

    def _cancel(self, future: concurrent.futures.Future[Any], pending: Pending) -> None:
        future.cancel()
        if (work := self._running.pop(future, None)) is not None:
            work.cancel(pending)

    def close(self, pending: Pending) -> None:
        self.closed = True
        for future in list(self._running):
            self._cancel(future, pending)


class File:
    """Its calls block."""

    def __init__(self, access: Access, path: str) -> None:
        self.access = access
        self.path = path
        self.name = shown(path)

    def size(self) -> int:
        raise NotImplementedError

    def version(self) -> tuple[int, str, object]:
        """The size, and a mark of the contents with the scope within which it can be compared."""
        raise NotImplementedError

    def read(self, offset: int, count: int) -> bytes:
        """1 to `count` bytes, or none at the end, for a reader that goes from front to back."""
        raise NotImplementedError

    def read_exactly(self, offset: int, count: int) -> bytes:
        """For a reader that jumps: nothing is read ahead, unless it was `expected`."""
        return self.read(offset, count)

    def expect(self, spans: list[tuple[int, int]]) -> None:
        pass

    def close(self) -> None:
        raise NotImplementedError


class LocalFile(File):
    def __init__(self, access: Access, path: str) -> None:
        super().__init__(access, path)
        self._file = io.FileIO(path)
        self._at = 0

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def version(self) -> tuple[int, str, object]:
        size = self.size()  # Not its time, which a copy does not keep.
        ends = [self.read(at, _SAMPLE) for at in (0, max(0, size - _SAMPLE))] if size else []
        return size, "local", zlib.crc32(b"".join(ends))

    def read(self, offset: int, count: int) -> bytes:
        self.access.check()
        if offset != self._at:  # A pipe cannot seek, and need not.
            self._file.seek(offset)
        data = self._file.read(count)
        self._at = offset + len(data)
        return data

    def close(self) -> None:
        self._file.close()


class RemoteFile(File):
    def __init__(self, access: Access, path: str) -> None:
        super().__init__(access, path)
        self._object = RemoteObject(access.requests(path))
        self._ranges: deque[tuple[int, int, concurrent.futures.Future[bytes]]] = deque()
        self._span = _FIRST_RANGE

    def size(self) -> int:
        if self._object.size is not None:
            return self._object.size
        size: int = self.access.wait(self.access.submit(self._object.head))
        return size

    def version(self) -> tuple[int, str, object]:
        return self.size(), self.name, self._object.e_tag

    def _request(self, start: int, stop: int) -> None:
        self._ranges.append(
            (start, stop, self.access.submit(partial(self._object.read, start, stop)))
        )

    def _request_next(self, start: int) -> None:
        self._request(start, start + self._span)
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
        # Not at the first read: an input opened ahead of its turn may get no further for long.
        while offset > start and len(ranges) <= _RANGES_AHEAD and ranges[-1][1] < self.size():
            self._request_next(ranges[-1][1])
        return data[offset - start : offset - start + count]

    def read_exactly(self, offset: int, count: int) -> bytes:
        for start, stop, future in self._ranges:
            if start <= offset and offset + count <= stop:
                data: bytes = self.access.wait(future)
                return data[offset - start : offset - start + count]
        exact: bytes = self.access.wait(
            self.access.submit(partial(self._object.read, offset, offset + count))
        )
        return exact

    def expect(self, spans: list[tuple[int, int]]) -> None:
        """Fetches these, and lets go of any others."""
        held, self._ranges = {entry[:2]: entry for entry in self._ranges}, deque()
        for span in spans:
            if span in held:
                self._ranges.append(held.pop(span))
            else:
                self._request(*span)
        for _, _, future in held.values():
            self.access.abandon(future)

    def close(self) -> None:
        self.expect([])
