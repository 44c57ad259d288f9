"""A user's function as one stage calls it: where it runs, and what becomes of each outcome."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from asyncdata._base import machine
from asyncdata._calls.awaitables import needs_loop
from asyncdata._calls.job import Job
from asyncdata._calls.profile import CallProfile
from asyncdata._elements.batch_arrays import BatchArrays
from asyncdata._elements.copying import copies
from asyncdata._elements.sizes import size_of
from asyncdata._plan.call_spec import BatchRowOf, CallSpec, PureFunction
from asyncdata._plan.functions import is_async
from asyncdata._plan.node import Node
from asyncdata._runtime.host import SLICE
from asyncdata._stages.reuse import ReuseWatch
from asyncdata._stages.stage import Stage

if TYPE_CHECKING:
    from asyncdata._calls.journaling import Journaling

Where: TypeAlias = Literal["inline", "thread", "process"]
GroupCall: TypeAlias = Callable[[list[Any], BatchRowOf], list[Any]]

_MESSAGE_SECONDS = 0.04  # Makes the trip to a process about 2% of its work.
FETCH_SECONDS = 0.1  # For one `__getitems__`, which may be a query that is slow for any number.
_GROUP_SECONDS, _LARGEST_GROUP = 0.025, 16  # More gain nothing, and delay the first result.
_MESSAGE_BYTES = 1 << 22
_SERVICE_LATENCY = 4.0  # Seconds, until it has been measured.
_MOST_FIRST_TASKS, _MOST_FIRST_THREADS = 256, 64


class Wrapped(partial[Any]):
    """Its first argument is the user's function, which a worker keeps when the others change."""


def _operator(node: Node, spec: CallSpec) -> str:
    if spec.argument == "collate":
        return "collate"
    return "filter" if getattr(node, "filters", False) else node.kind  # As a fused stage may.


