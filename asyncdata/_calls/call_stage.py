"""The stage behind `map`, `filter` and every operator that calls a function on each element."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from asyncdata._base.checks import AUTOTUNE
from asyncdata._base.errors import Failure
from asyncdata._calls.dispatcher import Dispatcher
from asyncdata._calls.function import FETCH_SECONDS, Function
from asyncdata._calls.job import Call, Job, part
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.latest_calls import LatestCalls
from asyncdata._elements.sizes import SMALL, size_of
from asyncdata._plan.bases import CallNode
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.place import Role, Setting
from asyncdata._runtime.run import Run
from asyncdata._runtime.signal import LINGER, Signal
from asyncdata._runtime.task_pool import Pending, TaskHandle
from asyncdata._stages.open_failures import Reissued
from asyncdata._stages.stage import NO_END
from asyncdata._stages.unary import UnaryStage

C = TypeVar("C", bound=CallNode, covariant=True)

_ASYNC_CONCURRENCY = 64
_FIRST_ASYNC_CONCURRENCY = 32  # When it is tuned from there.
_WINDOW_PER_CALL = 4  # Lets later calls go on while an early one is slow.
_JOB_SECONDS = 0.01  # Makes a hand-off about 1% of a sequential job.
_WINDOW_SECONDS = 0.05
_LANE_JOB_BYTES = 1 << 19


def _first_concurrency(run: Run, function: Function) -> int:
    if function.profile.awaits:
        usual = _FIRST_ASYNC_CONCURRENCY if run.autotune else _ASYNC_CONCURRENCY
    else:
        usual = max(1, round(run.cpu_budget))
    return max(usual, function.calls_to_fill_limit())


class CallStage(UnaryStage[C]):
    """Holds a window of jobs between its input and its reader.

    With no concurrency, a read takes in one job, as large as the demand. With concurrency, a
    feeder task keeps the window full, one job for each element.
    """

    kept: ClassVar[tuple[str, ...]] = ("admitted",)
    timed_by_reads = False
    reissues_calls: ClassVar[bool] = True
    uses_inputs: ClassVar[bool] = False  # Whether `_outputs` looks at them.
    always_drains: ClassVar[bool] = False  # Whether even `drain=False` waits for its calls.
    wants_truth: ClassVar[bool] = False  # Whether the function is a predicate.

    def _connect(self, node: Any) -> None:
        super()._connect(node)
        concurrency, buffer_size, deterministic = self._settings()
        self.drops = self.drops or getattr(node, "filters", False)
        self.admitted = 0
        self.function = Function(self, node.call, concurrency is not None)
        self.function.wants_truth = self.wants_truth
        self._concurrency: Setting | None = None
        if (pool := node.call.pool) is not None:
            pool._check_open()
        if concurrency is not None:
            start = _first_concurrency(self.ctx.run, self.function)
            tuned = pool._tuned if pool is not None and concurrency == AUTOTUNE else {}
            if (last := tuned.get(node.place_key)) is not None and self.ctx.run.autotune:
                start = last.value
            self._concurrency = self.place.setting("concurrency", concurrency, start)
            tuned[node.place_key] = self._concurrency
            self._concurrency.most = buffer_size if buffer_size != AUTOTUNE else None
            self.place.role = Role.CALLS
        self._buffer_size = buffer_size or AUTOTUNE
        self._queue = JobQueue(self.function, self._concurrency)
        self._dispatcher = Dispatcher(self._queue, self.always_drains)
        self._window: dict[Job, None] = {}
        self._in_window = 0
        self._next: deque[Job] = deque()  # Jobs in the order of delivery.
        self._ordered = concurrency is None or self.ctx.ordered(deterministic)
        self._held_back: deque[Job] = deque()  # Input errors, which never overtake an element.
        if not self._ordered:
            self._queue.finished = self._next
        self._known: deque[Any] = deque()  # The next inputs' results, from a saved state.
        self._started = False
        self._input_ended = False
        self._input_bytes = 0
        self._bytes_taken = 0
        self._demand = 0
        self._space = Signal(self.host)
        self._feeder: TaskHandle | None = None
        self._latest_calls: LatestCalls | None = None

    def _settings(self) -> tuple[int | None, int | None, bool | None]:
        """The `concurrency`, `buffer_size` and `deterministic` that the user gave."""
        return None, None, None

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        return results

    def _callable(self) -> Any:
        """What the workers call on each input, with any resource after it."""
        return self.node.call.fn

    def _prepare(self, position: int, elements: list[Any]) -> list[Any]:
        """Turns the elements from `position` on into the function's inputs."""
        return elements

    @property
    def busy(self) -> bool:
        return self._feeder is None and (self._queue.workers > 0 or self.input.busy)

    def expect(self, count: int, is_exact: bool = True) -> None:
        if self._concurrency is None:
            super().expect(count, is_exact)
        # Out of order, a further call may overtake one that never ends.
        elif is_exact and self._ordered and not self.drops and self.follows_repeat:
            super().expect(count)
            self._space.notify()
        elif self.horizon != NO_END:
            self.horizon = NO_END
            self.input.expect(NO_END, is_exact=False)
            self._space.notify()

    def _may_store_answers(self) -> bool:
        """A predicate may count or remember what it has seen, so a state keeps what it has said.

        That might not fit an element that is looked up again, or that comes from a changed mix.
        """
        looks_up = any(getattr(node, "on_request", False) for node in self.node.walk())
        return not (self.node.call.pure or looks_up or self.follows_named_mix)

    def _inputs_in_hand(self) -> int:
        return self._in_window

    async def prepare(self) -> None:
        """Enters the resource and starts the feeder. The first read does so, if nobody else has."""
        fn = self.function.fn = self._callable()
        if self.node.call.resource is not None and self.function.where() != "process":
            value = await self.enter_resource(self.node.call.resource)
            self.function.fn = lambda element: fn(element, value)
        if self.open_failures is not None and self.node.has_effects:
            self.function.protect_inputs()
        if self.node.call.journal is not None:
            from asyncdata._calls.journaling import open_journal

            self.function.journal = await open_journal(self, self.node.call)
        if self.closed:  # A Batcher prepares in its user's task, which a close does not cancel.
            return
        self._started = True
        if self._concurrency is not None:
            self.place.holders.add(self)
            self.place.retuned.add(self._retuned)
            self._feeder = self.host.tasks.start(self._feed)
        self._dispatcher.start_workers()

    async def _read(self, n: int) -> list[Any]:
        if not self._started:
            await self.prepare()
        queue = self._queue
        self._demand = n
        if self.horizon < self.position + n and self._feeder is not None:
            self.horizon = self.position + n
            self._space.notify()
        while True:
            wanted = self.inputs_for(n) if self.drops else n
            if self._next or self._held_back:
                try:
                    items = self._collect(wanted if self._feeder else self.fitting(wanted))
                finally:
                    self._made_room()
                if len(items) > n:
                    self.hold(items)
                    items = []
                if items or self.held:
                    self.ended = self._input_ended and not self._window
                    return items
            if not self._window and self._input_ended:
                return []
            if not self._window and self._feeder is None:
                self._admit(await self.input.read(self._job_size(wanted)))
                continue
            self._dispatcher.start_workers(starved=True)
            if self._feeder is not None and self.needed > 1:
                finished = self._in_window - len(queue.waiting) - queue.workers
                queue.signal.results_to_skip = min(
                    self.needed - finished - queue.workers, len(queue.waiting) // 2
                )
            elif self._feeder is None and self.function.profile.cost >= LINGER / 4:
                queue.signal.results_to_skip = self.needed  # Cheaper results gather by time.
            else:
                queue.signal.results_to_skip = 0
            cheap = 0 < self.function.profile.cost < LINGER / 4
            await queue.signal.collect(
                self._ready, cheap and wanted > 1 and self.function.where() != "inline"
            )

    def _job_size(self, n: int) -> int:
        if self.ctx.reads_in_bulk and self.admitted:
            limit = self.ctx.run.read_limit(self.place)
            size = max(self.meter.element_bytes, self._input_bytes, 1)
            bulk = min(self.admitted, min(_LANE_JOB_BYTES, limit) // size)
            n = max(1, bulk, min(n, limit // (self._input_bytes or 1)))
        seconds = FETCH_SECONDS if self.function.fetches_together else _JOB_SECONDS
        seconds = self.function.slice if self.function.is_sync_on_loop() else seconds
        n = min(n, self.function.profile.calls_in(seconds))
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
        queue = self._queue
        can_start = not (self.ctx.run.paused or self._dispatcher.waits_for_other_lanes)
        return not queue.workers and bool(queue.waiting) and can_start

    def _collect(self, n: int) -> list[Any]:
        items: list[Any] = []
        jobs, most_bytes = self._next, self._bytes_taken
        if self._feeder is not None:
            most_bytes += self.ctx.run.read_limit(self.place)
        if self._held_back and self._held_back[0] is next(iter(self._window)):
            jobs.appendleft(self._held_back.popleft())
        while jobs and len(items) < n:
            job = jobs[0]
            if (nbytes := job.nbytes) is None:
                if self._feeder is not None:
                    break
            elif nbytes > SMALL and items and self._bytes_taken + nbytes > most_bytes:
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
                    if self.open_failures is not None and not job.from_input:
                        failure.outputs_before = self.position
                        self.open_failures.add(failure)
                    raise self._failure_for_reader(failure, not job.from_input)
                results = results[:good]
            if not results:
                break
            inputs = part(job.inputs, start, len(results)) if self.uses_inputs else results
            if self._latest_calls is not None:
                self._latest_calls.add(job, len(results))
            self._take(job, len(results))
            if items:
                items += self._outputs(inputs, results)
            else:
                items = self._outputs(inputs, results)
        return items

    def fail_call(self, error: BaseException, position: int, given: Any) -> Failure:
        failure, failures = super().fail_call(error, position, given), self.open_failures
        if failures is not None and not (self.reissues_calls or failures.ledger.records_errors):
            self._end_job_at(failure)
        return failure

    def _failure_for_reader(self, failure: Failure, is_own: bool) -> Failure:
        """Sees each error as it leaves. `is_own` is false for one that came from the input."""
        return failure

    def _next_position(self) -> int:
        """The position of the input whose result is next, in an ordered stage."""
        return self._next[0].position + self._next[0].taken if self._next else self.admitted

    def _take(self, job: Job, count: int) -> None:
        job.taken += count
        self._in_window -= count
        if job.taken < len(job.inputs):
            job.release(job.taken - count, self._queue.workers > 0)
        else:
            self._next.popleft()
            del self._window[job]
            self._bytes_taken += job.nbytes or 0

    def _made_room(self) -> None:
        if self._feeder is not None:
            self._queue.bytes_allowed = self._bytes_taken + self.ctx.run.byte_limit(self.place)
            self._dispatcher.start_workers()
            # A turn later the consumer has these elements, so `buffer_size` is never exceeded.
            self.host.call_soon(self._space.notify)

    def _retuned(self) -> None:
        self.host.post(self._made_room)

    def _admit(self, elements: list[Any]) -> None:
        self._input_ended = self.input.finished
        if not elements:
            return
        if self.ctx.reads_in_bulk:
            self._input_bytes = sum(map(size_of, sample := elements[:8])) // len(sample)
        job = Job(self.admitted, self._prepare(self.admitted, elements))
        self.admitted += len(elements)
        if self._known:
            job.results = pop_many(self._known, len(elements))
        if not self._queue.workers and job.unfinished and self.function.is_sync_on_loop():
            self._dispatcher.run_now(job)
        self._enter(job)
        self._dispatcher.start_workers()

    def _enter(self, job: Job) -> None:
        self._in_window += len(job.inputs)
        jobs = [job] if self._concurrency is None else job.split()
        self._window.update(dict.fromkeys(jobs))
        if self._ordered:
            self._next.extend(jobs)
        if not jobs[0].unfinished:
            self._queue.finish(jobs.pop(0))
        self._queue.waiting.extend(jobs)

    def _enter_failure(self, failure: Failure) -> None:
        job = Job(self.admitted, [None])
        job.results.append(failure)
        job.failed = job.from_input = True
        job.nbytes = 0
        self._in_window += 1
        self._window[job] = None
        (self._next if self._ordered else self._held_back).append(job)

    def _capacity(self) -> int:
        queue, run, concurrency = self._queue, self.ctx.run, self._concurrency
        if concurrency is not None and concurrency.tunable and self.function.profile.awaits:
            start = _first_concurrency(run, self.function)
            if concurrency.start != start:  # A plain function has turned out to return awaitables.
                concurrency.value = concurrency.start = start
        setting = self.place.setting("buffer_size", self._buffer_size, 0)
        if setting.tunable:
            soon = queue.limit * self.function.profile.calls_in(_WINDOW_SECONDS)
            soon = max(soon, self.needed)
            asked = min(max(self._demand, setting.value * 15 // 16), soon, run.max_read_ahead)
            function = self.function
            groups = function.call_group is not None or function.where() == "process"
            each = _WINDOW_PER_CALL * (function.calls_at_once() if groups else 1)
            setting.value = max(each * queue.limit, asked, setting.least // self.place.copies)
            setting.most = run.options.max_read_ahead
        size = self.meter.element_bytes + self._input_bytes
        return min(setting.value, max(1, run.byte_limit(self.place) // (size or 1)))

    def _room(self) -> int:
        return max(0, min(self._capacity(), self.horizon - self.position) - self._in_window)

    async def _feed(self) -> None:
        queue = self._queue
        queue.bytes_allowed = self._bytes_taken + self.ctx.run.byte_limit(self.place)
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
                queue.signal.notify()

    def buffered_bytes(self) -> int:
        return max(0, self._queue.bytes_made - self._bytes_taken)

    def buffered_elements(self) -> int:
        return self._in_window

    def _close(self, pending: Pending) -> None:
        if self._feeder is not None:
            self._feeder.cancel(pending)
            self.place.holders.discard(self)
            self.place.retuned.discard(self._retuned)
        self._dispatcher.close(pending)
        super()._close(pending)

    def _save(self, saved: Saved) -> None:
        calls = [call for job in self._window for call in self._remains(job)]
        saved.update({name: getattr(self, name) for name in self.kept}, known=list(self._known))
        first = self._first_not_called(calls)
        back = self.admitted - first
        intact = back and self.input.failed_at < self.input.position - back
        if intact and (before := self.input.rewound(back)) is not None:
            cut = [(at, inputs[: max(first - at, len(made))], made) for at, inputs, made in calls]
            calls = [call for call in cut if call[1]]
            saved.update(admitted=first, input=before)
        saved.update(calls=calls, input=saved.get("input") or self.input.save())

    def _remains(self, job: Job) -> list[Call]:
        """In a writer's run, a call whose result cannot stand is saved as one still to make."""
        if self.open_failures is None or job.from_input or not self.reissues_calls:
            return [job.remains(self.uses_inputs)]
        position, inputs, results = job.remains(with_used_inputs=True)
        calls: list[Call] = []
        for at, (given, result) in enumerate(zip(inputs, results, strict=False), position):
            if self._is_to_be_made_again(result) and (given is not None or type(result) is Failure):
                calls.append((at, [given], []))
            else:
                calls.append((at, [given if self.uses_inputs else None], [result]))
        if rest := inputs[len(results) :]:
            calls.append((position + len(results), rest, []))
        return calls

    def _is_to_be_made_again(self, result: Any) -> bool:
        return isinstance(result, Failure) and result.call is not None

    def _calls_again(self, again: Sequence[Reissued]) -> list[Call]:
        """For a restore: the calls of failures that had left the stage."""
        return [(position, [given], []) for _, position, given in again]

    def _first_not_called(self, calls: list[Call]) -> int:
        """The position from which no input has a result yet. The input stage may give those again."""
        first = self.admitted
        for position, inputs, results in reversed(calls):
            if position + len(inputs) != first:
                break
            first = position + len(results)
            if results:
                break
        return first

    def save(self) -> Saved:
        # Giving the window back to the input would lose an input's error that is next in it.
        intact = self.input.failed_at < self.input.position - self._in_window
        intact = intact and self.position >= self.earliest and not self.open_failures
        if self._in_window and intact and not self.held and (own := self._rewind(0)) is not None:
            return {"position": self.position, "held": [], "ended": False, **own}
        return super().save()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._known.extend(saved.get("known", ()))
        for position, inputs, results in self._calls_again(saved.get("again", ())) + saved["calls"]:
            job = Job(position, inputs)
            job.results = results
            job.failed = any(isinstance(result, Failure) for result in results)
            self._enter(job)
        self.earliest += self._in_window
