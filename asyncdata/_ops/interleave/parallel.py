"""Parallel interleave: a task group of fillers, and one bounded queue for each open input."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from typing import Any

from asyncdata._base.descriptors import spare_inputs
from asyncdata._ops.indexed import IndexedStage
from asyncdata._ops.interleave.base import InterleaveStage
from asyncdata._ops.interleave.inputs import Input
from asyncdata._ops.interleave.node import Interleave
from asyncdata._runtime.place import Role
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending, TaskHandle, TaskPool
from asyncdata._stages.stage import NO_END

_MAX_LOOK_AHEAD = 64
_MIN_QUEUE = 128
_ALL_QUEUES = 4096
_RECOUNT_SECONDS = 0.1  # For each thousand inputs, since a count looks at them all.


class ParallelInterleave(InterleaveStage):
    """An input with room in its queue is `ready` for a filler, or `queued` for a permit.

    One with a full queue is `parked`. Inputs opened early need no permit, and neither does the one
    that the reader waits for: a quiet input holding the last permit would deadlock the rest.
    """

    def _setup(self, node: Interleave) -> None:
        super()._setup(node)
        length = node.cycle_length
        queue = max(_MIN_QUEUE, 2 * node.block_length, _ALL_QUEUES // length)
        look_ahead = min(2 * length, _MAX_LOOK_AHEAD, self.ctx.run.max_read_ahead - 1)
        self._concurrency = self.place.setting("concurrency", node.concurrency or 1, length)
        self._look_ahead = self.place.setting("look_ahead", node.look_ahead, look_ahead)
        self._capacity = self.place.setting(
            "buffer_size", node.buffer_size, min(queue, self.ctx.run.max_read_ahead)
        )
        self._concurrency.most = length
        self.place.open_inputs = length + self._look_ahead.value
        self.place.role = Role.INPUTS
        self._capacity.most = self.ctx.run.options.max_read_ahead
        self._look_ahead.most = self._capacity.most and self._capacity.most - 1
        self._tasks = TaskPool(self.host, "filler")
        self._group: TaskHandle | None = None
        self._output = Signal(self.host)
        self._vacancy = Signal(self.host)
        self._ready: deque[Input] = deque()
        self._queued: dict[Input, None] = {}
        self._parked: dict[Input, None] = {}
        self._early: deque[Input] = deque()
        self._due = 0  # Inputs that have, or are next in line for, a slot.
        self._permits = 0
        self._fillers = 0
        self._spawning = False
        self._prioritized: Input | None = None
        self._drained = 0
        self._byte_share = 0
        self._most_inputs = 0  # That the limit on open files allows.
        self._counted_at = float("-inf")

    async def _read(self, n: int) -> list[Any]:
        if self._group is None:
            await self._enter_resource()
            self.place.holders.add(self)
            self.place.retuned.add(self._vacancy.notify_threadsafe)
            self._group = self.host.tasks.start(lambda: self._tasks.serve_until(self._open_inputs))
            self.queued = sum(len(source.items) for source in self.cycle.inputs())
            self._register(self.cycle.inputs())
        cycle = self.cycle
        while True:
            items: list[Any] = []
            try:
                items = cycle.drain(self.fitting(n))
            finally:
                self._after_drain(len(items))
            if items or cycle.done:
                return items
            self._prioritize()
            await self._output.wait()

    async def _open_inputs(self) -> None:
        """The task group's own task. It lasts until the stage is closed."""
        try:
            while not self.closed:
                cycle = self.cycle
                wanted = self._within_file_limit(self.node.cycle_length + self._inputs_ahead())
                room = wanted - self._due - len(self._early)
                if self.horizon != NO_END and self.follows_repeat:
                    room = min(room, max(self.node.cycle_length - self._due, self._likely_inputs()))
                if cycle.exhausted or room <= 0 or len(cycle.upcoming) >= wanted:
                    await self._vacancy.wait()
                else:
                    self._register(await self._admit(room))
                    self._output.notify()
        finally:
            self._stop_fillers([])

    def expect(self, count: int, is_exact: bool = True) -> None:
        self.horizon = self.position + count if is_exact else NO_END

    def _likely_inputs(self) -> int:
        """How many more may be opened early: the first pass, and what a later `take` should reach."""
        spent = self.admitted - self._due - len(self._early)
        return max(self._first_pass, self.horizon * spent // (self.position or 1)) - self.admitted

    @cached_property
    def _first_pass(self) -> int:
        counts = [
            node.inputs[0].cardinality() for node in self.node.walk() if node.kind == "repeat"
        ]
        return min(count if isinstance(count, int) else 0 for count in counts)

    def _within_file_limit(self, wanted: int) -> int:
        """Inputs opened early must not take the descriptors that the cycle, or the program, needs."""
        if 2 * wanted <= self._most_inputs:
            return wanted
        now, seconds = self.host.clock(), _RECOUNT_SECONDS * max(1, wanted // 1000)
        if now > self._counted_at + seconds:
            opened = sum(each.added > 0 and not each.ended for each in self.cycle.inputs())
            self._most_inputs, self._counted_at = opened + spare_inputs(), now
        return max(self.node.cycle_length, min(wanted, self._most_inputs))

    def _inputs_ahead(self) -> int:
        """Each open input holds an element, however large."""
        if not self._look_ahead.tunable or not (size := self.meter.element_bytes):
            return self._look_ahead.value
        fitting = self.ctx.run.byte_limit(self.place) // size - self.node.cycle_length
        return max(0, min(self._look_ahead.value, fitting))

    def _register(self, inputs: list[Input]) -> None:
        limit = self.ctx.run.byte_limit(self.place)
        self._byte_share = limit // (self.node.cycle_length + self._inputs_ahead())
        for source in inputs:
            if self._due < self.node.cycle_length and not self._early:
                self._due += 1
            else:
                source.early = True
                self._early.append(source)
            self._schedule(source)

    def _after_drain(self, count: int) -> None:
        cycle = self.cycle
        self.queued -= count
        if cycle.vacated or not count:
            self._due -= cycle.vacated
            cycle.vacated = 0
            while self._early and self._due < self.node.cycle_length:
                self._promote(self._early.popleft())
            self._vacancy.notify()
        # In a long cycle, looking at every queue after each small read would cost too much.
        self._drained += count
        if self._parked and (not count or 16 * self._drained >= len(self._parked)):
            self._drained = 0
            parked, self._parked = self._parked, {}
            for source in parked:
                self._schedule(source)

    def _promote(self, source: Input) -> None:
        source.early = False
        self._due += 1
        if source.stage is not None and not source.ended:
            source.stage.allow_delay(False)
        if source.filling:
            source.permit = True
            self._permits += 1

    def _schedule(self, source: Input) -> None:
        if source.ended:
            return
        if not source.room(self._capacity.value, self._byte_share):
            self._parked[source] = None
        elif source.early or (self._permits < self._concurrency.value and not self._queued):
            self._dispatch(source)
        else:
            self._queued[source] = None

    def _prioritize(self) -> None:
        if not self._queued:
            return
        if self.cycle.ordered:
            awaited = self.cycle.current
        else:
            awaited = None if self._prioritized else next(iter(self._queued))
        if awaited is not None and awaited in self._queued:
            del self._queued[awaited]
            self._prioritized = awaited
            self._dispatch(awaited)

    def _dispatch(self, source: Input) -> None:
        source.filling = True
        if not source.early:
            source.permit = True
            self._permits += 1
        self._ready.append(source)
        if not self._spawning:
            self._spawn(at_most=0 if self._fillers else 1)

    def _spawn(self, at_most: int | None = None) -> None:
        """Doubles the fillers each turn while inputs wait. One serves all that never suspend."""
        self._spawning = bool(self._ready) and not self.closed
        if self._spawning:
            for _ in range(
                min(len(self._ready), self._fillers or 1 if at_most is None else at_most)
            ):
                self._fillers += 1
                self._tasks.start(self._filler)
            self.host.call_soon(self._spawn)

    async def _filler(self) -> None:
        self.meter.workers.change(1, self.host.clock())
        try:
            await self._fill_ready()
        finally:
            self._fillers -= 1
            self.meter.workers.change(-1, self.host.clock())

    async def _fill_ready(self) -> None:
        cycle = self.cycle
        while self._ready and not self.closed:
            source = self._ready.popleft()
            while not self.closed and (n := source.room(self._capacity.value, self._byte_share)):
                await self._fill(source, 1 if self._must_read_one_at_a_time(source) else n)
                if not cycle.ordered or (cycle.slots and cycle.current is source):
                    self._output.notify()
                if self._contended(source) and not _busy(source):
                    break
            self._release(source)

    def _must_read_one_at_a_time(self, source: Input) -> bool:
        """A bulk read can leave user code running after it returns; a read of one cannot.

        The input keeps its permit until that has ended, so not while the permit is wanted back.
        """
        if source.permit and self._permits > self._concurrency.value:
            return not isinstance(source.stage, IndexedStage)
        return self._contended(source) and _busy(source)

    def _contended(self, source: Input) -> bool:
        return source.permit and (bool(self._queued) or self._permits > self._concurrency.value)

    def _release(self, source: Input) -> None:
        self._permits -= source.permit
        source.filling = source.permit = False
        if self._prioritized is source:
            self._prioritized = None
        self._schedule(source)
        while self._queued and self._permits < self._concurrency.value:
            waiting = next(iter(self._queued))
            del self._queued[waiting]
            self._dispatch(waiting)

    def buffered_bytes(self) -> int:
        return sum(source.buffered_bytes() for source in self.cycle.inputs())

    def buffered_elements(self) -> int:
        return self.queued

    def _stop_fillers(self, pending: Pending) -> None:
        for task in list(self._tasks.active):
            task.cancel(pending)

    def _close(self, pending: Pending) -> None:
        self.place.holders.discard(self)
        self.place.retuned.discard(self._vacancy.notify_threadsafe)
        self._stop_fillers(pending)
        if self._group is not None:
            self._group.cancel(pending)
        super()._close(pending)


def _busy(source: Input) -> bool:
    return source.stage is not None and source.stage.busy
