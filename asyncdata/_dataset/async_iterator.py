"""The iterator of `async for` and `Dataset.open`."""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from functools import partial
from typing import Any, Generic, Self, TypeVar

import anyio

from asyncdata._base import checks
from asyncdata._dataset.session import Session
from asyncdata._runtime.host import Host
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.stats import Stats
from asyncdata._stored.state import StateDict

T_co = TypeVar("T_co", covariant=True)


class AsyncDatasetIterator(Generic[T_co]):
    """One pass over a dataset, on the loop that first reads from it.

    Cancelling a read loses nothing, and after an element's error the next read goes on. The end
    of the data, `aclose` and leaving `async with` return once all tasks, threads, files and
    resources are closed. Dropping the iterator starts the same clean-up.

    >>> ds = ad.range(4)
    >>> async with ds.open() as it:
    ...     first = await anext(it)
    ...     state = await it.state_dict()
    >>> async with ds.open(state) as it:
    ...     print(first, [x async for x in it])
    0 [1, 2, 3]
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._items: deque[T_co] = deque()
        self._news: Signal | None = None
        session.finalizer = weakref.finalize(self, session.abandon)
        session.finalizer.atexit = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        if self._items:
            return self._items.popleft()
        try:
            item: T_co = await _read(
                self._session, None if self._session.stopped else self._start()
            )
        finally:
            # A traceback through this frame must not keep the iterator, and so the pipeline, alive.
            del self
        return item

    def _start(self) -> Signal:
        session = self._session
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError(
                "async for and await need asyncio. Under Trio, use a plain for"
            ) from None
        if session.stopped:
            raise StopAsyncIteration
        if self._news is None:
            host = Host(session.run, loop, [])
            self._news = Signal(host)
            session.start(host, self._news.notify, partial(host.post, self._news.notify))
            host.start()
            if session.run.aborted is None:
                self._items = session.direct_items()
        elif loop is not session.host.loop:
            raise RuntimeError("this iterator belongs to another event loop")
        return self._news

    async def state_dict(self, drain: bool = True) -> StateDict:
        """What it takes to go on after the elements received so far, for `open(state=)`.

        It waits for the calls in flight and saves their results. With `drain=False` it does not:
        they are issued again on restore. The state is a dict of plain values that later reads
        leave unchanged. A source that cannot be read again is a `StateError`.
        """
        checks.flag("drain", drain)
        if (state := self._session.state_at_hand()) is not None:
            return state
        self._start()
        return await self._session.state_when_paused(drain)

    async def aclose(self) -> None:
        """Closes the pipeline, from any task. Running user code gets one cancel and 5 s to end."""
        self._items = deque()
        if self._news is not None:
            self._session.host.post(self._news.notify)
        await close_session(self._session)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def stats(self) -> Stats:
        """A snapshot of each stage's statistics, at any time, also after the end."""
        return self._session.stats()


async def _read(session: Session, news: Signal | None) -> Any:
    while news is not None and not session.ready():
        session.ask(session.begin_wait())
        try:
            await news.wait()
        finally:
            session.end_wait()
        session.host.call_soon(session.note_turn)
    taken = session.take()
    if isinstance(taken, BaseException):
        if taken is session.fatal:
            await close_session(session)
            session.fatal = None
        try:
            raise taken
        finally:
            del taken
    if not taken:
        await close_session(session)
        raise StopAsyncIteration
    return taken[0]


async def close_session(session: Session) -> None:
    session.stop()
    if session.started and not session.host.loop.is_closed():
        # Inside a cancelled anyio scope, the wait would otherwise end at once.
        with anyio.CancelScope(shield=True):
            await asyncio.wrap_future(session.host.closed)
    session.finish_closing()
