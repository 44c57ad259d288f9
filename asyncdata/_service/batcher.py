"""`Batcher`: a queue of requests, a timed `batch` and a concurrent `map`."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any, Generic, NamedTuple, Self, TypeVar

from asyncdata._dataset.dataset import Dataset
from asyncdata._ops.batch import Batch
from asyncdata._ops.map import Map, MapStage
from asyncdata._runtime import checks
from asyncdata._runtime.call_spec import CallSpec, Executor
from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure, OverloadedError
from asyncdata._runtime.node import Node
from asyncdata._runtime.place import Place
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.stage import Stage
from asyncdata._runtime.stats import Stats

T = TypeVar("T")
U = TypeVar("U")


class Request(NamedTuple):
    value: Any
    answer: asyncio.Future[Any]
    came_at: float


@dataclass(frozen=True, slots=True, eq=False)
class Requests(Node):
    kind = "requests"
    queue: OrderedDict[asyncio.Future[Any], Request]
    stages: list[RequestStage]

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        self.stages.append(RequestStage(self, ctx, place))
        return self.stages[-1]


class RequestStage(Stage[Request]):
    timed_by_reads = False

    def __init__(self, node: Requests, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self.arrival = Signal(self.host)
        self.draining = False
        self._queue = node.queue

    async def _read(self, n: int) -> list[Request]:
        await self.arrival.until(lambda: self._queue or self.draining)
        return [self._queue.popitem(last=False)[1] for _ in range(min(n, len(self._queue)))]


@dataclass(frozen=True, slots=True, eq=False)
class Answer(Map):
    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return AnswerStage(self, ctx, place)


class AnswerStage(MapStage):
    """Its function gets only the values, which can cross to a process; the futures stay here."""

    def __init__(self, node: Answer, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.uses_inputs = True  # type: ignore[misc]
        self._running: dict[int, tuple[list[Any], list[asyncio.Future[Any]]]] = {}

    def _admit(self, elements: list[Any]) -> None:
        batches: list[Any] = []
        for requests in elements:
            if live := [each for each in requests if not each.answer.done()]:
                values = [each.value for each in live]
                self._running[self.admitted + len(batches)] = (
                    values,
                    [each.answer for each in live],
                )
                batches.append(values)
        super()._admit(batches)

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        for values, given in zip(inputs, results, strict=True):
            position = next(at for at, entry in self._running.items() if entry[0] is values)
            answers = self._running[position][1]
            try:
                if isinstance(given, Mapping | str | bytes) or len(given) != len(answers):
                    raise ValueError
                self._answer(position, list(given))
            except (TypeError, ValueError):
                found = (
                    f"{len(given)}"
                    if isinstance(given, list | tuple)
                    else f"a {type(given).__name__}"
                )
                self.fail(
                    ValueError(f"fn must return a list of {len(answers)} results, not {found}"),
                    position,
                )
        return [None] * len(results)

    def fail(
        self, error: BaseException, position: int | None = None, *, truncates: bool = False
    ) -> Failure:
        failure = super().fail(error, position, truncates=truncates)
        if not truncates:
            self.host.post(self._answer, position, repeat(failure.error))
        return failure

    def _answer(self, position: int, results: Any) -> None:
        for answer, result in zip(self._running.pop(position, ([], []))[1], results, strict=False):
            _settle(answer, result)


def _settle(answer: asyncio.Future[Any], result: Any) -> None:
    if answer.done():
        return
    if isinstance(result, StopIteration):
        result = RuntimeError("the result is a StopIteration")
    if isinstance(result, BaseException):
        answer.set_exception(result)
    else:
        answer.set_result(result)


class Batcher(Generic[T, U]):
    """Computes callers' requests in batches. Use it with `async with`, whose end waits for those queued.

    `fn` takes a list of inputs and returns a list of results; `concurrency`, `executor` and `resource`
    are as in `map`. A batch closes at `max_size`, or `max_wait` seconds after its first request, once a
    call is free. It holds at most `max_pending` unanswered requests.

    An exception in a result's place fails that caller; one that `fn` raises, or a list of the wrong
    length, fails that batch. A request cancelled before its batch starts is not computed.
    """

    def __init__(
        self,
        fn: Callable[..., Sequence[U | BaseException] | Awaitable[Sequence[U | BaseException]]],
        max_size: int = 32,
        max_wait: float = 0.005,
        max_pending: int = 1024,
        concurrency: int = 1,
        executor: Executor = "auto",
        resource: Callable[[], Any] | None = None,
    ) -> None:
        self._max_pending = checks.integer("max_pending", max_pending, 1)
        self._requests = Requests(OrderedDict(), [])
        sizes, wait = (
            (checks.integer("max_size", max_size, 1),),
            checks.non_negative("max_wait", max_wait),
        )
        batches = Batch(self._requests, sizes, False, list, wait, came_at=attrgetter("came_at"))
        calls = checks.integer("concurrency", concurrency, 1)
        # No more batches than calls, so that requests go on gathering while all are busy.
        answers = Answer(batches, CallSpec(fn, executor, resource=resource), calls, calls, False)
        self._iterator = Dataset[Any](answers).open()
        self._pending: set[asyncio.Future[Any]] = set()
        self._serving: asyncio.Task[None] | None = None
        self._fault: BaseException | None = None

    async def __aenter__(self) -> Self:
        if self._serving is not None:
            raise RuntimeError("a Batcher can be entered only once")
        self._iterator._start()
        self._serving = asyncio.create_task(self._serve(), name="asyncdata batcher")
        return self

    async def __aexit__(self, *_: object) -> None:
        [source] = self._requests.stages
        source.draining = True
        source.arrival.notify()
        try:
            await asyncio.shield(self._serving or asyncio.sleep(0))
        finally:
            await self._iterator.aclose()

    async def submit(self, x: T) -> U:
        """This input's result. Beyond `max_pending` it raises `OverloadedError` at once."""
        if self._fault is not None:
            raise RuntimeError("the batcher has failed") from self._fault
        if self._serving is None or self._serving.done() or self._requests.stages[0].draining:
            raise RuntimeError("submit works only inside `async with Batcher(...)`")
        if len(self._pending) >= self._max_pending:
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
        return self._iterator.stats()

    async def _serve(self) -> None:
        last: BaseException | None = None
        try:
            while True:
                try:
                    await anext(self._iterator)
                    last = None
                except StopAsyncIteration:
                    break
                except (
                    Exception
                ) as error:  # Its callers have it already, unless it was the resource's.
                    last = error
                    if self._iterator._session.stopped:
                        raise
            self._fault = None if self._requests.stages[0].draining else last
        finally:
            await asyncio.sleep(0)
            for answer in list(self._pending):
                _settle(answer, last or RuntimeError("the batcher was closed"))
