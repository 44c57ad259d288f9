"""Reads a sync iterable. One thread starts, advances and closes it, as a sqlite cursor needs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from itertools import repeat
from time import perf_counter, thread_time
from typing import Any

from asyncdata._elements.sizes import NUMBER_BYTES, NUMBER_TYPES
from asyncdata._elements.tables import by_position
from asyncdata._ops.iterable.reader import UNMEASURED_SECONDS, IterableReader
from asyncdata._runtime.signal import LINGER
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import Outcome, WorkerThread
from asyncdata._stages.reuse import ReuseWatch


def _iterate(source: Any) -> Any:
    kind = type(source := by_position(source))  # A table's own iterator gives its columns.
    if hasattr(kind, "__iter__") or not hasattr(kind, "__len__"):
        return iter(source)
    # Python would index until an IndexError, which a torch dataset need never raise.
    return (source[index] for index in range(len(source)))


class ThreadReader(IterableReader):
    _iterator: Any = None
    _spent = False
    _is_full = False  # It goes on only once its items have been taken.

    async def advance_to(self, target: int) -> None:
        self._target = target
        self._start()
        linger = target - self._produced > 1
        if linger and self._place.nesting and not self._ready():  # One timer serves all the inputs.
            self._host.resolve_soon(waiter := self._signal.wait(), LINGER)
            await waiter
            linger = False
        if not self._ready():
            await self._signal.collect(self._ready, linger)

    def _start(self) -> None:
        if self.busy or self.done or self._closed or self._host.run.paused:
            return
        self._is_full = self._is_full and bool(self.items)
        if self._produced < self._target and not self._is_full:
            if self.thread is None:
                self.thread = WorkerThread.borrow(self._host, self._place)
            self._place.executor = "thread"
            self.thread.run(self._advance, self._returned)
            self.busy = True

    def _advance(self) -> None:
        signal = self._signal
        if self._iterator is None:
            self._iterator = self._iterator_of(_iterate)
        step, start, kind = self._iterator.__next__, thread_time(), None
        try:
            while self._to_skip and not signal.interrupted:
                self._skip(step())
            append, numbers = self.items.append, NUMBER_TYPES
            while self._produced < self._target and not signal.interrupted:
                if (kind := type(item := step())) in numbers:  # Small, and never overwritten.
                    append(item)
                    self._produced += 1
                    if signal.urgent:
                        signal.publish()
                    continue
                if (watch := self._place.slot(ReuseWatch)).left > 0:
                    watch.see(item)
                append(item)
                self._produced += 1
                room = self._measure(item)
                del item
                if signal.urgent:
                    signal.publish()
                if room > 1 and watch.left <= 0:
                    self._is_full = not self._advance_unmeasured(step, room - 1)
                if self._is_full or room <= 0:
                    self._is_full = True
                    break
        except StopIteration:
            self._close_iterator()
        if kind in NUMBER_TYPES:
            self._place.meter.element_bytes = NUMBER_BYTES
        self._place.meter.add_cpu(thread_time() - start)

    def _advance_unmeasured(self, step: Callable[[], Any], count: int) -> bool:
        """Takes up to `count` items that are like the one measured last. Tells if more would fit."""
        signal, append, kind = self._signal, self.items.append, self._kind
        quick_size, largest, deadline = (
            self._quick_size,
            self._largest,
            perf_counter() + UNMEASURED_SECONDS,
        )
        for _ in repeat(None, count):
            if self._produced >= self._target or signal.interrupted:
                break
            append(item := step())
            self._produced += 1
            if signal.urgent:
                signal.publish()
            if type(item) is not kind or (
                quick_size is not None and (quick_size(item) > largest or perf_counter() > deadline)
            ):
                return self._measure(item) > 0
        return True

    def _returned(self, outcome: Outcome) -> None:
        self.busy = False
        # A thread is not cancelled, so after the close its error is an unwanted element's.
        if not self._closed and (outcome.error is not None or self._spent):
            self._finish(outcome.error)
            self.done = True
        self._start()
        self._signal.notify()

    def _report(self, outcome: Outcome) -> None:
        self._host.pausables.discard(self)
        if outcome.error is not None:
            self._finish(outcome.error)

    def _close_iterator(self) -> None:
        if self._spent:
            return
        self._spent = True
        iterator = self.source if self._iterator is None else self._iterator
        made_here = self._ours or iterator is not self.source
        if hasattr(iterator, "close") and (made_here or inspect.isgenerator(iterator)):
            iterator.close()

    async def settle(self, drain: bool) -> None:
        # In the middle of a step, an object's own state may be ahead of what it has given us.
        starting = self.busy and self._iterator is None
        if self.thread is None or not (starting or self.stateful is not None):
            return
        self._signal.interrupt()
        if self._closed:
            return await self.thread.idle() if self.thread.unfinished else None
        outcome = await self.thread.submit(self._capture_if_running)
        if outcome.error is not None:
            raise outcome.error

    def _capture_if_running(self) -> None:
        if self.stateful is not None and not self._spent:
            self._capture()

    def resume(self) -> None:
        self._signal.interrupt(self._closed)
        self._start()

    def close(self, pending: Pending) -> None:
        super().close(pending)
        if self.thread is not None:
            if not self._spent:
                self._host.pausables.add(self)  # So that a save waits for the last state.
                self.thread.run(self._capture_last_state, lambda _: None)
                self.thread.run(self._close_iterator, self._report)
            self.thread.give_back(pending)
