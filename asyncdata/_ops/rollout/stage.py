"""The stage of `rollout`."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable
from functools import partial
from heapq import heappop, heappush
from itertools import islice
from typing import Any, cast

from asyncdata._base import limits
from asyncdata._base.errors import Failure
from asyncdata._calls.awaitables import discard, is_awaitable
from asyncdata._ops.rollout.calls import (
    Input,
    RolloutCall,
    RolloutDispatcher,
    RolloutFunction,
    RolloutQueue,
)
from asyncdata._ops.rollout.node import Rollout
from asyncdata._ops.rollout.window import Choice, Window
from asyncdata._plan.call_spec import for_stage
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.meter import RolloutCounts
from asyncdata._runtime.place import Role
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending, TaskHandle, being_cancelled
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage

_MANY_REJECTED = 100


@runs(Rollout)
class RolloutStage(UnaryStage[Rollout]):
    """One task issues calls while the window has room, and another collects their results.

    Batches are numbered as the consumer gets them, so a list on which a later `map` fails has no
    number. To count such `lost` lists, it takes the errors that have reached the consumer or an
    `ignore_errors`, and subtracts those that it raised itself. That may be too few for a while, but
    it is never too many.
    """

    kept = ("admitted", "issued", "given", "raised", "lost")
    timed_by_reads = False
    reissues_calls = True

    def _input_context(self) -> Context:
        return self.ctx.replace(in_order=False)

    def _setup(self, node: Rollout) -> None:
        if (updates := self.ctx.run.updates) is None or self.place.nesting:
            raise ValueError(
                f"{node.label} cannot be in an inner dataset or a lane, where it could not count "
                "its consumer's updates. Put it after the stage that joins those"
            )
        self.admitted = 0  # Inputs.
        self.issued = 0  # Calls, and the input's errors, which are numbered among them.
        self.given = 0  # Lists, including those that a restore has put back in `held`.
        self.raised = 0  # Errors, likewise.
        self.lost = 0
        self._updates = updates
        self._updates_before = self._errors_before = 0  # Those before a restore.
        self._counts = self.place.slot(RolloutCounts)
        self._window = Window(node)
        # A heap, by their calls' numbers. The flag is false for an error that came from the input.
        self._errors: list[tuple[int, Failure, bool]] = []
        # Positions and inputs of failed calls that a writer's next run makes again.
        self._again: deque[tuple[int, Any]] = deque()
        # A writer has no weights to update, so each batch counts as asked for at once.
        self._for_writer = self.open_failures is not None
        self._function = RolloutFunction(self, node.call)
        most = min(node.most_under_way, limits.CONCURRENCY)
        concurrency = self.place.setting("concurrency", node.concurrency, most)
        # Each update lets in a batch of calls at once, so the average load understates the need.
        concurrency.least = concurrency.most = most
        self.place.setting("buffer_size", node.most_under_way, 0)
        self.place.role = Role.CALLS
        self._queue = RolloutQueue(self._function, concurrency, node.batch_size)
        self._finished = self._queue.finished = deque()
        self._dispatcher = RolloutDispatcher(self._queue, self._window.calls)
        self._changed = Signal(self.host)
        self._tasks: list[TaskHandle] = []
        # For an async `keep`: its task, and the awaitable that it has returned.
        self._keep_tasks: dict[RolloutCall, tuple[TaskHandle, Any]] = {}
        self._input_ended = self._has_kept = False
        updates.depth, updates.wake = self.place.depth, self._wake

    def element_in(self, given: Any) -> Any:
        return given.element if type(given) is Input else given

    def _updates_done(self) -> int:
        return self.given if self._for_writer else self._updates_before + self._updates.asked

    def _next_batch(self) -> int:
        """The number under which the consumer will get the next list, or a larger one."""
        if not self._for_writer:
            ended = self._errors_before + self._updates.errors_ended
            self.lost = max(self.lost, ended - self.raised)
        return self.given - self.lost

    def _wake(self) -> None:
        self.host.post(self._advance)

    def _advance(self) -> None:
        self._dispatcher.start_workers()
        self._changed.notify()

    async def _start(self) -> None:
        spec = self.node.call
        resource = () if spec.resource is None else (await self.enter_resource(spec.resource),)
        self._function.bind(for_stage(spec.fn, self), self._updates_done, *resource)
        self.place.holders.add(self)
        self.place.retuned.add(self._wake)
        self._tasks = [self.host.tasks.start(each) for each in (self._feed, self._collect)]
        self._queue.waiting.extend(call for call in self._window.calls if call.unfinished)
        self._advance()

    # Issuing calls.

    def _room(self) -> int:
        run, window, node = self.ctx.run, self._window, self.node
        if len(self._errors) >= min(node.most_under_way, run.max_read_ahead):
            return 0
        fitting = run.byte_limit(self.place) // (self._queue.result_bytes or 1)
        return min(
            window.room(self._next_batch(), self._updates_done()),
            max(fitting, node.batch_size) - len(window.calls),
            self._queue.limit - len(self._queue.waiting),
        )

    async def _feed(self) -> None:
        while not self._input_ended:
            if (room := self._room()) <= 0:
                await self._changed.wait()
                continue
            if self._again:
                self._issue(*self._again.popleft())
            else:
                await self._admit(room)
            self._advance()

    async def _admit(self, count: int) -> None:
        try:
            elements = await self.input.read(count)
        except Failure as failure:
            heappush(self._errors, (self.issued, failure, False))
            self.issued += 1
        else:
            for element in elements:
                self._issue(self.admitted, element)
                self.admitted += 1
            self._input_ended = self.input.finished

    def _issue(self, position: int, element: Any, tries: int = 1) -> None:
        call = RolloutCall(position, element, self.issued, tries)
        self.issued += 1
        self._window.calls[call] = None
        self._queue.waiting.append(call)

    # Collecting results.

    async def _collect(self) -> None:
        while not self.closed:  # `keep` may have swallowed the cancellation.
            await self._queue.signal.collect(lambda: self._finished, linger=False)
            self._process_finished()

    def _process_finished(self) -> None:
        while self._finished:
            if not (call := cast(RolloutCall, self._finished.popleft())).cancelled:
                self._process(call)
            self._changed.notify()

    def _process(self, call: RolloutCall) -> None:
        [result] = call.results
        if call.failed:
            self._note_failure(call, result)
        elif self.node.keep is None:
            self._window.keep(call)
        else:
            try:
                if is_awaitable(verdict := self.node.keep(result)):
                    task = self.host.tasks.start(partial(self._await_verdict, call, verdict))
                    self._keep_tasks[call] = task, verdict
                else:
                    self._keep_or_reject(call, bool(verdict))
            except BaseException as error:
                self._keep_failed(call, error)

    async def _await_verdict(self, call: RolloutCall, verdict: Awaitable[Any]) -> None:
        try:
            kept = bool(await verdict)
        except BaseException as error:
            if being_cancelled(error):
                raise
            if self._keep_tasks.pop(call, None):
                self._keep_failed(call, error)
        else:
            if self._keep_tasks.pop(call, None):
                self._keep_or_reject(call, kept)
        self._changed.notify()

    def _cancel_keep_task(self, call: RolloutCall, pending: Pending) -> None:
        task, verdict = self._keep_tasks.pop(call)
        if task.task is None:
            discard(verdict)
        task.cancel(pending)

    def _keep_or_reject(self, call: RolloutCall, kept: bool) -> None:
        if kept:
            self._window.keep(call)
            self._has_kept = True
            return
        self._window.remove(call)
        self._counts.rejected += 1
        # In a large batch, the quickest results may all be bad ones.
        many = max(_MANY_REJECTED, 2 * self.node.batch_size)
        if not self._has_kept and self._counts.rejected == many:
            self.ctx.run.warn(
                (self.place, "keep"),
                f"keep= has rejected all {many} results so far in stage {self.place.label}. "
                "Check that it returns True for a result to keep",
            )

    def _keep_failed(self, call: RolloutCall, error: BaseException) -> None:
        self._note_failure(call, self._function.failure(call, error))

    def _note_failure(self, call: RolloutCall, failure: Failure) -> None:
        self._window.remove(call)
        heappush(self._errors, (call.number, failure, True))

    # Giving batches.

    async def _read(self, n: int) -> list[Any]:
        if not self._tasks:
            await self._start()
        window = self._window
        while True:
            self._process_finished()  # So that no call counts as late that has in fact ended.
            if self._input_ended and not (self._errors or window.calls):
                return []
            batch = self._next_batch()
            choice = window.choose(batch, self._updates_done(), self._input_ended)
            if self._errors and self._error_is_due(choice):
                raise self._take_error()
            if choice is not None:
                return [self._give(choice, batch)]
            await self._changed.wait()

    def _error_is_due(self, choice: Choice | None) -> bool:
        """An error comes just before the batch that its result would have been in."""
        calls = choice.batch if choice else islice(self._window.calls, self.node.batch_size)
        return sum(call.number < self._errors[0][0] for call in calls) < self.node.batch_size

    def _take_error(self) -> Failure:
        _, failure, is_own = heappop(self._errors)
        if is_own and self.open_failures is not None:
            self.open_failures.add(failure)
        self.raised += 1
        self._changed.notify()
        return failure

    def _give(self, choice: Choice, batch: int) -> list[Any]:
        for call in choice.batch:
            self._window.remove(call)
            self._counts.lags[batch - cast(int, call.input.began)] += 1
        for call in choice.late:
            self._window.remove(call)
            self._queue.cancel(call)
            if call in self._keep_tasks:
                self._cancel_keep_task(call, [])
            if self.node.late == "retry":
                self._counts.reissued += 1
                self._issue(call.position, call.input.element, call.tries + 1)
            else:
                self.meter.dropped += 1
        self.given += 1
        self._advance()
        return [call.results[0] for call in choice.batch]

    def buffered_bytes(self) -> int:
        return self._window.nbytes

    def buffered_elements(self) -> int:
        return len(self._window.calls)

    def _close(self, pending: Pending) -> None:
        for task in self._tasks:
            task.cancel(pending)
        for call in list(self._keep_tasks):
            self._cancel_keep_task(call, pending)
        self.place.holders.discard(self)
        self.place.retuned.discard(self._wake)
        self._dispatcher.close(pending)
        super()._close(pending)

    # Saved state.

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        errors, to_make = [], list(self._again)
        for number, failure, is_own in self._errors:
            if is_own and failure.call is not None:  # Only in a writer's run.
                to_make.append(failure.call)
            else:
                errors.append((number, failure, is_own))
        saved.update(
            received=self._updates_before + self.ctx.run.delivered(),
            errors_ended=self._errors_before + self._updates.errors_ended,
            errors=sorted(errors),
            to_make=to_make,
            calls=[self._saved_call(call) for call in self._window.calls],
        )

    def _saved_call(self, call: RolloutCall) -> tuple[Any, ...]:
        results = call.results.copy()  # Before `began`, which a thread may still set.
        if self._for_writer and results and isinstance(results[0], Failure):
            results = []
        element = None if call.kept and self.node.late != "retry" else call.input.element
        return call.position, element, call.number, call.tries, results, call.input.began, call.kept

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._updates_before, self._errors_before = saved["received"], saved["errors_ended"]
        self._errors = saved["errors"]
        self._again.extend((position, given) for _, position, given in saved.get("again", ()))
        self._again.extend(saved["to_make"])
        for position, element, number, tries, results, began, kept in saved["calls"]:
            call = RolloutCall(position, element, number, tries)
            self._window.calls[call] = None
            if results:
                call.results, call.input.began = results, began
                call.failed = isinstance(results[0], Failure)
                self._queue.finish(call)
                if kept:  # Or else `keep` has yet to see it.
                    self._window.keep(cast(RolloutCall, self._finished.pop()))
