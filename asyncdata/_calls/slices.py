"""Calling a sync function on a job's next inputs, for one slice of time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from time import perf_counter, thread_time
from typing import Any

from asyncdata._calls.awaitables import is_awaitable
from asyncdata._calls.call_loop import NOTHING, call_and_watch_size
from asyncdata._calls.function import FETCH_SECONDS
from asyncdata._calls.job import Job, part
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.profile import CHEAP_CALL, CHEAP_LONE_CALL
from asyncdata._elements.batch_arrays import WORTH_COPYING
from asyncdata._elements.sizes import LARGE, quick_sizer, size_of
from asyncdata._plan.call_spec import PureFunction
from asyncdata._runtime.signal import ThreadSignal


class Slicer:
    """Remembers the last result's type, to skip the check for awaitables."""

    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._function = queue.function
        # The type, and how to measure it. They change together, since threads share them.
        self._plain: tuple[type | None, Callable[[Any], int] | None] = (None, None)

    def _call_each(self, job: Job, inputs: Iterator[Any], signal: ThreadSignal | None) -> Any:
        function, (plain_type, quick_size) = self._function, self._plain
        arguments = (function.fn, inputs, job.results, plain_type, signal)
        if quick_size is None:
            return function.profile.call_each(*arguments)
        # With a lower `largest`, most runs would end on an outlier, and its size be taken for all.
        largest = max(2 * function.meter.element_bytes, LARGE)
        room = function.stage.ctx.run.read_limit(function.stage.place)
        deadline = perf_counter() + 2 * function.slice
        return call_and_watch_size(*arguments, deadline, quick_size, largest, room)

    def run_with_next_jobs(self, job: Job) -> None:
        """On a thread: one call for this job of one input, and for a share of those waiting."""
        queue, function, jobs = self._queue, self._function, [job]
        share = -(-(len(queue.waiting) + 1) // queue.limit)
        count = 1 if function.profile.awaits else min(function.calls_at_once(), share)
        while len(jobs) < count and (other := queue.next_job(False, len(jobs))):
            if other.pending is not None or len(other.inputs) > 1:
                queue.put_back(other)
                break
            jobs.append(other)
        start, cpu = perf_counter(), thread_time()
        if len(jobs) > 1 and (made := function.called_together(jobs)):
            for each, result in zip(jobs, made, strict=True):
                function.succeeded(each, self._in_its_batch(each.position, result))
            seconds = perf_counter() - start
            function.profile.record(len(jobs), seconds, cheap_below=0)
            function.meter.add_calls(len(jobs), seconds, thread_time() - cpu)
        else:
            for each in jobs:
                if each is job or not queue.signal.interrupted:
                    self.run(each, on_thread=True)
        for other in reversed(jobs[1:]):
            queue.put_back(other)
        queue.signal.results_to_skip -= len(jobs) - 1

    def run(self, job: Job, on_thread: bool) -> None:
        function, results = self._function, job.results
        signal = self._queue.signal if on_thread else None
        done = len(results)
        together = function.fetches_together and not function.profile.awaits
        fitting = function.profile.calls_in(
            FETCH_SECONDS if together and on_thread else function.slice
        )
        count = max(1, min(fitting, self._queue.admit(job)))
        watch = function.reuse if function.reuse is not None and function.reuse.left > 0 else None
        count = 1 if watch else count
        due, start = part(job.inputs, done, count), perf_counter()
        computes = function.profile.only_computes
        cpu = thread_time() if on_thread or computes else 0.0
        if len(due) > 1 and isinstance(function.fn, PureFunction):
            with suppress(Exception):
                results += function.fn._call_many(due) or ()
        elif len(due) > 1 and together:
            results += function.fetched_together(due)
        inputs = iter(due if len(results) == done else ())
        try:
            while (other := self._call_each(job, inputs, signal)) is not NOTHING:
                if is_awaitable(other):
                    function.profile.awaits = True
                    job.pending = other
                    break
                if function.wants_truth and not isinstance(other, int):
                    other = bool(other)  # Here, since it can fail, as for an array.
                self._plain = type(other), quick_sizer(other)
                results.append(other)
                if self._plain[1] is not None or (signal is not None and signal.urgent):
                    break
        except BaseException as error:
            if on_thread and function.moved_by(error):
                return
            function.failed(job, error)
        if made := len(results) - done:
            seconds = perf_counter() - start
            if watch and not job.failed:
                watch.see(results[-1])
            cpu = thread_time() - cpu if on_thread or computes else seconds
            cheap_below = CHEAP_CALL if function.concurrent else CHEAP_LONE_CALL
            # For a function that only computes, waits for the GIL are left out of its cost.
            # Counting them would shrink its slices, which would add more waits.
            function.profile.record(made, cpu if computes else seconds, cheap_below)
            function.meter.add_calls(made, seconds, cpu)
            unmeasured = not function.concurrent or not function.meter.element_bytes
            if self._plain[1] is not None and unmeasured:
                function.meter.element_bytes = size_of(results[-1])
            if on_thread and self._copies_results():
                for at in range(max(done, job.taken), done + made):
                    results[at] = self._in_its_batch(job.position + at, results[at])

    def _copies_results(self) -> bool:
        function = self._function
        return function.arrays is not None and function.meter.element_bytes >= WORTH_COPYING

    def _in_its_batch(self, position: int, result: Any) -> Any:
        arrays = self._function.arrays
        return arrays.copy_in(position, result) if arrays and self._copies_results() else result
