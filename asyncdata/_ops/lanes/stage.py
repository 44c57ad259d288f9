"""Takes this rank's rows from its lanes, step by step."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from asyncdata._calls.opener import Opener, Raised
from asyncdata._ops.lanes.lane import Lane, check_same_dealing
from asyncdata._ops.lanes.node import Lanes
from asyncdata._ops.lanes.states import NEVER
from asyncdata._plan.node import Node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending, being_cancelled
from asyncdata._stages.stage import MAX_READ, Stage

_AHEAD_BYTES = 1 << 20  # For each lane. Reading a few rows at a time would cost hand-offs.
_MARKS = 1 << 14


def _rows_per_output(plan: Node, lanes: Node) -> int | None:
    """The rows that go into one element for the consumer, if that is fixed."""
    rows = 1
    while count := plan.inputs_per_output:
        rows, plan = rows * count, plan.inputs[0]
    return rows if plan is lanes else None


class LanesStage(Stage[Lanes]):
    """Its state has the next step of each of its slots, and each lane at or before its next row."""

    timed_by_reads = False
    repeats_errors = True

    def _setup(self, node: Lanes) -> None:
        self._size = size = node.rows_a_step
        first, stop = node.slots.start, node.slots.stop
        self._lanes = [
            Lane(at, range(max(0, first - at * size), min(size, stop - at * size)))
            for at in node.lanes
        ]
        self.place.lanes = len(self._lanes)
        self._step, self._turn, self._column = 0, 0, self._lanes[0].columns.start
        self._restored_steps: list[int] = []  # For each slot, the next step in the restored state.
        self._last_restored_step = 0
        self._first_step = self._first_position = 0
        # The stage's position, step, turn and column, at the start of each run of rows.
        self._marks: deque[tuple[int, int, int, int]] = deque(maxlen=_MARKS)
        self._row_arrived = Signal(self.host)
        self._asked_all_for = (-1, 0)  # A step, and the number of steps from there.
        self._started = False

    async def _open_lanes(self) -> None:
        opener = Opener(self, self.node.make, movable=False)
        try:
            for lane in self._lanes:
                if not lane.spent:
                    made, thread = await opener.open(self.node.count, lane.index)
                    if thread is not None:
                        thread.give_back()
                    lane.open(self, made, partial(self._arrived, lane))
                    lane.ahead.at_least = 1 + self._size - lane.columns.stop
                    self.place.holders.add(lane.ahead.buffer)
            check_same_dealing(self._lanes)
        except BaseException as error:
            if being_cancelled(error):
                raise
            self.ended = True
            fatal = Raised(error).error
            self.ctx.run.abort(fatal)  # No rank can go on without a lane.
            raise self.fail(fatal, truncates=True) from None
        self._rows_per_output = _rows_per_output(self.ctx.run.plan, self.node)
        self._started = True

    def _arrived(self, lane: Lane) -> None:
        if lane is self._lanes[self._turn]:
            self._row_arrived.notify()

    async def _read(self, n: int) -> list[Any]:
        if not self._started:
            await self._open_lanes()
        while True:
            step = self._step
            rows = self._gather(n)
            if not self.ended and (not rows or step != self._step):
                # A step may wait for each of its lanes in turn, and need not ask them all each time.
                steps = (self._step, 0 if rows else -(-n // len(self.node.slots)))
                if steps > self._asked_all_for:
                    self._asked_all_for = steps
                    self._ask(self._lanes, sum(steps))
                    self._forget_old_rows(len(rows))
                else:
                    self._ask([self._lanes[self._turn]], sum(steps))
            if rows or self.ended:
                return rows
            await self._row_arrived.wait()

    def _gather(self, n: int) -> list[Any]:
        """Takes up to `n` rows in order, until it needs one that a lane has not buffered yet."""
        rows: list[Any] = []
        while len(rows) < n:
            lane, column = self._lanes[self._turn], self._column
            if lane.spent or column >= lane.columns.stop:
                if not self._next_turn():
                    break
                continue
            count = min(n - len(rows), lane.columns.stop - column)
            if self._step < self._last_restored_step:
                count = 1
                if self._restored_steps[self._slot(lane, column)] > self._step:
                    self._column += 1
                    continue
            buffer, others = lane.ahead.buffer, self._step * self._size + column - lane.row
            if buffer.items and others:
                lane.take(others)  # Another rank's rows.
            elif buffer.items:
                if not (count := self._can_give(lane, column, count)):
                    break
                self._marks.append((self.position + len(rows), self._step, self._turn, column))
                rows += lane.take(count)
                self._column += count
                if self._column == lane.columns.stop < self._size:
                    lane.take(self._size - self._column)  # The next rank's rows.
            elif buffer.failure is not None and not (rows and not others):
                failure = lane.take_failure()
                if not others:  # It belongs to the rank that has the next row.
                    raise failure
                self.ctx.run.dropped(failure)
            elif buffer.ended and buffer.failure is None:
                lane.spent = True
            else:
                break
        return rows

    def _can_give(self, lane: Lane, column: int, count: int) -> int:
        """Its last row of a step waits for the next rank's rows of that lane.

        So all ranks save a shared lane at the step's end, and agree on it after a change of its mix.
        """
        buffer = lane.ahead.buffer
        count = min(count, len(buffer.items))
        has_step = len(buffer.items) >= self._size - column or buffer.ended or buffer.failure
        return count - (column + count == lane.columns.stop and not has_step)

    def _slot(self, lane: Lane, column: int) -> int:
        return lane.index * self._size + column - self.node.slots.start

    def _next_turn(self) -> bool:
        self._turn = (self._turn + 1) % len(self._lanes)
        self._column = self._lanes[self._turn].columns.start
        if not self._turn:
            self._step += 1
            self.ended = all(lane.spent for lane in self._lanes)
        return not self.ended

    def _ask(self, lanes: list[Lane], end_step: int) -> None:
        """Has these lanes read what the steps before `end_step` need, and more as the run goes on."""
        run = self.ctx.run
        stop = end_step * self._size
        so_far = (self._step - self._first_step) * self._size * (run.options.max_read_ahead is None)
        room = min(_AHEAD_BYTES, run.byte_limit(self.place))
        for lane in lanes:
            if not lane.spent:
                fitting = room // (lane.ahead.stage.meter.element_bytes or _AHEAD_BYTES)
                extra = min(so_far, fitting, MAX_READ // 4) * lane.can_rewind
                needed = max(0, stop - lane.row)
                if len(lane.ahead.buffer.items) < needed + extra // 2:
                    lane.ahead.share_of_budget = room
                    lane.ahead.ask(min(MAX_READ, needed + extra))

    def _forget_old_rows(self, just_taken: int) -> None:
        """Keeps the rows of the steps that later stages may still be holding."""
        run, held = self.ctx.run, just_taken
        if self._rows_per_output is not None:
            held += self.position - self._first_position - run.delivered() * self._rows_per_output
        width = sum(len(lane.columns) for lane in self._lanes if not lane.spent)
        kept = (-(-held // width) + 1) * self._size
        for lane in self._lanes:
            if len(lane.recent) > 2 * self._size and not lane.spent:
                size = lane.ahead.stage.meter.element_bytes or 1
                fitting = run.ram_budget // (4 * size * len(self._lanes))
                lane.forget_all_but(min(kept, max(fitting, 2 * self._size)))

    def _close(self, pending: Pending) -> None:
        for lane in self._lanes:
            if lane.is_open:
                self.place.holders.discard(lane.ahead.buffer)
                lane.ahead.close(pending)

    def _wanted_row(self, lane: Lane, steps: list[int]) -> int:
        """The first row of the lane's next step, so that ranks which share it save the same row."""
        return min(steps[self._slot(lane, each)] for each in lane.columns) * self._size

    def _saved_at(self, step: int, turn: int, column: int) -> Saved | None:
        passed = self._slot(self._lanes[turn], column)
        restored = self._restored_steps or [0] * len(self.node.slots)
        steps = [max(first, step + (slot < passed)) for slot, first in enumerate(restored)]
        lanes = {lane.index: lane.save(self._wanted_row(lane, steps)) for lane in self._lanes}
        has_gaps = any(lane.spent for lane in self._lanes) or len(set(self._restored_steps)) > 1
        return (
            {"steps": steps, "lanes": lanes, "has_gaps": has_gaps} if all(lanes.values()) else None
        )

    def _save(self, saved: Saved) -> None:
        saved.update(self._saved_at(self._step, self._turn, self._column) or {})

    def _rewind(self, count: int) -> Saved | None:
        target = self.position - count
        for position, step, turn, column in reversed(self._marks):
            if position <= target:
                return self._saved_at(step, turn, column + target - position)
        return None

    def _restore(self, saved: Saved) -> None:
        self._restored_steps, self._last_restored_step = saved["steps"], max(saved["steps"])
        self._step = self._first_step = min(self._restored_steps)
        self._first_position = self.position + len(saved["held"])
        for lane in self._lanes:
            lane.restore(saved["lanes"][lane.index])
            lane.spent |= self._wanted_row(lane, self._restored_steps) >= NEVER
