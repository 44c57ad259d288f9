"""What the two task runners share: the pipeline, its end, and statistics for each consumer."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from asyncdata._base import checks, text
from asyncdata._base.errors import EndOfSequence, cancelled_from_outside
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.rollouts import refuse_rollout
from asyncdata._runtime.stats import Stats
from asyncdata._stored.state import StateDict

T = TypeVar("T")


@dataclass
class ConsumerStats:
    """`wait` is the seconds for which it has waited."""

    index: int | None
    elements: int = 0
    wait: float = 0.0


@dataclass(frozen=True)
class RunnerStats(Stats):
    """The pipeline's statistics, each consumer's, and the rounds' dropped and padded slots."""

    consumers: list[ConsumerStats]
    dropped: int
    padded: int

    def __str__(self) -> str:
        rows = [
            [
                "get_next" if each.index is None else str(each.index),
                f"{each.elements:,}",
                text.duration(each.wait),
            ]
            for each in self.consumers
        ]
        table = text.table([["consumer", "elements", "wait"], *rows])
        return f"{super().__str__()}\n{table}\ndropped: {self.dropped}, padded: {self.padded}"


class Runner(Generic[T]):
    """Elements stay in the iterator's buffer until they are handed out, so its state covers them."""

    def __init__(
        self, ds: Dataset[T], state: StateDict | Sequence[StateDict] | None, epoch: int | None
    ) -> None:
        refuse_rollout(checks.instance("ds", ds, Dataset)._node, type(self).__name__)
        self._iterator = ds.open(state, epoch)
        self._session = self._iterator._session
        self._items: deque[T] = deque()
        self._consumers: list[ConsumerStats] = []
        self._dropped = self._padded = 0
        self._ending: tuple[BaseException, TracebackType | None] | None = None
        self._reader: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes the pipeline. Whoever waits, or asks later, gets `EndOfSequence`."""
        self._end(EndOfSequence("the runner was closed"))
        self._items = deque()
        try:
            await self._iterator.aclose()
        finally:
            if self._reader is not None:
                self._reader.cancel()

    async def state_dict(self, drain: bool = True) -> StateDict:
        """The state after the elements that have gone out, for `state=`. As an iterator's."""
        await asyncio.sleep(0)  # Waiters just served take their elements, or give them back.
        return await self._iterator.state_dict(drain)

    def stats(self) -> RunnerStats:
        """The pipeline's statistics, and `consumers`, `dropped` and `padded`."""
        consumers = [ConsumerStats(**vars(each)) for each in self._consumers]
        return RunnerStats(
            **vars(self._iterator.stats()),
            consumers=consumers,
            dropped=self._dropped,
            padded=self._padded,
        )

    def _end(self, error: BaseException) -> None:
        self._ending = self._ending or (error, error.__traceback__)
        self._fail_waiters(self._ending_error())

    def _ending_error(self) -> BaseException:
        assert self._ending is not None
        error, traceback = self._ending
        return error.with_traceback(traceback)

    def _fail_waiters(self, error: BaseException) -> None:
        raise NotImplementedError

    def _start_reader(self, serve: Any) -> None:
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._guarded(serve), name="asyncdata runner")
            self._reader.add_done_callback(partial(self._call_back, self._reader_ended))

    def _call_back(self, callback: Callable[..., object], *args: Any) -> None:
        """Every callback runs in here, so that its error reaches the consumers."""
        try:
            callback(*args)
        except Exception as error:
            self._end(error)

    def _reader_ended(self, reader: asyncio.Task[None]) -> None:
        if reader.cancelled():
            self._end(cancelled_from_outside())
        elif (error := reader.exception()) is not None:
            self._end(error)

    async def _guarded(self, serve: Any) -> None:
        try:
            await serve()
        except StopAsyncIteration:
            self._end(EndOfSequence())
        except EndOfSequence as error:  # Raised by a user's function, so it is not the end.
            wrapped = RuntimeError("the pipeline raised EndOfSequence")
            wrapped.__cause__ = error
            self._end(wrapped)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._end(error)

    async def _gather(self, count: int) -> None:
        """Waits until the buffer has so many elements, or an end or an error is next."""
        session, news = self._session, self._iterator._start()
        if session.run.aborted is not None:
            return
        buffer, session.read_ahead.at_least = session.read_ahead.buffer, count
        self._items = buffer.items
        while len(buffer.items) < count and not (buffer.ended or buffer.failure or session.stopped):
            if session.run.aborted is not None:
                return
            session.ask(max(count, session.begin_wait()))
            try:
                await news.wait()
            finally:
                session.end_wait()
