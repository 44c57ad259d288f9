"""Stages that only pass on what a `ReadAhead` has read. They leave no trace in a saved state."""

from __future__ import annotations

from typing import Any

from asyncdata._plan.node import Node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.read_ahead import ReadAhead
from asyncdata._stages.stage import N, Stage


class BufferedStage(Stage[N]):
    timed_by_reads = False
    keeps_positions = True
    read_ahead: ReadAhead

    def _connect(self, node: Node) -> None:
        self.output = Signal(self.host)

    def _take(self, n: int) -> list[Any]:
        buffer = self.read_ahead.buffer
        items = buffer.take(self.fitting(n, self.read_ahead.stage.meter.element_bytes))
        self.ended = buffer.ended and not buffer.items and buffer.failure is None
        return items

    def _close(self, pending: Pending) -> None:
        self.read_ahead.close(pending)

    def save(self) -> Saved:
        return self.read_ahead.save()

    def rewound(self, count: int) -> Saved | None:
        return self.read_ahead.rewound(count)

    def take_back(self, outputs: list[Any]) -> Saved | None:
        return self.read_ahead.stage.take_back(outputs + self.read_ahead.buffer.contents())

    def restore(self, saved: Saved) -> None:
        self.read_ahead.stage.restore(saved)


class CoalescingStage(BufferedStage[Node]):
    """Joins the small reads of a stage that turns from one input to another.

    Such a stage has to return before each turn, since the next input might keep it waiting. Here
    a task goes on reading, and the reader gets all that there is when that task first waits.
    """

    def __init__(self, stage: Stage[Any]) -> None:
        super().__init__(stage.node, stage.ctx, stage.place)
        self.meter = Meter()  # `stage` does the counting.
        self.read_ahead = ReadAhead(stage, stage.place, self._on_output)

    def for_read_ahead(self) -> Stage[Any]:
        return self.read_ahead.stage

    def _on_output(self) -> None:
        self.output.notify()

    def expect(self, count: int, is_exact: bool = True) -> None:
        self.read_ahead.stage.expect(max(0, count - len(self.read_ahead.buffer.items)), is_exact)

    @property
    def busy(self) -> bool:
        return (
            self.read_ahead.wanted > 0 and not self.read_ahead.buffer.ended
        ) or self.read_ahead.stage.busy

    async def _read(self, n: int) -> list[Any]:
        self.read_ahead.ask(n)
        await self.output.until(self.read_ahead.buffer.ready)
        return self._take(n)
