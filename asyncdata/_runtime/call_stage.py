"""The stage behind `map`, `filter` and every operator that calls a function on each element."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from asyncdata._runtime.call_spec import CallSpec, is_async
from asyncdata._runtime.calls import Calls
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.crew import Pending, Work
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.job import Job, part
from asyncdata._runtime.node import UnaryNode, plan_node
from asyncdata._runtime.resource import resource_of
from asyncdata._runtime.signal import LINGER, Signal
from asyncdata._runtime.sizes import size_of
from asyncdata._runtime.stage import Saved, UnaryStage

if TYPE_CHECKING:
    from collections.abc import Hashable

    from asyncdata._runtime.context import Context, Run
    from asyncdata._runtime.place import Place, Setting

T = TypeVar("T")

_ASYNC_CONCURRENCY = 64
_FIRST_ASYNC_CONCURRENCY = 32  # When it is tuned from there.
_WINDOW_PER_CALL = 4  # Lets later calls go on while an early one is slow.
_JOB_SECONDS = 0.01  # Makes a hand-off about 1% of a sequential job.
_WINDOW_SECONDS = 0.05


@plan_node
class CallNode(UnaryNode):
    call: CallSpec

    @property
    def label(self) -> str:
        return self.call.label(self.kind)

    @property
    def identity(self) -> Hashable:
        return (self.kind, self.call.identity)

    @property
    def signature(self) -> str:
        return f"{self.label} {self.arguments}" if self.arguments else self.label

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.call.fn, self.call.resource)

    @property
    def has_effects(self) -> bool:
        return not self.call.pure


def _first_concurrency(run: Run, waits: bool) -> int:
    if waits:
        return _FIRST_ASYNC_CONCURRENCY if run.autotune else _ASYNC_CONCURRENCY
    return max(1, round(run.cpu_budget))


class CallStage(UnaryStage[T]):
    """Holds a window of jobs between its input and its reader.

    With no concurrency, a read takes in one job, as large as the demand. With concurrency, a
    feeder task keeps the window full, one job for each element.
    """

    kept: ClassVar[tuple[str, ...]] = ("admitted",)
    timed_by_reads = False
    uses_inputs: ClassVar[bool] = False  # Whether `_outputs` looks at them.
    wants_truth: ClassVar[bool] = False  # Whether the function is a predicate.

    def __init__(
        self,
        node: CallNode,
        ctx: Context,
        place: Place,
        concurrency: int | None = None,
        buffer_size: int | None = None,
        deterministic: bool | None = None,
    ) -> None:
        super().__init__(node, ctx, place)
        self.admitted = 0
        self._node = node
        self._concurrency: Setting | None = None
        if concurrency is not None:
            start = _first_concurrency(ctx.run, is_async(node.call.fn) or place.placement.awaits)
            self._concurrency = place.setting("concurrency", concurrency, start)
            self._concurrency.most = buffer_size if buffer_size != AUTOTUNE else None
        self._buffer_size = buffer_size or AUTOTUNE
        self._calls = Calls(self, node.call, self._concurrency)
        self._calls.wants_truth = self.wants_truth
        self._window: dict[Job, None] = {}
        self._in_window = 0
        self._next: deque[Job] = deque()  # Jobs in the order of delivery.
        self._ordered = concurrency is None or ctx.ordered(deterministic)
        self._held_back: deque[Job] = deque()  # Input errors, which never overtake an element.
        if not self._ordered:
            self._calls.finished = self._next
        self._started = False
        self._input_ended = False
        self._input_bytes = 0
        self._bytes_taken = 0
        self._demand = 0
        self._space = Signal(self.host)
        self._feeder: Work | None = None

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[T]:
        return results

    def _function(self) -> Any:
        """What the workers call on each input, with any resource after it."""
        return self._node.call.fn

    def _prepare(self, position: int, elements: list[Any]) -> list[Any]:
        """Turns the elements from `position` on into the function's inputs."""
        return elements

    @property
    def busy(self) -> bool:
        return self._feeder is None and (self._calls.workers > 0 or self.input.busy)

    async def prepare(self) -> None:
        """Enters the resource and starts the feeder. The first read does so, if nobody else has."""
        fn = self._calls.fn = self._function()
        if self._node.call.resource is not None and not self._calls.in_processes:
            value = await resource_of(self, self._node, self._node.call.resource)
            self._calls.fn = lambda element: fn(element, value)
        if self.closed:  # A Batcher prepares in its user's task, which a close does not cancel.
            return
        self._started = True
        if self._concurrency is not None:
            self.place.holders.add(self)
            self.place.retuned.add(self._retuned)
            self._feeder = self.host.crew.start(self._feed)
        self._calls.staff()

    async def _read(self, n: int) -> list[T]:
        if not self._started:
            await self.prepare()
        calls = self._calls
        self._demand = n
        while True:
            if self._next or self._held_back:
                try:
                    items = self._collect(n)
                finally:
                    self._made_room()
                if items:
                    self.ended = self._input_ended and not self._window
                    return items
            if not self._window and self._input_ended:
                return []
            if not self._window and self._feeder is None:
                self._admit(await self.input.read(self._job_size(n)))
                continue
            calls.staff(starved=True)
            if self._feeder is not None and self.needed > 1:
                finished = self._in_window - len(calls.todo) - calls.workers
                calls.bell.patience = min(
                    self.needed - finished - calls.workers, len(calls.todo) // 2
                )
            cheap = 0 < calls.placement.cost < LINGER / 4
            await calls.bell.collect(self._ready, cheap and n > 1 and bool(calls.threads))

    def _job_size(self, n: int) -> int:
        calls = self._calls
        n = min(n, calls.placement.calls_in(calls.slice if calls.runs_inline() else _JOB_SECONDS))
        n = min(n, self.ctx.run.options.max_read_ahead or n)
        return n if self._buffer_size == AUTOTUNE else min(n, self._buffer_size)

    def _ready(self) -> bool:
        if self._next:
            job = self._next[0]
            if job.taken < len(job.results) and (self._feeder is None or job.nbytes is not None):
                return True
        if not self._window:
            return self._input_ended
        if self._held_back and self._held_back[0] is next(iter(self._window)):
            return True
        calls = self._calls
        return not calls.workers and bool(calls.todo) and not self.ctx.run.paused

    def _collect(self, n: int) -> list[T]:
        items: list[T] = []
        jobs = self._next
        if self._held_back and self._held_back[0] is next(iter(self._window)):
            jobs.appendleft(self._held_back.popleft())
        while jobs and len(items) < n:
            job = jobs[0]
            if self._feeder is not None and job.nbytes is None:
                break
            start = job.taken
            count = min(n - len(items), len(job.results) - start)  # A thread may add more.
            results = (
                job.results if count == len(job.inputs) else job.results[start : start + count]
            )
            if job.failed:
                good = next((i for i, r in enumerate(results) if isinstance(r, Failure)), None)
                if good == 0 and not items:
                    failure, job.results[start] = results[0], None
                    self._take(job, 1)
                    raise self._failure_for_reader(failure)
                results = results[:good]
            if not results:
                break
            inputs = part(job.inputs, start, len(results)) if self.uses_inputs else results
            self._take(job, len(results))
            if items:
                items += self._outputs(inputs, results)
            else:
                items = self._outputs(inputs, results)
        return items

    def _failure_for_reader(self, failure: Failure) -> Failure:
        return failure

    def _next_position(self) -> int:
        """Of the input whose result is next, in an ordered stage."""
        return self._next[0].position + self._next[0].taken if self._next else self.admitted

    def _take(self, job: Job, count: int) -> None:
        job.taken += count
        self._in_window -= count
        if job.taken == len(job.inputs):
            self._next.popleft()
            del self._window[job]
            self._bytes_taken += job.nbytes or 0

    def _made_room(self) -> None:
        if self._feeder is not None:
            self._calls.bytes_allowed = self._bytes_taken + self.ctx.run.byte_limit(self.place)
            self._calls.staff()
            # A turn later the consumer has these elements, so `buffer_size` is never exceeded.
            self.host.call_soon(self._space.notify)

    def _retuned(self) -> None:
        self.host.post(self._made_room)

    def _admit(self, elements: list[Any]) -> None:
        self._input_ended = self.input.finished
        if not elements:
            return
        job = Job(self.admitted, self._prepare(self.admitted, elements))
        self.admitted += len(elements)
        if self._calls.runs_inline() and not self._calls.workers:
            self._calls.run_now(job)
        self._enter(job)
        self._calls.staff()

    def _enter(self, job: Job) -> None:
        self._in_window += len(job.inputs)
        jobs = [job] if self._concurrency is None else job.split()
        self._window.update(dict.fromkeys(jobs))
        if self._ordered:
            self._next.extend(jobs)
        if not jobs[0].unfinished:
            self._calls.account_for(jobs.pop(0))
        self._calls.todo.extend(jobs)

    def _enter_failure(self, failure: Failure) -> None:
        job = Job(self.admitted, [None])
        job.results.append(failure)
        job.failed = True
        job.nbytes = 0
        self._in_window += 1
        self._window[job] = None
        (self._next if self._ordered else self._held_back).append(job)

    def _capacity(self) -> int:
        calls, run, concurrency = self._calls, self.ctx.run, self._concurrency
        if concurrency is not None and concurrency.tunable and calls.placement.awaits:
            start = _first_concurrency(run, waits=True)
            if concurrency.start != start:  # A plain function has turned out to return awaitables.
                concurrency.value = concurrency.start = start
        setting = self.place.setting("buffer_size", self._buffer_size, 0)
        if setting.tunable:
            soon = calls.limit * calls.placement.calls_in(_WINDOW_SECONDS)
            soon = max(soon, self.needed)
            asked = min(max(self._demand, setting.value * 15 // 16), soon, run.max_read_ahead)
            each = _WINDOW_PER_CALL * (calls.run_length() if calls.in_processes else 1)
            setting.value = max(each * calls.limit, asked, setting.least)
            setting.most = run.options.max_read_ahead
        size = self.meter.element_bytes + self._input_bytes
        return min(setting.value, max(1, run.byte_limit(self.place) // (size or 1)))

    def _room(self) -> int:
        return max(0, self._capacity() - self._in_window)

    async def _feed(self) -> None:
        calls = self._calls
        calls.bytes_allowed = self._bytes_taken + self.ctx.run.byte_limit(self.place)
        while not self._input_ended:
            if not (room := self._room()):
                await self._space.wait()
                continue
            try:
                elements = await self.input.read(room)
            except Failure as failure:
                self._enter_failure(failure)
            else:
                if elements:
                    self._input_bytes = size_of(elements[-1])
                self._admit(elements)
                del elements
            if self._ready():
                calls.bell.notify()

    def buffered_bytes(self) -> int:
        return max(0, self._calls.bytes_made - self._bytes_taken)

    def buffered_elements(self) -> int:
        return self._in_window

    def _close(self, pending: Pending) -> None:
        if self._feeder is not None:
            self._feeder.cancel(pending)
            self.place.holders.discard(self)
            self.place.retuned.discard(self._retuned)
        self._calls.close(pending)
        super()._close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["calls"] = [job.remains(self.uses_inputs) for job in self._window]

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        for position, inputs, results in saved["calls"]:
            job = Job(position, inputs)
            job.results = results
            job.failed = any(isinstance(result, Failure) for result in results)
            self._enter(job)
