"""The stages of a `Batcher`: where requests come in, are put in batches, and are answered."""

from __future__ import annotations

import asyncio
from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Mapping, Set, Sized
from itertools import accumulate, compress, repeat
from typing import Any, NamedTuple

from asyncdata._base.errors import Failure, logger
from asyncdata._ops.batch import Batch, TimedBatchStage
from asyncdata._ops.map import Map, MapStage
from asyncdata._plan.node import Node, plan_node
from asyncdata._runtime.signal import Signal
from asyncdata._stages.stage import Stage, runs

_RECENT = 10_000  # Requests whose waits are kept.
_ZIP = "If the tuple is like (labels, scores), return list(zip(labels, scores))"


class Request(NamedTuple):
    value: Any
    answer: asyncio.Future[Any]
    came_at: float
    cost: float


@plan_node
class RequestQueue(Node):
    kind = "requests"
    queue: OrderedDict[asyncio.Future[Any], Request]
    stages: list[RequestStage]


@runs(RequestQueue)
class RequestStage(Stage[RequestQueue]):
    timed_by_reads = False

    def _setup(self, node: RequestQueue) -> None:
        self.arrival = Signal(self.host)
        self.draining = False
        self._queue = node.queue
        node.stages.append(self)

    async def _read(self, n: int) -> list[Request]:
        await self.arrival.until(lambda: self._queue or self.draining)
        return [self._queue.popitem(last=False)[1] for _ in range(min(n, len(self._queue)))]


@plan_node
class BatchByCost(Batch):
    max_cost: float = 0.0


@runs(BatchByCost)
class BatchByCostStage(TimedBatchStage):
    def _setup(self, node: Any) -> None:
        super()._setup(node)
        self._max_cost: float = node.max_cost

    def _is_full(self) -> bool:
        if not all(live := [not each.answer.done() for each in self.waiting]):
            self.waiting = list(compress(self.waiting, live))  # A cancelled request costs nothing.
            self._due = None
        return super()._is_full() or sum(each.cost for each in self.waiting) >= self._max_cost

    async def _batches(self, n: int) -> list[Any]:
        totals = list(accumulate(each.cost for each in self.waiting))
        count = max(1, bisect_right(totals, self._max_cost))
        batch, self.waiting = self.waiting[:count], self.waiting[count:]
        return [batch] if batch else []


@plan_node
class Answer(Map):
    """Calls the `Batcher`'s function."""


@runs(Answer)
class AnswerStage(MapStage):
    """Its function gets only the values, which can cross to a process; the futures stay here."""

    def _setup(self, node: Answer) -> None:
        super()._setup(node)
        self.uses_inputs = True  # type: ignore[misc]
        self._running: dict[int, tuple[list[Any], list[asyncio.Future[Any]]]] = {}
        self.queue_waits: deque[float] = deque(maxlen=_RECENT)
        self.requests = 0  # In the batches that have started.
        self._has_warned = False

    def _admit(self, elements: list[Any]) -> None:
        batches: list[Any] = []
        now = self.host.clock()
        for requests in elements:
            if live := [each for each in requests if not each.answer.done()]:
                values, answers = [each.value for each in live], [each.answer for each in live]
                self._running[self.admitted + len(batches)] = (values, answers)
                batches.append(values)
                self.queue_waits.extend(now - each.came_at for each in live)
                self.requests += len(live)
        super()._admit(batches)

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        for values, given in zip(inputs, results, strict=True):
            position = next(at for at, entry in self._running.items() if entry[0] is values)
            answers = self._running[position][1]
            try:
                self._answer(position, _as_results(given, len(answers)))
                self._warn_of_columns(given)
            except Exception as error:
                self.fail(error, position)
        return [None] * len(results)

    def _warn_of_columns(self, given: Any) -> None:
        """It is no error, since a tuple of n results may rightly have n values in each."""
        if self._has_warned or not isinstance(given, tuple) or (count := len(given)) < 2:
            return
        if all(_is_sequence(each) and len(each) == count for each in given):
            self._has_warned = True
            logger.warning(
                f"a Batcher's fn returned a tuple of {count} sequences for {count} requests, and "
                f"each caller got one of them. {_ZIP}, or callers get each other's data. If each "
                "sequence is one caller's result, return them in a list"
            )

    def fail(
        self, error: BaseException, position: int | None = None, *, truncates: bool = False
    ) -> Failure:
        failure = super().fail(error, position, truncates=truncates)
        failure.delivered = True
        if not truncates:
            self.host.post(self._answer, position, repeat(failure.error))
        return failure

    def _answer(self, position: int, results: Any) -> None:
        for answer, result in zip(self._running.pop(position, ([], []))[1], results, strict=False):
            settle(answer, result)


def _is_sequence(given: Any) -> bool:
    # A table has a length in rows, but iterates over its columns.
    unlisted = isinstance(given, Mapping | Set | str | bytes) or hasattr(given, "columns")
    return not unlisted and isinstance(given, Sized) and getattr(given, "ndim", 1) != 0


def _as_results(given: Any, count: int) -> list[Any]:
    if not _is_sequence(given):
        raise ValueError(f"fn must return a list of {count} results, not a {type(given).__name__}")
    if len(results := [*given]) != count:
        got = f"a tuple of {len(results)}. {_ZIP}" if isinstance(given, tuple) else len(results)
        raise ValueError(f"fn must return a list of {count} results, not {got}")
    return results


def settle(answer: asyncio.Future[Any], result: Any) -> None:
    if answer.done():
        return
    if isinstance(result, StopIteration):
        result = RuntimeError("the result is a StopIteration")
    if isinstance(result, BaseException):
        answer.set_exception(result)
    else:
        answer.set_result(result)
