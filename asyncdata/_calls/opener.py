"""Calling a user function that makes a dataset or an iterable."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from time import perf_counter
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from asyncdata._calls.awaitables import (
    check_first_result_on_loop,
    discard,
    is_awaitable,
    needs_loop,
)
from asyncdata._calls.profile import CallProfile
from asyncdata._plan.functions import is_async
from asyncdata._runtime.threads import Outcome, WorkerThread, resolve
from asyncdata._stages.stage import Stage

_CHEAP_OPEN = 100e-6  # The hand-off that it saves.
_SEQUENCES = (list, tuple, range)
GENERATORS = (GeneratorType, AsyncGeneratorType)


def is_sequence(value: object) -> bool:
    """Whether the value is in memory, so that reading it cannot block."""
    if type(value) in GENERATORS:  # The usual case, and looking up a missing attribute is slow.
        return False
    return isinstance(value, _SEQUENCES) or hasattr(type(value), "__array_interface__")


def needs_thread(value: object) -> bool:
    if type(value) is GeneratorType:
        return True
    return not (hasattr(value, "__aiter__") or is_sequence(value) or is_awaitable(value))


class Opener:
    """A sync iterable is handed over with the thread that made it, as a sqlite cursor needs."""

    def __init__(self, stage: Stage[Any], fn: Callable[..., Any], *, movable: bool) -> None:
        self._fn = fn
        self._stage = stage
        self._profile = stage.place.slot(CallProfile)
        self._movable = movable
        self._runs_no_code = is_async(fn) or inspect.isgeneratorfunction(fn)

    async def open(self, *args: Any) -> tuple[Any, WorkerThread | None]:
        profile = self._profile
        if self._runs_no_code or profile.awaits or (self._movable and profile.cheap):
            result = self._timed(args)
        else:
            outcome, thread = await self._on_thread(args)
            if thread is not None:
                return outcome.value, thread
            if outcome.error is None:
                result = outcome.value
            elif needs_loop(outcome.error):
                profile.awaits = True
                result = self._fn(*args)
                check_first_result_on_loop(self._stage, result)
            else:
                raise Raised(outcome.error)
        if not hasattr(result, "__aiter__") and is_awaitable(result):
            profile.awaits = True
            result = await result
        return result, None

    def _timed(self, args: tuple[Any, ...]) -> Any:
        start = perf_counter()
        try:
            result = self._fn(*args)
        except StopIteration as error:
            raise Raised(error) from None
        if not needs_thread(result):
            self._profile.record(1, perf_counter() - start, _CHEAP_OPEN)
        else:
            self._profile.cheap = False
        return result

    async def _on_thread(self, args: tuple[Any, ...]) -> tuple[Outcome, WorkerThread | None]:
        host = self._stage.host
        thread = WorkerThread.borrow(host, self._stage.place)
        future = host.loop.create_future()

        def returned(outcome: Outcome) -> None:
            if future.done():
                _abandon(outcome.value, thread)
            resolve(future, outcome)

        keep = False
        try:
            thread.run(lambda: self._timed(args), returned)
            outcome: Outcome = await future
            keep = outcome.error is None and needs_thread(outcome.value)
        except asyncio.CancelledError:
            if not future.cancelled():
                _abandon(future.result().value, thread)
            raise
        finally:
            if not keep:
                thread.give_back()
        return outcome, thread if keep else None


def _abandon(opened: Any, thread: WorkerThread) -> None:
    """Closes what was opened for a stage that has been closed meanwhile."""
    if is_awaitable(opened):
        discard(opened)
    elif hasattr(opened, "close") and needs_thread(opened):
        thread.clean_up(opened.close)


class Raised(Exception):  # noqa: N818
    """Carries a user's error out of a coroutine, which would rewrite a `StopIteration`."""

    def __init__(self, error: BaseException) -> None:
        self.error: BaseException = error.error if isinstance(error, Raised) else error