class Function:
    def __init__(self, stage: Stage[Any], spec: CallSpec, concurrent: bool) -> None:
        self.stage = stage
        self.spec = spec
        self.fn = spec.fn  # The stage may wrap it, to pass a resource or a random draw.
        self.meter = stage.meter
        self.profile = stage.place.slot(CallProfile)
        self.concurrent = concurrent
        self.fetches_together = False  # It is a `__getitem__` with a `__getitems__` to use.
        # For one of our functions that `_groups_calls`: gives the results of several inputs.
        self.call_group: GroupCall | None = None
        self.wants_truth = False  # Whether it is a predicate.
        self.arrays: BatchArrays | None = None
        self.reuse: ReuseWatch | None = None
        # Seconds of sync calls between two looks at the queue. Our parsers gain from more.
        self.slice = 3 * SLICE if isinstance(spec.fn, PureFunction) else SLICE
        self.asks_for_processes = spec.executor == "process" and (
            spec.reseeds or not is_async(spec.fn)
        )
        self.seed: int | None = None  # For `seed=`. Each input is then `(position, element)`.
        # The loop times a call, except that a worker process is timed by its own thread.
        self.timeout = None if self.asks_for_processes else spec.timeout
        # Whether a task of the loop's executor makes each call, and hands it to a thread or a process
        # if need be. Each result then reaches `succeeded` on the loop, before that task's next call.
        self.calls_from_tasks = self.timeout is not None or spec.tracks_calls
        self.journal: Journaling | None = None
        self._inline = spec.executor == "inline"
        self._movable = spec.executor == "auto" and spec.pure and not self.calls_from_tasks
        self.profile.movable = self._movable and spec.resource is None and concurrent
        self.profile.operator = _operator(stage.node, spec)
        self.profile.asks_for_inline, self.profile.has_pool = self._inline, spec.pool is not None
        if isinstance(spec.fn, PureFunction):
            self.profile.releases_gil = spec.fn._releases_gil
            self.profile.only_computes = spec.fn._only_computes
        if is_async(spec.fn) and not self.asks_for_processes:
            self.profile.awaits = True
        else:
            machine.raise_mmap_threshold()

    def where(self) -> Where:
        """Chooses the executor for the next job. The choice can change as calls are measured."""
        profile = self.profile
        if self.asks_for_processes:
            return "process"
        if profile.awaits or self._inline or (self._movable and profile.cheap):
            return "inline"
        moves = profile.gil_bound and self._movable and profile.movable and not profile.stays
        return "process" if moves else "thread"

    def protect_inputs(self) -> None:
        """A writer stores the inputs of running and failed calls, which the function may change."""
        if not self.asks_for_processes:
            fn = self.fn
            self.fn = lambda given: fn(copies([given])[0])

    def is_sync_on_loop(self) -> bool:
        """Whether it can be called on many inputs in a row, with no task."""
        return not (self.profile.awaits or self.calls_from_tasks) and self.where() == "inline"

    def calls_to_fill_limit(self) -> int:
        """Where `AUTOTUNE` starts. The limit would go unused while the tuner doubled up to it."""
        if self.spec.limit is None or self.where() == "process":
            return 0
        quota = self.spec.limit._quota
        most = _MOST_FIRST_TASKS if self.profile.awaits else _MOST_FIRST_THREADS
        return int(min((quota.calls or math.inf) / quota.per * _SERVICE_LATENCY, most))

    def calls_per_message(self) -> int:
        """How many inputs to send to a worker process at once."""
        fitting = _MESSAGE_BYTES // max(self.meter.element_bytes, 1)
        quick = self.profile.calls_in(FETCH_SECONDS if self.fetches_together else _MESSAGE_SECONDS)
        return max(1, min(quick, fitting, self.stage.ctx.run.max_read_ahead))

    def calls_at_once(self) -> int:
        """How many jobs of one input a worker takes together."""
        if self.fetches_together or self.where() == "process":
            return self.calls_per_message()
        if self.call_group is None:
            return 1
        return min(self.calls_per_message(), self.profile.calls_in(_GROUP_SECONDS), _LARGEST_GROUP)

    def called_together(self, jobs: list[Job]) -> list[Any]:
        """The results of jobs of one input. With none, each input gets a call of its own."""
        inputs, arrays = [job.inputs[0] for job in jobs], self.arrays
        if self.call_group is None:
            return self.fetched_together(inputs)
        with suppress(Exception):
            return self.call_group(
                inputs, lambda at, *array: arrays and arrays.row(jobs[at].position, *array)
            )
        return []

    def fetched_together(self, indices: list[Any]) -> list[Any]:
        getter: Any = self.fn
        with suppress(Exception, SystemExit):
            results = getter.__self__.__getitems__(indices.copy())
            if type(results) is list and len(results) == len(indices):
                return results
            self.fetches_together = False  # It collates them.
        return []

    def moved_by(self, error: BaseException) -> bool:
        """Moves the function to the loop if its first calls fail because their thread has none."""
        # A call that began on a thread may fail after the others have moved, and been timed.
        first = self.profile.awaits or not self.profile.cost
        if self.spec.executor == "auto" and first and needs_loop(error):
            self.profile.wanted_loop = self.profile.awaits = True
            return True
        return False

    def recalled(self, job: Job, journal: Journaling) -> bool:
        """Whether the job's next input has got its outcome without a call."""
        try:
            job.results.extend(kept := journal.recall(job))
        except Exception as error:
            self.give_up(job, error)
            return True
        return bool(kept)

    def succeeded(self, job: Job, result: Any) -> None:
        try:
            if self.journal is not None:
                self.journal.keep(job, result)
            job.results.append(bool(result) if self.wants_truth else result)
        except Exception as error:
            self.give_up(job, error)
        if len(job.inputs) > 1:
            self.meter.element_bytes = size_of(result)

    def failed(self, job: Job, error: BaseException) -> None:
        """For a first attempt. An error that is to be retried leaves the job for a task."""
        if self.spec.retry is not None and isinstance(error, self.spec.retry.on):
            job.pending = error
        else:
            self.give_up(job, error)

    def give_up(self, job: Job, error: BaseException) -> None:
        job.failed = True
        at = len(job.results)
        job.results.append(self.stage.fail_call(error, job.position + at, job.inputs[at]))
