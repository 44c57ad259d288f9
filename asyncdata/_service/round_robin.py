"""`RoundRobinTaskRunner`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

from asyncdata._base import checks
from asyncdata._base.errors import EndOfSequence, RoundError, StateError
from asyncdata._dataset.dataset import Dataset
from asyncdata._runtime.buffer import pop_many
from asyncdata._service.runner import ConsumerStats, Runner
from asyncdata._stored.state import StateDict

T = TypeVar("T")

Remainder: TypeAlias = Literal["keep", "drop", "pad"]


def _listed(indices: Sequence[int]) -> str:
    more = f" and {len(indices) - 8} more" if len(indices) > 8 else ""
    return ", ".join(f"consumer {index}" for index in indices[:8]) + more


class RoundRobinTaskRunner(Runner[T]):
    """Moves consumers in lockstep. Use it with `async with`, on one event loop.

    A round starts once every consumer has asked for it, and gives the i-th of the next
    `num_consumers` elements to consumer i. It holds this round and the next, or about a millisecond's
    worth if that is more. Round numbers are labels: if the first requests span two neighbouring
    ones, the lower is served to those who asked for it, and its other slots are dropped. An
    incomplete last round is kept, dropped, or padded with None, by `remainder`.

    A consumer that is missing for `timeout` seconds, or has closed its iterator, gives those who wait
    a `RoundError`. After an error in the pipeline everyone gets that error.

    >>> async with ad.RoundRobinTaskRunner(ad.range(4), 2) as runner:
    ...     print(await asyncio.gather(runner.get_next(0, 0), runner.get_next(1, 0)))
    [0, 1]
    """

    def __init__(
        self,
        ds: Dataset[T],
        num_consumers: int,
        remainder: Remainder = "keep",
        timeout: float | None = 300.0,
        *,
        state: StateDict | Sequence[StateDict] | None = None,
        epoch: int | None = None,
    ) -> None:
        self._count = checks.integer("num_consumers", num_consumers, 1)
        self._remainder = checks.one_of("remainder", remainder, ("keep", "drop", "pad"))
        self._timeout = None if timeout is None else checks.positive("timeout", timeout)
        super().__init__(ds, state, epoch)
        self._consumers = [ConsumerStats(index) for index in range(self._count)]
        self._round: int | None = None  # The current round: the latest that has started.
        self._elements: list[Any] = []
        self._unclaimed: set[int] = set()
        self._asked: dict[int, int] = {}  # The round that each consumer waits for.
        self._waiters: dict[asyncio.Future[None], int] = {}  # Each with its round.
        self._left: set[int] = set()
        self._gave_up: set[int] = set()  # Consumers whose last wait was cancelled.
        self._iterators: dict[int, object] = {}
        self._waiting_since = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def get_next(self, consumer_index: int, round_index: int) -> T:
        """That consumer's element of that round, or `EndOfSequence`. Asking again is safe."""
        if not (
            type(consumer_index) is type(round_index) is int
            and 0 <= consumer_index < self._count
            and round_index >= 0
        ):
            consumer_index = self._checked(consumer_index)
            round_index = checks.integer("round_index", round_index, 0)
        stats = self._consumers[consumer_index]
        if round_index != self._round:
            # Asking for the loop is a system call before Python 3.12.
            loop = (
                next(iter(self._waiters)).get_loop()
                if self._waiters
                else asyncio.get_running_loop()
            )
            start = loop.time()
            self._ask(consumer_index, round_index, start)
            if round_index != self._round:
                self._waiters[waiter := loop.create_future()] = round_index
                self._watch_for_missing(loop)
                try:
                    await waiter
                except asyncio.CancelledError:
                    self._gave_up.add(consumer_index)
                    self._waiters.pop(waiter, None)
                    raise
                stats.wait += loop.time() - start
            elif self._count == 1 and not round_index % 16:
                await asyncio.sleep(0)  # A lone consumer never waits, so it yields the loop here.
        if consumer_index >= len(self._elements):
            raise EndOfSequence
        if consumer_index in self._unclaimed:
            self._unclaimed.remove(consumer_index)
            self._gave_up.discard(consumer_index)
            stats.elements += 1
        element: T = self._elements[consumer_index]
        return element

    def consumer(self, index: int, start_round: int = 0) -> _Consumer[T]:
        """An async iterator over that consumer's rounds. Closing or dropping it tells the others."""
        index = self._checked(index)
        self._left.discard(index)
        return _Consumer(self, index, checks.integer("start_round", start_round, 0))

    async def state_dict(self, drain: bool = True) -> StateDict:
        """The state after the round that is out, for `state=`. Any round number may come next."""
        state = await super().state_dict(drain)
        if unfetched := self._unclaimed & self._gave_up:
            raise StateError(f"{_listed(sorted(unfetched))} has yet to fetch round {self._round}")
        return state

    def _checked(self, index: int) -> int:
        if checks.integer("consumer_index", index, 0) >= self._count:
            raise ValueError(f"consumer_index must be below {self._count}, not {index}")
        return int(index)

    def _next_round_of(self, index: int) -> int:
        if self._round is None:
            return min(self._asked.values(), default=0)
        return self._round + (index not in self._unclaimed)

    def _ask(self, index: int, wanted: int, now: float) -> None:
        current, asked = self._round, self._asked
        if self._ending is not None and (current is None or wanted > current):
            raise self._ending_error()
        if current is not None and wanted != current + 1:
            how = "is past" if wanted < current else "is too far ahead"
            raise RoundError(
                f"round {wanted} {how}: consumer {index} asked for it during round {current}"
            )
        if current is None and asked and wanted != next(iter(asked.values())):
            low, high = min(wanted, *asked.values()), max(wanted, *asked.values())
            if high - low > 1:
                self._end(
                    RoundError(
                        f"the consumers start more than one apart, at rounds {low} and {high}"
                    )
                )
                raise self._ending_error()
        if not self._waiters:
            self._waiting_since = now
        asked[index] = wanted
        self._left.discard(index)
        if len(asked) == self._count:
            if len(self._items) >= self._count:
                self._start_round(pop_many(self._items, self._count))
            else:
                self._start_reader(self._serve)

    def _start_round(self, elements: list[Any]) -> None:
        asked = self._asked
        self._round = label = min(asked.values()) if self._round is None else self._round + 1
        self._asked = {index: wanted for index, wanted in asked.items() if wanted > label}
        self._elements = elements
        self._unclaimed = set(range(len(elements))).difference(self._asked)
        self._dropped += len(elements) - len(self._unclaimed)
        # First, so that the next round is read before the consumers are back for it.
        if len(self._items) < self._count and not self._session.stopped:
            self._session.ask_ahead(self._count)
        waiters, self._waiters = self._waiters, {}
        for waiter, wanted in waiters.items():
            if wanted > label:
                self._waiters[waiter] = wanted
                self._waiting_since = waiter.get_loop().time()
            elif not waiter.done():
                waiter.set_result(None)
        if self._waiters:
            self._watch_for_missing(asyncio.get_running_loop())

    async def _serve(self) -> None:
        while len(self._asked) == self._count and self._ending is None:
            await self._gather(self._count)
            if len(self._asked) < self._count:
                return
            if len(self._items) >= self._count:
                self._start_round(pop_many(self._items, self._count))
                continue
            last = pop_many(self._items, self._count)
            try:
                await anext(self._iterator, None)  # It raises an error that is next.
            except Exception:
                for element in reversed(last):  # So that a saved state still has them.
                    self._session.put_back(element)
                raise
            if self._ending is None and last:
                missing = self._count - len(last)
                self._dropped += len(last) * (self._remainder == "drop")
                self._padded += missing * (self._remainder == "pad")
                padding = [None] * missing * (self._remainder == "pad")
                self._start_round([] if self._remainder == "drop" else [*last, *padding])
            raise StopAsyncIteration

    def _watch_for_missing(self, loop: asyncio.AbstractEventLoop) -> None:
        """Starts the timeout. Waiters share a timer, since one each would be much slower."""
        if self._left:
            self._report_those_who_left()
        if self._timer is None and self._timeout is not None and self._waiters:
            due = self._waiting_since + self._timeout
            self._timer = loop.call_at(due, self._call_back, self._check, loop)

    def _check(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        missing = [index for index in range(self._count) if index not in self._asked]
        if missing and self._timeout and loop.time() >= self._waiting_since + self._timeout - 1e-3:
            self._fail_waiters(
                RoundError(
                    f"{_listed(missing)} did not ask for the round within {self._timeout:g} s"
                )
            )
        elif missing:
            self._watch_for_missing(loop)

    def _leave(self, index: int) -> None:
        self._left.add(index)
        self._report_those_who_left()

    def _dropped_iterator(self, index: int, token: object, next_round: int) -> None:
        # Unless another iterator, or `get_next`, has taken over.
        if self._iterators.get(index) is token and (
            self._round is None or next_round >= self._round
        ):
            self._leave(index)

    def _report_those_who_left(self) -> None:
        if self._waiters and (gone := sorted(self._left.difference(self._asked))):
            self._fail_waiters(RoundError(f"{_listed(gone)} has left, so the round cannot start"))

    def _fail_waiters(self, error: BaseException) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        waiters, self._waiters = self._waiters, {}
        for waiter in waiters:
            if not waiter.done():
                with suppress(RuntimeError):  # Its loop has closed.
                    waiter.set_exception(error)


class _Consumer(Generic[T]):
    def __init__(self, runner: RoundRobinTaskRunner[T], index: int, start: int) -> None:
        self._runner, self._index, self._round = runner, index, start
        self._token = runner._iterators[index] = object()
        self._loop: asyncio.AbstractEventLoop | None = None
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        self._loop = self._loop or asyncio.get_running_loop()
        if not self._closed:
            try:
                element = await self._runner.get_next(self._index, self._round)
            except EndOfSequence:
                self._closed = True
            else:
                self._round += 1
                return element
        raise StopAsyncIteration

    async def aclose(self) -> None:
        if not self._closed:
            self._closed = True
            self._runner._leave(self._index)

    def __del__(self) -> None:
        if not self._closed and self._loop is not None:
            runner, details = self._runner, (self._index, self._token, self._round)
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(
                    runner._call_back, runner._dropped_iterator, *details
                )
