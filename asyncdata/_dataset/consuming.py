"""The methods of `Dataset` that run it."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from asyncdata._dataset.async_iterator import AsyncDatasetIterator
from asyncdata._dataset.session import Session
from asyncdata._dataset.sync_iterator import SyncDatasetIterator
from asyncdata._ops.take import Take
from asyncdata._runtime import checks
from asyncdata._runtime.node import Plan

T = TypeVar("T")
S = TypeVar("S")


class Consumable(Plan, Generic[T]):
    __slots__ = ("_next_epoch",)

    _next_epoch: int

    def _session(self, epoch: int | None) -> Session:
        if epoch is None:
            epoch = self._next_epoch
            self._next_epoch += 1
        return Session(self._node, self._options, checks.integer("epoch", epoch, 0))

    def open(self, *, epoch: int | None = None) -> AsyncDatasetIterator[T]:
        """Starts a pass, for `async with`, which closes it.

        Each pass is this object's next epoch, and random stages draw anew in each. `epoch` names
        one instead, as several ranks should, and leaves the count alone.
        """
        return AsyncDatasetIterator(self._session(epoch))

    def open_sync(self, *, epoch: int | None = None) -> SyncDatasetIterator[T]:
        """As `open`, for `with` and a plain `for`. The pipeline runs on a private event loop."""
        return SyncDatasetIterator(self._session(epoch))

    def __aiter__(self) -> AsyncDatasetIterator[T]:
        return self.open()

    def __iter__(self) -> SyncDatasetIterator[T]:
        return self.open_sync()

    async def to_list(self) -> list[T]:
        """All the elements of epoch 0, in memory. The first error is raised."""
        async with self.open(epoch=0) as elements:
            return [element async for element in elements]

    async def first(self) -> T:
        """The first element of epoch 0. An empty dataset is a `ValueError`."""
        session = Session(Take(self._node, 1), self._options, 0)
        async with AsyncDatasetIterator[T](session) as elements:
            async for element in elements:
                return element
        raise ValueError("the dataset is empty")

    async def reduce(self, initial: S, fn: Callable[[S, T], S | Awaitable[S]]) -> S:
        """Folds epoch 0, in order, with `fn(total, element)`, which runs in the calling task."""
        checks.function("fn", fn)
        total = initial
        async with self.open(epoch=0) as elements:
            async for element in elements:
                result = fn(total, element)
                total = await result if inspect.isawaitable(result) else result
        return total
