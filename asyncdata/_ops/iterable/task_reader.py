"""Reads an async iterable. One task starts, advances and closes it, as its cancel scopes need."""

from __future__ import annotations

import inspect
from time import perf_counter
from typing import Any

from asyncdata._elements.sizes import size_of
from asyncdata._ops.iterable.reader import UNMEASURED_SECONDS, IterableReader
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending, TaskHandle, being_cancelled
from asyncdata._stages.reuse import ReuseWatch
from asyncdata._stages.stage import Stage

_DELAY_BYTES = 1 << 14  # Few, so that its reader soon sees when elements grow.


class TaskReader(IterableReader):
    def __init__(self, stage: Stage[Any], source: Any, ours: bool) -> None:
        super().__init__(stage, source, ours)
        self._demand = Signal(stage.host)
        self._idle = Signal(stage.host)
        self._task: TaskHandle | None = None
        self._delay_bytes = 0  # Bytes that may still come before the reader is woken.

    def allow_delay(self, allowed: bool) -> None:
        self._delay_bytes = _DELAY_BYTES if allowed else 0
        if self.items:
            self._signal.notify()

    async def advance_to(self, target: int) -> None:
        self._target = target
        if self._task is None:
            self._task = self._host.tasks.start(self._drive)
        self._demand.notify()
        while not self._ready():
            await self._signal.wait()

    async def _drive(self) -> None:
        iterator = None
        try:
            if self._host.run.paused:
                await self._host.yield_if_due()
            iterator = self._iterator_of(aiter)
            await self._advance(iterator)
        except StopAsyncIteration:
            self._finish(None)
        except BaseException as error:
            if being_cancelled(error):
                raise
            self._finish(error)
        finally:
            await self._close_iterator(iterator)
            self.done, self.busy = not self._closed, False
            self._signal.notify()
            self._idle.notify()

    async def _advance(self, iterator: Any) -> None:
        host, signal, items = self._host, self._signal, self.items
        turns, watch, meter = host.turns, self._place.slot(ReuseWatch), self._place.meter
        step, kind, quick_size, unmeasured, due = iterator.__anext__, None, None, 0, 0.0
        while not self._closed:
            if self._produced >= self._target or signal.interrupted:
                await self._demand.wait()
                continue
            # Items that pile up within one turn show a generator that never suspends.
            piling = self._to_skip or (len(items) > 1 and turns == host.turns)
            if piling and perf_counter() > host.deadline:
                await host.yield_if_due()
            self.busy, turns = True, host.turns
            item = await step()
            self.busy = False
            if self._to_skip:
                self._skip(item)
            else:
                items.append(item)
                self._produced += 1
                if type(item) is not kind or (
                    quick_size is not None
                    and (
                        (unmeasured := unmeasured - 1) <= 0
                        or quick_size(item) > self._largest
                        or perf_counter() > due
                    )
                ):
                    if watch.left > 0:
                        watch.see(item)
                    unmeasured, due = self._measure(item), perf_counter() + UNMEASURED_SECONDS
                    kind, quick_size = None if watch.left > 0 else self._kind, self._quick_size
                    if unmeasured <= 0:
                        self._target = self._produced
                if self._delay_bytes > 0:
                    self._delay_bytes -= size_of(item) if quick_size else meter.element_bytes
                if signal.waiters and (self._delay_bytes <= 0 or self._produced >= self._target):
                    signal.notify()
            if signal.interrupted:
                self._idle.notify()

    async def _close_iterator(self, iterator: Any) -> None:
        made_here = self._ours or iterator is not self.source
        if hasattr(iterator, "aclose") and (made_here or inspect.isasyncgen(iterator)):
            try:
                await iterator.aclose()
            except Exception as error:
                self._finish(error)

    async def settle(self, drain: bool) -> None:
        # In the middle of a step, an object's own state may be ahead of what it has given us.
        if self.stateful is not None:
            self._signal.interrupt()
            while self.busy and not self._closed:
                await self._idle.wait()
            if not (self.done or self._closed):
                self._capture()

    def resume(self) -> None:
        self._signal.interrupt(self._closed)
        self._demand.notify()

    def close(self, pending: Pending) -> None:
        super().close(pending)
        if not self.busy:
            self._capture_last_state()
        self._idle.notify()
        if self._task is not None:
            self._task.cancel(pending)
