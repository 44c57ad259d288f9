"""Reads an async iterable. One task starts, advances and closes it, as its cancel scopes need."""

from __future__ import annotations

import inspect
from time import perf_counter
from typing import Any

from asyncdata._ops.iterable.feed import Feed
from asyncdata._runtime.crew import Pending, Work, being_cancelled
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.sizes import size_of
from asyncdata._runtime.stage import Stage

_PATIENCE_BYTES = 1 << 14  # Few, so that its reader soon sees when elements grow.


class TaskFeed(Feed):
    def __init__(self, stage: Stage[Any], source: Any, ours: bool) -> None:
        super().__init__(stage, source, ours)
        self._demand = Signal(stage.host)
        self._idle = Signal(stage.host)
        self._work: Work | None = None
        self._patience = 0  # Bytes that may still come before the reader is woken.

    def set_patient(self, patient: bool) -> None:
        self._patience = _PATIENCE_BYTES if patient else 0
        if self.items:
            self._bell.notify()

    async def advance_to(self, target: int) -> None:
        self._target = target
        if self._work is None:
            self._work = self._host.crew.start(self._drive)
        self._demand.notify()
        while not self._ready():
            await self._bell.wait()

    async def _drive(self) -> None:
        iterator = None
        try:
            if self._host.run.paused:
                await self._host.breathe()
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
            self.done, self.busy = True, False
            self._bell.notify()
            self._idle.notify()

    async def _advance(self, iterator: Any) -> None:
        host, bell, items = self._host, self._bell, self.items
        turns, watch = host.turns, self._place.reuse
        while not self._closed:
            if self._produced >= self._target or bell.interrupted:
                await self._demand.wait()
                continue
            # Items that pile up within one turn show a generator that never suspends.
            piling = self._to_skip or (len(items) > 1 and turns == host.turns)
            if piling and perf_counter() > host.deadline:
                await host.breathe()
            self.busy, turns = True, host.turns
            item = await anext(iterator)
            self.busy = False
            if self._to_skip:
                self._skip(item)
            else:
                if watch.left > 0:
                    watch.see(item)
                items.append(item)
                self._produced += 1
                if self._patience > 0:
                    self._patience -= size_of(item)
                if self._patience <= 0 or self._produced >= self._target:
                    bell.notify()
            if bell.interrupted:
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
            self._bell.interrupt()
            while self.busy and not self._closed:
                await self._idle.wait()
            if not (self.done or self._closed):
                self._capture()

    def resume(self) -> None:
        self._bell.interrupt(self._closed)
        self._demand.notify()

    def close(self, pending: Pending) -> None:
        super().close(pending)
        self._idle.notify()
        if self._work is not None:
            self._work.cancel(pending)
