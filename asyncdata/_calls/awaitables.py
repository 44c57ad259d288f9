"""Functions that return awaitables, or that need an event loop to make them."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from time import perf_counter
from traceback import walk_tb
from types import coroutine
from typing import Any

from asyncdata._calls.profile import CallProfile
from asyncdata._runtime.meter import Meter
from asyncdata._stages.stage import Stage


def is_awaitable(value: object) -> bool:
    return hasattr(type(value), "__await__")


def needs_loop(error: BaseException | None) -> bool:
    """Whether a plain function failed on a thread as it made a task or a future to return."""
    if type(error) is not RuntimeError:
        return False
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if any("run_until_complete" in frame.f_code.co_names for frame in frames):
        return False  # It wanted a loop of its own, and would fail on ours too.
    return any(words in str(error) for words in ("no running event loop", "no current event loop"))


def check_first_result_on_loop(stage: Stage[Any], result: object) -> None:
    """Warns if a function that was moved to the loop turns out to block it."""
    stage.place.slot(CallProfile).wanted_loop = False
    if not (is_awaitable(result) or hasattr(result, "__aiter__")):
        stage.ctx.run.warn(
            (stage.place, "blocks"),
            f"the function of stage {stage.place.label} asks for an event loop, so it was called "
            "again on the pipeline's, where it blocks the loop and runs one call at a time. Make it "
            "async, or give it its own loop with asyncio.run or asyncio.new_event_loop",
        )


def discard(awaitable: object) -> None:
    """Drops a call's awaitable without a warning that it was never awaited."""
    if not asyncio.iscoroutine(awaitable):
        return
    frame = getattr(awaitable, "cr_frame", None)
    if frame is not None and frame.f_globals.get("__name__", "").startswith("asyncdata."):
        # An operator's own coroutine, whose arguments hold the user's.
        for held in list(frame.f_locals.values()):
            for each in held if isinstance(held, list) else [held]:
                discard(each)
    awaitable.close()


@coroutine
def metered(awaitable: Any, meter: Meter, stands_for: int) -> Generator[Any, Any, Any]:
    """Awaits, and counts the time for which the awaitable runs on the loop as CPU time."""
    steps = awaitable.__await__()
    step, value = steps.__next__, ()
    while True:
        start = perf_counter()
        try:
            waited_for = step(*value)
        except StopIteration as end:
            return end.value
        finally:
            meter.cpu += (perf_counter() - start) * stands_for
        try:
            yield waited_for
            step, value = steps.__next__, ()
        except BaseException as error:
            step, value = steps.throw, (error,)  # type: ignore[assignment]
