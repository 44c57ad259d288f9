"""`ProcessPool`: the owner of workers that outlast a run. `_calls/processes/` runs them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Protocol, Self, TypeVar, cast

from asyncdata._base.errors import AsyncDataError

CLOSED = "the ProcessPool has been closed: keep it open for as long as its datasets are read"


class Workers(Protocol):
    def close(self) -> None: ...


W = TypeVar("W", bound=Workers)
_pools: weakref.WeakValueDictionary[str, ProcessPool] = weakref.WeakValueDictionary()


class ProcessPool:
    """Keeps worker processes from one iterator to the next. Give it as `executor=`.

    Workers start when a stage needs them, up to its `concurrency`. They keep their imports, their
    function and its `resource`, and load those again only if their pickles have changed. Several
    stages and iterators may share a pool. Its workers end with `close()`, at the end of a `with`
    block, when the pool is dropped, and with your process.

    >>> with ad.ProcessPool() as pool:
    ...     squares = ad.range(3).map(lambda x: x * x, executor=pool)
    ...     print([list(squares) for epoch in range(2)])
    [[0, 1, 4], [0, 1, 4]]
    """

    contents = ()  # For a cache's key: a pool never changes a result.

    def __init__(self) -> None:
        self._set_up(os.urandom(16).hex())

    def _set_up(self, key: str) -> None:
        self._key = key
        self._closed = False
        self._lock = threading.Lock()
        self._workers: dict[int, Workers] = {}  # By process: a fork cannot use its parent's.
        self._errors: list[BaseException] = []  # Raised by resources as their workers ended.
        self._tuned: dict[Hashable, Any] = {}  # The concurrency setting of each stage's last run.
        weakref.finalize(self, _close_own, self._workers)
        _pools[key] = self

    def close(self) -> None:
        """Ends the workers, and any iterator that still needs them. Raises a `resource`'s error."""
        with self._lock:
            self._closed = True
        _close_own(self._workers)
        errors, self._errors[:] = self._errors.copy(), []
        if errors:
            raise errors[0]

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise AsyncDataError(CLOSED)

    def _workers_made_by(self, make: Callable[[Callable[[BaseException], None]], W]) -> W:
        with self._lock:
            self._check_open()
            if os.getpid() not in self._workers:
                self._workers[os.getpid()] = make(self._errors.append)
            return cast(W, self._workers[os.getpid()])

    def __reduce__(self) -> tuple[Any, ...]:
        return pool_with_key, (self._key,)

    def __repr__(self) -> str:
        return "<ProcessPool, closed>" if self._closed else "<ProcessPool>"


def pool_with_key(key: str) -> ProcessPool:
    """A copy is the pool itself while that is open in this process, and otherwise a new one."""
    if (pool := _pools.get(key)) is None or pool._closed:
        pool = object.__new__(ProcessPool)
        pool._set_up(key)
    return pool


def _close_own(workers: dict[int, Workers]) -> None:
    if (own := workers.get(os.getpid())) is not None:
        own.close()
