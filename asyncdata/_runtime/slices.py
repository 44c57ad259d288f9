"""Calling a sync function on a job's next inputs, for one slice of time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any

from asyncdata._runtime.attempts import is_awaitable
from asyncdata._runtime.batch_arrays import LARGE
from asyncdata._runtime.call_loop import NOTHING, call_warily
from asyncdata._runtime.call_spec import PureFunction
from asyncdata._runtime.job import Job, part
from asyncdata._runtime.placement import CHEAP_CALL, CHEAP_LONE_CALL
from asyncdata._runtime.signal import Doorbell
from asyncdata._runtime.sizes import quick_sizer, size_of

if TYPE_CHECKING:
    from asyncdata._runtime.calls import Calls

SMALL_RESULT = 1024  # Bytes, up to which results need no watching.


class Slicer:
    """Remembers the type of the latest result, so that those like it need no further look."""

    def __init__(self) -> None:
        self._plain_type: type | None = None
        self._quick_size: Callable[[Any], int] | None = None

    def _call_each(
        self, calls: Calls, job: Job, inputs: Iterator[Any], bell: Doorbell | None
    ) -> Any:
        arguments = (calls.fn, inputs, job.results, self._plain_type, bell)
        if self._quick_size is None:
            return calls.placement.call_each(*arguments)
        largest = 2 * max(calls.meter.element_bytes, SMALL_RESULT)
        return call_warily(*arguments, perf_counter() + 2 * calls.slice, self._quick_size, largest)

    def run(self, calls: Calls, job: Job, on_thread: bool) -> None:
        results, bell = job.results, calls.bell if on_thread else None
        done = len(results)
        count = max(1, min(calls.placement.calls_in(calls.slice), calls.calls_allowed(job)))
        watch = calls.reuse if calls.reuse is not None and calls.reuse.left > 0 else None
        count = 1 if watch else count
        due, start = part(job.inputs, done, count), perf_counter()
        computes = isinstance(calls.fn, PureFunction) and calls.fn._only_computes
        cpu = thread_time() if on_thread or computes else 0.0
        if len(due) > 1 and isinstance(calls.fn, PureFunction):
            with suppress(Exception):
                results += calls.fn._call_many(due) or ()
        inputs = iter(due if len(results) == done else ())
        try:
            while (odd := self._call_each(calls, job, inputs, bell)) is not NOTHING:
                if is_awaitable(odd):
                    calls.placement.awaits = True
                    job.unsettled = odd
                    break
                if calls.wants_truth and not isinstance(odd, int):
                    odd = bool(odd)  # Here, since it can fail, as for an array.
                self._plain_type, self._quick_size = type(odd), quick_sizer(odd)
                results.append(odd)
                if self._quick_size is not None or (bell is not None and bell.urgent):
                    break
        except BaseException as error:
            if on_thread and calls.moved_by(error):
                return
            calls.failed(job, error)
        if made := len(results) - done:
            seconds = perf_counter() - start
            if watch and not job.failed:
                watch.see(results[-1])
            cpu = thread_time() - cpu if on_thread or computes else seconds
            cheap_below = CHEAP_CALL if calls.concurrent else CHEAP_LONE_CALL
            # Counting a parser's waits for the GIL would shrink its slices, and so add waits.
            calls.placement.record(made, cpu if computes else seconds, cheap_below)
            calls.meter.time(made, seconds)
            calls.meter.cpu += cpu
            unmeasured = not calls.concurrent or not calls.meter.element_bytes
            if self._quick_size is not None and unmeasured:
                calls.meter.element_bytes = size_of(results[-1])
            if calls.arrays is not None and on_thread and calls.meter.element_bytes >= LARGE:
                for at in range(max(done, job.taken), done + made):
                    results[at] = calls.arrays.place(job.position + at, results[at])
