"""The iterator of a plain `for` and `Dataset.open_sync`: a bridge to a private loop."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from asyncdata._base import checks
from asyncdata._base.errors import StateError
from asyncdata._dataset.session import Session
from asyncdata._dataset.signal_handlers import in_signal_handler
from asyncdata._runtime.loop_thread import LoopThread
from asyncdata._runtime.signal import Deferred
from asyncdata._runtime.stats import Stats
from asyncdata._stored.state import StateDict

T_co = TypeVar("T_co", covariant=True)

_HANDLER_PATIENCE = 10.0  # Seconds.


class Bridge:
    """Runs a session on a loop thread, for a consumer on another thread.

    The loop takes no lock that the consumer holds: a signal handler can stop the consumer anywhere,
    and then wait for the loop.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self._loop_thread: LoopThread | None = None
        self._news: SimpleQueue[None] = SimpleQueue()
        self._starting = threading.RLock()
        self._reading = threading.RLock()
        self._unfinished_start = False
        self._owner = threading.get_ident()
        self._process: int | None = None

    def start(self) -> None:
        with self._starting:
            if self._unfinished_start:
                raise StateError("a signal handler cannot use an iterator that is just starting")
            self._unfinished_start = True
            try:
                if self._loop_thread is None and not self.session.stopped:
                    self._loop_thread, self._process = LoopThread(self.session.run, []), os.getpid()
                    host = self._loop_thread.host
                    self.session.start(host, Deferred(host, self._announce), self._announce)
            finally:
                self._unfinished_start = False

    def _announce(self) -> None:
        if self._news.empty():
            self._news.put(None)

    def _refuse_a_fork(self) -> None:
        if self._process not in (None, os.getpid()):
            raise RuntimeError(
                "this iterator was started before a fork, which its threads do not survive: "
                "iterate the dataset anew in this process"
            )

    def next(self) -> Any:
        taken = self._take()
        if isinstance(taken, BaseException):
            if taken is self.session.fatal:
                self.close()
                self.session.fatal = None
            try:
                raise taken
            finally:
                del taken
        if not taken:
            self.close()
            raise StopIteration
        return taken[0]

    def _take(self) -> list[Any] | BaseException:
        self._refuse_a_fork()
        session = self.session
        with self._reading:
            while not self._news.empty():
                self._news.get()
            while not session.ready():
                session.host.post(session.ask, session.begin_wait())
                try:
                    self._news.get()
                finally:
                    session.end_wait()
            return session.take()

    def state_when_paused(self, drain: bool) -> StateDict:
        self._refuse_a_fork()
        self.start()
        session, saving = self.session, self.session.state_when_paused(drain)
        # A call in flight may need a lock, such as logging's, that the interrupted code holds.
        patience = _HANDLER_PATIENCE if in_signal_handler() else None
        try:
            future = asyncio.run_coroutine_threadsafe(saving, session.host.loop)
        except RuntimeError:  # The loop has just closed.
            saving.close()
            return self._state_once_closed()
        try:
            either: list[Future[Any]] = [future, session.host.closed]
            if not wait(either, patience, FIRST_COMPLETED).done:
                raise StateError(
                    f"a save in a signal handler has waited {patience:g} s for calls in flight, "
                    "which may need what the handler has interrupted. Use drain=False, or set a "
                    "flag there and save between two steps"
                )
            saved = future.done() and not future.cancelled()
            return future.result() if saved else self._state_once_closed()
        finally:
            future.cancel()  # After Ctrl-C too, so that the pipeline is not left paused.

    def _state_once_closed(self) -> StateDict:
        self.session.host.closed.result()
        state = self.session.state_at_hand()
        assert state is not None
        return state

    def close(self) -> None:
        self.session.stop()
        self._announce()
        self._join()
        self.session.finish_closing()

    def abandon(self) -> None:
        self.session.abandon()
        # The garbage collector can call this on one of the pipeline's own threads.
        if threading.get_ident() == self._owner:
            self._join()

    def _join(self) -> None:
        if self._loop_thread is not None and self._loop_thread.thread.is_alive():
            self.session.host.closed.result()
            self._loop_thread.join()


class SyncDatasetIterator(Generic[T_co]):
    """One pass over a dataset, run on a private event loop, so it also works inside a running one.

    After an element's error the next read goes on. The end of the data, `close`, leaving `with`
    and dropping the iterator close all tasks, threads, files and resources. One thread at a time
    may read.

    >>> ds = ad.range(4)
    >>> with ds.open_sync() as it:
    ...     first = next(it)
    ...     state = it.state_dict()
    >>> with ds.open_sync(state) as it:
    ...     print(first, list(it))
    0 [1, 2, 3]
    """

    def __init__(self, session: Session, restore: Callable[[Any], Session]) -> None:
        self._restore = restore
        self._attach(session)

    def _attach(self, session: Session) -> None:
        self._bridge = Bridge(session)
        self._items: deque[T_co] = deque()
        session.finalizer = weakref.finalize(self, self._bridge.abandon)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        if self._items:
            return self._items.popleft()
        bridge, session = self._bridge, self._bridge.session
        if not session.started:
            bridge.start()
        if session.started and not session.stopped and session.run.aborted is None:
            self._items = session.direct_items()
        try:
            item: T_co = bridge.next()
        finally:
            # A traceback through this frame must not keep the iterator, and so the pipeline, alive.
            del self
        return item

    def state_dict(self, drain: bool = True) -> StateDict:
        """What it takes to go on after the elements received so far, for `open(state=)`.

        It waits for the calls in flight and saves their results. With `drain=False` it does not:
        they are issued again on restore. The state is a dict of plain values that later reads
        leave unchanged. A source that cannot be read again is a `StateError`.
        """
        checks.flag("drain", drain)
        return self._bridge.session.state_at_hand() or self._bridge.state_when_paused(drain)

    def load_state_dict(self, state: StateDict | Sequence[StateDict]) -> None:
        """Closes the pass so far, and goes on from the state. One that does not fit changes nothing."""
        session = self._restore(state)
        self.close()
        self._attach(session)

    def close(self) -> None:
        """Closes the pipeline, from any thread. Running user code gets one cancel and 5 s to end."""
        self._items = deque()
        self._bridge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stats(self) -> Stats:
        """A snapshot of each stage's statistics, at any time, also after the end."""
        return self._bridge.session.stats()
