"""`Batcher`: a queue of requests, a timed `batch` and a concurrent `map`."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Generic, Self, TypeAlias, TypeVar, cast

from asyncdata._base import checks, text
from asyncdata._base.errors import Failure, OverloadedError, cancelled_from_outside
from asyncdata._dataset.dataset import Dataset
from asyncdata._ops.batch import Batch
from asyncdata._plan.call_spec import CallSpec, ExecutorName
from asyncdata._plan.functions import sync_function
from asyncdata._runtime.stats import Stats
from asyncdata._service.batcher_stages import (
    Answer,
    AnswerStage,
    BatchByCost,
    Request,
    RequestQueue,
    settle,
)

T = TypeVar("T")
U = TypeVar("U")
Results: TypeAlias = Sequence[U | BaseException] | Awaitable[Sequence[U | BaseException]]

_BUSY = 0.7  # Of the time.
_FULL = 0.9  # Of `max_size`, on average.
_RECENT = 30.0  # Seconds for which a refusal decides the advice.
_KEEPS_UP = "the batcher keeps up with its callers"


@dataclass(frozen=True)
class BatcherStats(Stats):
    """`pending` requests are unanswered now, and `refused` ones got an `OverloadedError`.

    A queue wait is the seconds from `submit` to the start of the batch, over the last 10,000 requests.
    """

    pending: int
    refused: int
    queue_wait_p50: float
    queue_wait_p99: float
    mean_batch_size: float

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\n{self.pending:,} pending, {self.refused:,} refused; "
            f"mean batch size {self.mean_batch_size:.1f}; queue wait "
            f"p50 {text.duration(self.queue_wait_p50)}, p99 {text.duration(self.queue_wait_p99)}"
        )


class Batcher(Generic[T, U]):
    """Computes callers' requests in batches. Use it with `async with`, whose end waits for those queued.

    `fn` takes a list of inputs and returns a list of results; `concurrency`, `executor` and `resource`
    are as in `map`, but `concurrency` is not tuned, so it cannot be `AUTOTUNE`. A batch closes at
    `max_size`, or `max_wait` seconds after its first request, once a call is free. It holds at most
    `max_pending` unanswered requests.

    With `cost`, a batch also closes before the sum of `cost(x)` would pass `max_cost`, and a request
    over that goes alone. `timeout` is seconds for a call of `fn`, without the wait before it.

    An exception in a result's place fails that caller; one that `fn` raises, or a list of the wrong
    length, fails that batch. Entering raises an error of `resource`.
    A request cancelled before its batch starts is not computed.

    >>> async with ad.Batcher(lambda xs: [x * 2 for x in xs]) as batcher:
    ...     print(await asyncio.gather(batcher.submit(1), batcher.submit(2)))
    [2, 4]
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
        *,
        cost: Callable[[T], float] | None = None,
        max_cost: float | None = None,
        timeout: float | None = None,
    ) -> None:
        if (cost is None) != (max_cost is None):
            raise ValueError("cost and max_cost go together: give both or neither")
        self._cost = None if cost is None else sync_function("cost", cost)
        self._max_pending = checks.integer("max_pending", max_pending, 1)
        self._requests = RequestQueue(OrderedDict(), [])
        self._max_size = checks.integer("max_size", max_size, 1)
        wait = checks.non_negative("max_wait", max_wait)
        kind: Callable[..., Batch] = Batch
        if max_cost is not None:
            kind = partial(BatchByCost, max_cost=checks.positive("max_cost", max_cost))
        batches = kind(
            self._requests, (self._max_size,), False, list, wait, came_at=attrgetter("came_at")
        )
        if concurrency == checks.AUTOTUNE:
            raise ValueError("a Batcher's concurrency is not tuned: give a number, not AUTOTUNE")
        calls = checks.concurrency(checks.integer("concurrency", concurrency, 1), executor)
        # No more batches than calls, so that requests go on gathering while all are busy.
        call = CallSpec(fn, executor, resource=resource, timeout=timeout)
        answers = Answer(batches, call, calls, calls, False)
        self._iterator = Dataset[Any](answers).open()
        self._pending: set[asyncio.Future[Any]] = set()
        self._serving: asyncio.Task[None] | None = None
        self._fault: BaseException | None = None
        self._last_error: Exception | None = None
        self._refused = 0
        self._refused_at = 0.0
        self._backlog = self._max_size * (concurrency + 1)  # A batch in each call, and one more.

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
        source = self._requests.stages[0]
        if asyncio.get_running_loop() is not source.host.loop:
            raise RuntimeError(
                "submit was called from another event loop than the Batcher's. In a web service, "
                "await it in an `async def` handler"
            )
        if len(self._pending) >= self._max_pending:
            self._refused += 1
            self._refused_at = source.host.clock()
            raise OverloadedError(
                f"the batcher already has max_pending={self._max_pending} requests"
            )
        cost = 0.0 if self._cost is None else checks.non_negative("a cost", self._cost(x))
        answer: asyncio.Future[U] = source.host.loop.create_future()
        self._requests.queue[answer] = Request(x, answer, source.host.clock(), cost)
        self._pending.add(answer)
        source.arrival.notify()
        try:
            return await answer
        finally:
            self._pending.discard(answer)
            self._requests.queue.pop(answer, None)

    def stats(self) -> BatcherStats:
        """The statistics of its three stages: requests, batches and calls."""
        stats = self._iterator.stats()
        calls, waits, mean_size = stats.stages[-1], [0.0], 0.0
        if self._serving is not None and (stage := self._calls).admitted:
            waits, mean_size = sorted(stage.queue_waits), stage.requests / stage.admitted
        is_busy = calls.wall_time > _BUSY * calls.concurrency * stats.elapsed
        advice = self._advice(calls.name, is_busy, mean_size)
        bottleneck = None if advice == _KEEPS_UP else calls
        return BatcherStats(
            **vars(replace(stats, bottleneck=bottleneck, advice=advice)),
            pending=sum(not answer.done() for answer in list(self._pending)),
            refused=self._refused,
            queue_wait_p50=waits[len(waits) // 2],
            queue_wait_p99=waits[len(waits) * 99 // 100],
            mean_batch_size=mean_size,
        )

    def _advice(self, name: str, is_busy: bool, mean_size: float) -> str:
        """It names a limit on batches only if that may be what closes them."""
        is_full = mean_size > _FULL * self._max_size
        limit = "max_size" if is_full or self._cost is None else "max_cost"
        if self._refused and self._calls.host.clock() - self._refused_at < _RECENT:
            return f"it has refused {self._refused:,} so far: raise max_pending or concurrency"
        if len(self._pending) > self._backlog:
            return f"{len(self._pending):,} requests wait: raise {limit} or concurrency"
        if not is_busy:
            return _KEEPS_UP
        if is_full or self._cost is not None:
            return f"{name} is rarely free: raise {limit} or concurrency"
        return f"{name} is rarely free: raise concurrency"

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
