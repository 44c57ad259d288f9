"""`Batcher`: a queue of requests, a timed `batch` and a concurrent `map`."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, Generic, Self, TypeAlias, TypeVar, cast

from asyncdata._base import checks
from asyncdata._base.errors import Failure, OverloadedError, cancelled_from_outside
from asyncdata._dataset.dataset import Dataset
from asyncdata._ops.batch import Batch
from asyncdata._plan.call_spec import CallSpec, ExecutorName
from asyncdata._runtime.stats import Stats
from asyncdata._service.batcher_stages import Answer, AnswerStage, Request, RequestQueue, settle

T = TypeVar("T")
U = TypeVar("U")
Results: TypeAlias = Sequence[U | BaseException] | Awaitable[Sequence[U | BaseException]]

_BUSY = 0.7  # Of the time.


class Batcher(Generic[T, U]):
    """Computes callers' requests in batches. Use it with `async with`, whose end waits for those queued.

    `fn` takes a list of inputs and returns a list of results; `concurrency`, `executor` and `resource`
    are as in `map`. A batch closes at `max_size`, or `max_wait` seconds after its first request, once a
    call is free. It holds at most `max_pending` unanswered requests.

    An exception in a result's place fails that caller; one that `fn` raises, or a list of the wrong
    length, fails that batch. Entering raises an error of `resource`.
    A request cancelled before its batch starts is not computed.
    """

    def __init__(
        self,
        fn: Callable[[list[T]], Results[U]] | Callable[[list[T], Any], Results[U]],
        max_size: int = 32,
        max_wait: float = 0.005,
        max_pending: int = 1024,
        concurrency: int = 1,
        executor: ExecutorName = "auto",
        resource: Callable[[], Any] | None = None,
    ) -> None:
        self._max_pending = checks.integer("max_pending", max_pending, 1)
        self._requests = RequestQueue(OrderedDict(), [])
        sizes = (checks.integer("max_size", max_size, 1),)
        wait = checks.non_negative("max_wait", max_wait)
        batches = Batch(self._requests, sizes, False, list, wait, came_at=attrgetter("came_at"))
        calls = checks.concurrency(checks.integer("concurrency", concurrency, 1), executor)
        # No more batches than calls, so that requests go on gathering while all are busy.
        answers = Answer(batches, CallSpec(fn, executor, resource=resource), calls, calls, False)
        self._iterator = Dataset[Any](answers).open()
        self._pending: set[asyncio.Future[Any]] = set()
        self._serving: asyncio.Task[None] | None = None
        self._fault: BaseException | None = None
        self._last_error: Exception | None = None
        self._refused = 0
        self._backlog = sizes[0] * (concurrency + 1)  # Every call is busy, and a batch waits.

    async def __aenter__(self) -> Self:
        if self._iterator._session.started:
            raise RuntimeError("a Batcher can be entered only once")
        self._iterator._start()
        try:
            await self._calls.prepare()
        except BaseException as error:
            await self._iterator.aclose()
            if not isinstance(error, Failure):
                raise
            raise error.error from error.error.__cause__
        self._serving = asyncio.create_task(self._serve(), name="asyncdata batcher")
        self._iterator._session.host.when_done(self._serving, self._fail_pending)
        return self

    async def __aexit__(self, *_: object) -> None:
        [source] = self._requests.stages
        source.draining = True
        source.arrival.notify()
        try:
            if self._pending:  # Not for a call whose callers have all given up.
                await asyncio.wait(self._pending)
        finally:
            try:
                await self._iterator.aclose()
            finally:
                if self._serving is not None:
                    await asyncio.wait([self._serving])
                    if not self._serving.cancelled():
                        self._serving.result()

    @property
    def _calls(self) -> AnswerStage:
        return cast(AnswerStage, self._iterator._session.read_ahead.stage)

    async def submit(self, x: T) -> U:
        """This input's result. Beyond `max_pending` it raises `OverloadedError` at once."""
        if self._serving is not None and self._serving.cancelled():
            raise cancelled_from_outside()
        if self._fault is not None:
            raise RuntimeError("the batcher has failed") from self._fault
        if self._serving is None or self._serving.done() or self._requests.stages[0].draining:
            raise RuntimeError("submit works only inside `async with Batcher(...)`")
        if len(self._pending) >= self._max_pending:
            self._refused += 1
            raise OverloadedError(
                f"the batcher already has max_pending={self._max_pending} requests"
            )
        source = self._requests.stages[0]
        answer: asyncio.Future[U] = source.host.loop.create_future()
        self._requests.queue[answer] = Request(x, answer, source.host.clock())
        self._pending.add(answer)
        source.arrival.notify()
        try:
            return await answer
        finally:
            self._pending.discard(answer)
            self._requests.queue.pop(answer, None)

    def stats(self) -> Stats:
        """The statistics of its three stages: requests, batches and calls."""
        stats = self._iterator.stats()
        calls = stats.stages[-1]
        if self._refused:
            advice = f"it has refused {self._refused:,} so far: raise max_pending or concurrency"
        elif len(self._pending) > self._backlog:
            advice = f"{len(self._pending):,} requests wait: raise max_size or concurrency"
        elif calls.wall_time > _BUSY * calls.concurrency * stats.elapsed:
            advice = f"{calls.name} is rarely free: raise max_size or concurrency"
        else:
            return replace(stats, bottleneck=None, advice="the batcher keeps up with its callers")
        return replace(stats, bottleneck=calls, advice=advice)

    async def _serve(self) -> None:
        while True:
            try:
                await anext(self._iterator)
                self._last_error = None
            except StopAsyncIteration:
                break
            except Exception as error:  # Its callers have it already, unless it is fatal.
                self._last_error = error
                if self._iterator._session.stopped:
                    raise
        self._fault = None if self._requests.stages[0].draining else self._last_error

    def _fail_pending(self) -> None:
        """A callback, since a task that is cancelled before its first step runs no `finally`."""
        serving, error = self._serving, self._last_error
        assert serving is not None
        if serving.cancelled():
            error = cancelled_from_outside()
        elif isinstance(fault := serving.exception(), Exception):
            error = self._fault = fault
        for answer in list(self._pending):
            settle(answer, error or RuntimeError("the batcher was closed"))
