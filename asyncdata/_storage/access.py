"""How a decoder on its thread reaches files, and how closing the stage stops it."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import thread_time
from typing import Any, TypeVar

from asyncdata._base import machine
from asyncdata._base.errors import ForkedError
from asyncdata._plan.options import FileCache
from asyncdata._runtime.task_pool import Pending, TaskHandle
from asyncdata._runtime.threads import call_on_thread
from asyncdata._stages.stage import Stage
from asyncdata._storage.file_cache import CacheFolder
from asyncdata._storage.requests import Remote
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import shown

T = TypeVar("T")


def is_storage_error(error: BaseException) -> bool:
    """Whether another process, or another try, might read the file without that error."""
    return isinstance(error, OSError | MemoryError | ForkedError) or hasattr(error, "file_changed")


class _OpenCaches(dict[FileCache, CacheFolder]):
    """The file caches that one run has opened."""


def remote_for(stage: Stage[Any], storage: Storage) -> Remote:
    run, folder = stage.ctx.run, None
    if (cache := stage.ctx.file_cache) is not None:
        caches = run.place.slot(_OpenCaches)
        folder = caches.setdefault(cache, CacheFolder(cache, partial(run.warn, cache)))
    off_loop = partial(call_on_thread, stage.host, stage.place)
    return Remote(storage, off_loop, stage.place.meter, run.commits, folder)


class Access:
    """Lets a stage's threads make requests, which run as tasks of the pipeline and can be cancelled."""

    def __init__(self, stage: Stage[Any], storage: Storage) -> None:
        machine.raise_mmap_threshold()
        self.closed = False
        self.one_of_many = stage.place.nesting > 0  # An interleave may hold hundreds open.
        self.next_records: list[Any] = []  # See `Format.may_pause`.
        self.remote = remote_for(stage, storage)
        self.run = stage.ctx.run
        self._host, self._place = stage.host, stage.place
        self._running: dict[concurrent.futures.Future[Any], TaskHandle] = {}

    def warn(self, topic: str, message: str) -> None:
        """Warns once in a run for each topic, however many files have the problem."""
        self.run.warn((self._place, topic), message)

    def metered(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls it on this thread, and counts its CPU time as the stage's."""
        start = thread_time()
        try:
            return function(*arguments)
        finally:
            self.remote.meter.add_cpu(thread_time() - start)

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
    """An open file, local or remote. Its calls block."""

    def __init__(self, access: Access, path: str) -> None:
        self.access = access
        self.path = path
        self.name = shown(path)

    @property
    def proved_empty(self) -> bool:
        """Whether a store has said that its size is 0. Some stores show a folder that way."""
        return False

    def size(self) -> int:
        raise NotImplementedError

    def version(self) -> tuple[int, str, object]:
        """The size, a scope, and a checksum or ETag. That can be compared only within one scope."""
        raise NotImplementedError

    def read(self, offset: int, count: int) -> bytes:
        """1 to `count` bytes, or none at the end, for a reader that goes from front to back."""
        raise NotImplementedError

    def read_exactly(self, offset: int, count: int) -> bytes:
        """For random access: nothing is read ahead, except the spans given to `expect`."""
        return self.read(offset, count)

    def expect(self, groups: list[list[tuple[int, int]]]) -> None:
        """Announces the next spans. Groups are read in turn, and one group's spans side by side."""

    def close(self) -> None:
        raise NotImplementedError
