"""The library's exceptions, and the envelope in which an error travels between stages."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from asyncdata._base.descriptors import ran_out
from asyncdata._base.pickling import portable, survives

logger = logging.getLogger("asyncdata")


class AsyncDataError(Exception):
    """Base of the library's own errors. A user function's exception is never wrapped in it.

    >>> issubclass(ad.DataLossError, ad.AsyncDataError)
    True
    """


class DataLossError(AsyncDataError):
    r"""A file or record is corrupt or cut off. The good records before it were delivered.

    >>> _ = Path("a.jsonl").write_text('1\n{"cut\n3\n')
    >>> list(ad.read_jsonl("a.jsonl").ignore_errors(ad.DataLossError))
    [1, 3]
    """


class UnclearFileError(DataLossError, ValueError):
    """A file may be sound, but cannot be read without an argument that the message names."""


class StateError(AsyncDataError):
    """An iterator's state cannot be saved, or does not fit the pipeline that was to restore it.

    >>> with ad.range(4).open_sync() as it:
    ...     state = it.state_dict()
    >>> try:
    ...     ad.range(4).batch(2).open_sync(state)
    ... except ad.StateError:
    ...     print("it is another pipeline's")
    it is another pipeline's
    """


class ForkedError(AsyncDataError, RuntimeError):
    """Something that does not survive a fork was used in a forked process."""


class WorkerDiedError(AsyncDataError):
    """A worker process ended during this element's call. Another takes its place.

    >>> crashing = ad.range(3).map(lambda x: os._exit(1) if x == 1 else x, executor="process")
    >>> list(crashing.ignore_errors(ad.WorkerDiedError))
    [0, 2]
    """


class RoundError(AsyncDataError):
    """A round-robin round cannot be served: it is past or too far ahead, or a consumer is missing.

    >>> async with ad.RoundRobinTaskRunner(ad.range(4), 2, timeout=0.01) as runner:
    ...     try:
    ...         await runner.get_next(0, 0)  # Consumer 1 never asks.
    ...     except ad.RoundError:
    ...         print("a consumer is missing")
    a consumer is missing
    """


class OverloadedError(AsyncDataError):
    """A `Batcher` already has `max_pending` requests. This one was not queued.

    >>> async with ad.Batcher(list, max_pending=1) as batcher:
    ...     answers = await asyncio.gather(*map(batcher.submit, "ab"), return_exceptions=True)
    >>> answers[0], type(answers[1]).__name__
    ('a', 'OverloadedError')
    """


class EndOfSequence(Exception):  # noqa: N818
    """A task runner has no more elements, or was closed. It is no failure.

    >>> async with ad.FirstComeFirstServedTaskRunner(ad.range(0)) as runner:
    ...     try:
    ...         await runner.get_next()
    ...     except ad.EndOfSequence:
    ...         print("no more")
    no more
    """


# Raised as they are, these would read as the end of the data or as a cancelled consumer.
_CONTROL_FLOW = (StopIteration, StopAsyncIteration, asyncio.CancelledError, GeneratorExit)


def add_note(error: BaseException, note: str, replacing: str | None = None) -> None:
    notes = vars(error).setdefault("__notes__", [])  # `error.add_note` fails on a frozen class.
    # One exception object can be raised again and again; its notes must not pile up.
    notes[:] = [*(old for old in notes if not old.startswith(replacing or note)), note]


class Failure(Exception):  # noqa: N818
    """An error at one position of a stream. The consumer's iterator raises the `error` inside.

    `truncates` is true if a source stopped early, and false if one element was lost. The error of a
    pure `map` has `occupies_position`: `take`, `skip` and `shard` count it as an element, so that the
    result is the same when the optimizer moves them ahead of the map.
    """

    stage = ""  # The name of the stage that failed.
    input: Any = None  # The element on which it failed. A source has none.
    # In a writer's run: the position and input of the call that a saved state would make again.
    call: tuple[int, Any] | None = None
    outputs_before = 0  # The outputs that its stage had given before this failure.
    is_reissued = False  # It comes from a state that makes its call again, so it is passed over.
    # It comes from a worker's state, and the worker's reader has it: its call is not made again.
    was_sent = False
    stored_error: Callable[[BaseException], Any] = staticmethod(portable)

    def __init__(
        self, error: BaseException, truncates: bool = False, occupies_position: bool = False
    ) -> None:
        super().__init__(error, truncates)
        self.error = error
        self.truncates = truncates
        self.occupies_position = occupies_position
        self.delivered = False
        self.step: int | None = None  # Inside a fused stage: the number of the step that failed.

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {
            "truncates": self.truncates,
            "occupies_position": self.occupies_position,
            "stage": self.stage,
            "outputs_before": self.outputs_before,
            "input": self.input if survives(self.input) else None,
        }
        if self.was_sent:
            fields["was_sent"] = True
        return Failure, (self.stored_error(self.error),), fields

    @classmethod
    def at(cls, error: BaseException, stage: str, position: int, truncates: bool) -> Failure:
        if isinstance(error, _CONTROL_FLOW):
            cause, error = error, RuntimeError(f"{stage} raised {type(error).__name__}")
            error.__cause__ = cause
        add_note(error, f"in stage {stage}, at element {position}", f"in stage {stage}, at ")
        failure = cls(error, truncates)
        failure.stage = stage
        return failure


def is_about_the_process(error: BaseException) -> bool:
    """Whether the element is not at fault, so that dropping it would lose good data."""
    return isinstance(error, StateError | ForkedError) or ran_out(error)


def failed_restore(stage: str, cause: BaseException) -> StateError:
    """For an error in a user's `load_state_dict`, which `ignore_errors` must not drop."""
    error = StateError(f"cannot restore stage {stage}: {cause!r}")
    error.__cause__ = cause
    return error


def cancelled_from_outside() -> AsyncDataError:
    return AsyncDataError("a task of the pipeline was cancelled from outside")
