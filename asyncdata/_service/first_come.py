"""`FirstComeFirstServedTaskRunner`."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any, Generic, Self, TypeVar

from asyncdata._base.errors import EndOfSequence
from asyncdata._dataset.dataset import Dataset
from asyncdata._service.runner import ConsumerStats, Runner
from asyncdata._stored.state import StateDict

T = TypeVar("T")

# Elements that are handed out before the loop is yielded. Otherwise one consumer would take all.
_MOST_IN_A_ROW = 16


class FirstComeFirstServedTaskRunner(Runner[T]):
    """Hands a dataset's elements out in order, each once, to whoever has asked first.

    Use it with `async with`, on one event loop. It reads ahead as an iterator does. A waiter that
    is cancelled takes nothing with it. After the end everyone gets `EndOfSequence`, and after an
    error in the pipeline everyone gets that error.

    >>> async with ad.FirstComeFirstServedTaskRunner(ad.range(5)) as runner:
    ...     one, other = runner.consumer(), runner.consumer()
    ...     print(await anext(one), await anext(other), await anext(one))
    0 1 2
    """

    def __init__(
        self,
        ds: Dataset[T],
        *,
        state: StateDict | Sequence[StateDict] | None = None,
        epoch: int | None = None,
    ) -> None:
        super().__init__(ds, state, epoch)
        self._waiters: OrderedDict[asyncio.Future[T], None] = OrderedDict()
        self._direct: ConsumerStats | None = None
        self._streak = self._numbered = 0

    async def get_next(self) -> T:
        """The next element, or `EndOfSequence`."""
        if self._direct is None:
            self._consumers.append(direct := ConsumerStats(None))
            self._direct = direct
        return await self._next(self._direct, None)

    def consumer(self) -> AsyncIterator[T]:
        """An async iterator over this consumer's share, with statistics of its own."""
        self._consumers.append(stats := ConsumerStats(self._numbered))
        self._numbered += 1
        return _Consumer(self, stats)

    async def _next(self, stats: ConsumerStats, at_end: type[Exception] | None) -> T:
        self._streak += 1
        if self._items and not self._waiters and self._streak < _MOST_IN_A_ROW:
            stats.elements += 1
            return self._items.popleft()
        loop = asyncio.get_running_loop()
        waiter, start = loop.create_future(), loop.time()
        self._waiters[waiter] = None
        if self._items:
            self._hand_out()
        elif self._ending is not None:
            self._fail_waiters(self._ending_error())
        else:
            self._start_reader(self._serve)
        try:
            if waiter.done() and self._items:
                await asyncio.sleep(0)
            element: T = await waiter
        except asyncio.CancelledError:
            self._waiters.pop(waiter, None)
            if waiter.done() and not waiter.cancelled() and waiter.exception() is None:
                self._take_back(waiter.result())
            raise
        except EndOfSequence:
            if at_end is not None:
                raise at_end from None
            raise
        finally:
            stats.wait += loop.time() - start
        stats.elements += 1
        self._streak = 0
        return element

    def _take_back(self, element: T) -> None:
        self._session.put_back(element)
        self._hand_out()

    def _hand_out(self) -> None:
        while self._items and self._waiters:
            if not (waiter := self._waiters.popitem(last=False)[0]).done():
                waiter.set_result(self._items.popleft())

    async def _serve(self) -> None:
        while self._waiters:
            await self._gather(1)
            if not self._items:
                await asyncio.sleep(0)  # One that was served just now may yet be cancelled.
            if not self._items:
                self._session.put_back(await anext(self._iterator))  # Raises the end or the error.
            self._hand_out()

    def _fail_waiters(self, error: BaseException) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popitem(last=False)[0]).done():
                waiter.set_exception(error)


class _Consumer(Generic[T]):
    def __init__(self, runner: FirstComeFirstServedTaskRunner[T], stats: ConsumerStats) -> None:
        self._runner = runner
        self._stats = stats

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, T]:
        return self._runner._next(self._stats, StopAsyncIteration)

    async def aclose(self) -> None:
        """It holds nothing, so the others go on."""
