"""A task that reads a stage into a buffer, so that waiting for it can be given up at no loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import Buffer
from asyncdata._runtime.place import Place, Setting
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending, TaskHandle
from asyncdata._stages.stage import NO_END, Stage, unread


class ReadAhead:
    """Reads what was asked for with `ask`; or, given a `capacity`, keeps the buffer full.

    Its methods are for the loop of the stage. `on_output` is called there after each read.
    """

    def __init__(
        self,
        stage: Stage[Any],
        place: Place,
        on_output: Callable[[], None],
        capacity: Setting | None = None,
    ) -> None:
        self.stage = stage = stage.for_read_ahead()
        self.buffer: Buffer[Any] = Buffer(stage.meter)
        self.space = Signal(stage.host)
        self.wanted = 0
        self.at_least = 1  # Elements that its reader needs at once, whatever they weigh.
        self.share_of_budget = 0  # Bytes, if its reader counts the buffer in the RAM budget.
        self.horizon = NO_END  # With a `capacity`: the most elements to read in all, for now.
        self._has_told_stage = False
        self._place = place
        self._on_output = on_output
        self._capacity = capacity
        self._task: TaskHandle | None = None

    def start(self) -> None:
        if self._task is None and not self.stage.closed:
            self._task = self.stage.host.tasks.start(self._fill)
            if self._capacity is not None:
                self._place.holders.add(self.buffer)

    def ask(self, n: int) -> None:
        """Reads as many elements as the buffer now lacks of `n`."""
        self.wanted = n - len(self.buffer.items)
        if self.buffer.may_be_heavy:
            self._keep_to_budget()
        self.start()
        self.space.notify()

    def _keep_to_budget(self) -> None:
        limit = max(self.share_of_budget, self.stage.ctx.run.read_limit(self._place))
        held = len(self.buffer.items)
        self.wanted = max(
            self.buffer.room(held + self.wanted, limit), min(self.wanted, self.at_least - held)
        )

    def _room(self) -> int:
        if self._capacity is None:
            return max(0, self.wanted) if self.buffer.failure is None else 0
        room = self.buffer.room(self._capacity.value, self.stage.ctx.run.byte_limit(self._place))
        return max(0, min(room, self.horizon - self.buffer.added))

    async def _fill(self) -> None:
        stage, buffer = self.stage, self.buffer
        while not buffer.ended:
            if not (n := self._room()):
                full = int(self._capacity is not None)
                self._place.meter.blocked.change(full, stage.host.clock())
                try:
                    await self.space.until(self._room)
                finally:
                    self._place.meter.blocked.change(-full, stage.host.clock())
                continue
            if (is_exact := self.horizon != NO_END) or self._has_told_stage:
                stage.expect(self.horizon - buffer.added, is_exact)
                self._has_told_stage = is_exact
            try:
                if items := await stage.read(n):
                    self.wanted -= len(items)
                    buffer.put(items)
                    if self.wanted > 0 and buffer.may_be_heavy:
                        self._keep_to_budget()
                    del items
            except Failure as failure:
                buffer.failure = failure
                self.wanted = 0
            buffer.ended = stage.finished
            self._on_output()

    def save(self) -> Saved:
        return unread(self.stage, self.buffer.contents())

    def rewound(self, count: int) -> Saved | None:
        return self.stage.rewound(count + len(self.buffer.items)) if count else self.save()

    def close(self, pending: Pending) -> None:
        if self._task is not None:
            self._task.cancel(pending)
        self._place.holders.discard(self.buffer)
        self.stage.close(pending)
