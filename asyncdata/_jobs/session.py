"""A writer's pass over its dataset. It takes elements in bulk, and failures as they are."""

from __future__ import annotations

import asyncio
import math
from functools import partial
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._dataset.async_iterator import close_session
from asyncdata._dataset.session import Session
from asyncdata._jobs.error_rows import stored_error
from asyncdata._jobs.output import Checkpoint
from asyncdata._plan.node import Plan
from asyncdata._plan.options import MapVectorizationOptions, OptimizationOptions, Options, merge
from asyncdata._runtime.host import Host
from asyncdata._runtime.ledger import Ledger
from asyncdata._runtime.pause import while_paused
from asyncdata._runtime.signal import Signal
from asyncdata._stages.stage import unread
from asyncdata._stored.state import State

# These rewrites are off, since the stages that they make cannot repeat a failed call on restore.
WITHOUT_FUSION = Options(
    optimization=OptimizationOptions(
        filter_fusion=False,
        filter_with_random_uniform_fusion=False,
        hoist_random_uniform=False,
        map_and_batch_fusion=False,
        map_and_filter_fusion=False,
        map_fusion=False,
        map_vectorization=MapVectorizationOptions(enabled=False),
        parallel_batch=False,
    )
)

_GATHER_SECONDS = 0.02


class JobSession(Session):
    def __init__(self, ds: Plan, state: State | None, records_errors: bool) -> None:
        super().__init__(ds._node, merge(ds._options, WITHOUT_FUSION), 0, state)
        if self._refusal is not None:
            raise self._refusal
        self._counts_positions = self._extendable = False
        self._gather_until = 0.0
        self.ledger = self.run.ledger = Ledger(records_errors, stored_error)

    def begin(self) -> None:
        """Builds the stages, which call nothing yet."""
        host = Host(self.run, asyncio.get_running_loop(), [])
        self.news = Signal(host)
        self.ledger.wake_writer = partial(host.post, self.news.notify)
        self.start(host, self._on_output, self.ledger.wake_writer)
        host.start()
        self.check()
        self.ledger.last_stage = self.read_ahead.stage

    def check(self) -> None:
        """Raises the error that has ended the run."""
        if (error := self.run.aborted) is not None:
            self.run.cleanup_errors[:] = [e for e in self.run.cleanup_errors if e is not error]
            raise error

    def _on_output(self) -> None:
        if self.has_enough():
            self.news.notify()

    def has_enough(self) -> bool:
        """Quick results are collected first, since each hand-off to the encoder costs a few calls."""
        buffer = self.read_ahead.buffer
        if buffer.failure is not None or buffer.ended:
            return True
        is_due = self.read_ahead.wanted <= 0 or self.host.loop.time() >= self._gather_until
        return is_due and bool(buffer.items)

    async def wait(self, deadline: float) -> None:
        """Waits until the writer is woken, or until `deadline` on the loop's clock."""
        self.begin_wait()
        self.ask(self.run.max_read_ahead)
        now = self.host.loop.time()
        seconds = (
            min(deadline, self._gather_until) if now < self._gather_until else deadline
        ) - now
        timer = self.host.call_later(seconds, self.news.notify) if seconds < math.inf else None
        try:
            if not self.has_enough():  # Its time may have come since the caller asked.
                await self.news.wait()
        finally:
            self.end_wait()
            self.interrupted = False
            if timer is not None:
                timer.cancel()

    def take_many(self) -> list[Any] | Failure:
        """For a session that `has_enough`: elements, a failure, or [] at the end."""
        try:
            elements = self.read_ahead.buffer.take(self.run.max_read_ahead)
        except Failure as failure:
            failure.delivered = True
            return failure
        self.finished = not elements
        if elements:
            self._gather_until = self.host.loop.time() + _GATHER_SECONDS
            self.ask(self.run.max_read_ahead)  # It reads on while these are written.
        return elements

    async def checkpoint(self, unwritten: list[Any]) -> Checkpoint:
        """A state from which `unwritten`, the latest outputs that the writer took, come again."""

        def save() -> Checkpoint:
            self.check()
            outputs = [*unwritten, *self.read_ahead.buffer.contents()]
            state = self._state(unread(self.read_ahead.stage, outputs))
            return Checkpoint(state, self.run.journals.marks())

        return await while_paused(self.host, False, save)

    def final_checkpoint(self) -> Checkpoint:
        state = self._state({"position": 0, "held": [], "ended": True})
        return Checkpoint(state, self.run.journals.marks())

    async def close(self) -> None:
        await close_session(self)
