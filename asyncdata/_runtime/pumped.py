"""Stages that only pass on what a pump has read. They leave no trace in a saved state."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from asyncdata._runtime.crew import Pending
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.pump import Pump
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.stage import Saved, Stage

if TYPE_CHECKING:
    from asyncdata._runtime.context import Context
    from asyncdata._runtime.place import Place

T = TypeVar("T")


class PumpedStage(Stage[T]):
    timed_by_reads = False
    keeps_positions = True
    pump: Pump[T]

    def __init__(self, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self.output = Signal(self.host)

    def _take(self, n: int) -> list[T]:
        buffer = self.pump.buffer
        items = buffer.take(n)
        self.ended = buffer.ended and not buffer.items and buffer.failure is None
        return items

    def _close(self, pending: Pending) -> None:
        self.pump.close(pending)

    def save(self) -> Saved:
        return self.pump.save()

    def restore(self, saved: Saved) -> None:
        self.pump.stage.restore(saved)


class Gathering(PumpedStage[T]):
    """Joins the small reads of a stage that turns from one input to another.

    Such a stage has to return before each turn, since the next input might keep it waiting. Here
    a task goes on reading, and the reader gets all that there is when that task first waits.
    """

    def __init__(self, stage: Stage[T]) -> None:
        super().__init__(stage.ctx, stage.place)
        self.meter = Meter()  # `stage` does the counting.
        self.pump = Pump(stage, stage.place, self._on_output)

    def for_pump(self) -> Stage[T]:
        return self.pump.stage

    def _on_output(self) -> None:
        self.output.notify()

    @property
    def busy(self) -> bool:
        return (self.pump.wanted > 0 and not self.pump.buffer.ended) or self.pump.stage.busy

    async def _read(self, n: int) -> list[T]:
        self.pump.ask(n)
        await self.output.until(self.pump.buffer.ready)
        return self._take(n)
