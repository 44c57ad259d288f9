"""One call seen through from the loop: awaiting it, timing it out, trying it again."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from functools import partial
from time import perf_counter
from traceback import walk_tb
from types import coroutine
from typing import TYPE_CHECKING, Any

from asyncdata._runtime import limits
from asyncdata._runtime.call_spec import wait_before_retry
from asyncdata._runtime.crew import being_cancelled
from asyncdata._runtime.errors import logger
from asyncdata._runtime.threads import Outcome, resolve

if TYPE_CHECKING:
    from asyncdata._runtime.calls import Calls
    from asyncdata._runtime.meter import Meter
    from asyncdata._runtime.stage import Stage

_STUCK = 2.0  # Seconds.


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
    """For a function that `needs_loop` has moved. One that gives nothing to await is blocking it."""
    stage.place.placement.wanted_loop = False
    if not (is_awaitable(result) or hasattr(result, "__aiter__")):
        stage.ctx.run.warn(
            (stage.place, "blocks"),
            f"the function of stage {stage.place.label} asks for an event loop, so it was called "
            "again on the pipeline's, where it blocks the loop and runs one call at a time. Make it "
            "async, or give it its own loop with asyncio.run or asyncio.new_event_loop",
        )


def discard(unsettled: object) -> None:
    """Drops a call's awaitable without a warning that it was never awaited."""
    if not asyncio.iscoroutine(unsettled):
        return
    frame = getattr(unsettled, "cr_frame", None)
    if frame is not None and frame.f_globals.get("__name__", "").startswith("asyncdata."):
        # An operator's own coroutine, whose arguments hold the user's.
        for held in list(frame.f_locals.values()):
            for each in held if isinstance(held, list) else [held]:
                discard(each)
    unsettled.close()


@coroutine
def metered(awaitable: Any, meter: Meter, stands_for: int) -> Generator[Any, Any, Any]:
    """Awaits, and books the time for which that holds the loop as CPU time."""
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


async def attempt_all(calls: Calls, element: Any, first: Any) -> Outcome:
    """`first` is what a first attempt has given already: an awaitable, an error, or None."""
    retry = calls.spec.retry
    fn = calls.remote() if calls.in_processes else calls.fn
    failed = 0
    while True:
        if isinstance(first, BaseException):
            outcome = Outcome(error=first)
        else:
            outcome = await _attempt(calls, partial(fn, element), first)
        first = None
        failed += 1
        if retry is None or failed >= retry.attempts or not isinstance(outcome.error, retry.on):
            return outcome
        if calls.closed:
            return outcome
        calls.meter.retries += 1
        await asyncio.sleep(wait_before_retry(retry, failed))


async def _attempt(calls: Calls, call: Callable[[], Any], result: Any) -> Outcome:
    try:
        if result is None and not calls.runs_on_loop():
            outcome = await _attempt_on_thread(calls, call)
            if outcome.error is None:
                result = outcome.value
            elif calls.moved_by(outcome.error):
                result = call()
            else:
                return outcome
        elif result is None:
            result = call()
        if calls.placement.wanted_loop:
            check_first_result_on_loop(calls.stage, result)
        if is_awaitable(result):
            calls.placement.awaits = True
            result = await _limited(calls, result)
    except BaseException as error:
        if being_cancelled(error):
            raise
        return Outcome(error=error)
    return Outcome(result)


async def _attempt_on_thread(calls: Calls, call: Callable[[], Any]) -> Outcome:
    # A thread whose call timed out is still out, and counts against the concurrency.
    while len(calls.threads) >= min(calls.limit, limits.THREADS):
        waiter = calls.retired.wait()
        if not (await asyncio.wait([waiter], timeout=_STUCK + (calls.timeout or 0)))[0]:
            _warn_of_stuck_threads(calls)
            await waiter
    future: asyncio.Future[Outcome] = calls.host.loop.create_future()

    def returned(outcome: Outcome) -> None:
        if future.done():
            discard(outcome.value)
        resolve(future, outcome)

    calls.run_on_thread(call, returned)
    outcome: Outcome = await _limited(calls, future)
    return outcome


def _warn_of_stuck_threads(calls: Calls) -> None:
    if calls.threads and calls.timeout is not None and not calls.warned:
        calls.warned, thread = True, next(iter(calls.threads))
        logger.warning(
            "%s is stalled: all its threads are in calls that timed out, and cannot be interrupted. "
            'executor="process" can end such calls. One is at:\n%s',
            thread.thread.name,
            thread.whereabouts(),
        )


def _limited(calls: Calls, awaitable: Any) -> Any:
    seconds = calls.timeout
    return awaitable if seconds is None else calls.host.stall_clock.limit(awaitable, seconds)
