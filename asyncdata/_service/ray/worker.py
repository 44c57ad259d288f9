"""The actor that runs a share of a pipeline."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from asyncdata._base.errors import Failure, StateError, WorkerDiedError
from asyncdata._base.extras import require
from asyncdata._base.pickling import loads
from asyncdata._dataset.async_iterator import AsyncDatasetIterator
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.session import Session
from asyncdata._elements.sizes import size_of
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.ledger import Ledger
from asyncdata._service.ray.cluster import CHUNK_BYTES, Packed, Pingable, packed
from asyncdata._service.ray.dealing import Claim, Claims
from asyncdata._service.ray.pieces import Assignment, InWorker
from asyncdata._service.ray.shares import Position
from asyncdata._service.ray.splitting import share_of_worker
from asyncdata._stages.stage import with_held
from asyncdata._stored.state import State, StateDict

_TIME_TO_FILL = 0.05  # For a chunk to fill, after its first element.
_MOST_ELEMENTS = 32_768
# Every chunk comes with a state, unless the last one was larger or slower than this.
_CHEAP_BYTES, _CHEAP_SECONDS = 1 << 20, 0.25
_CHECKPOINT_EVERY = 5.0


class PassSpec(NamedTuple):
    """What all the shares of a pass have in common."""

    plan: bytes  # The node, its options, the errors that are ignored later, and a `Ledger` or None.
    sharding: str
    coordinator: Any
    first_workers: int
    workers: int
    epoch: int
    seeds: list[int]


class Found(NamedTuple):
    """The file listings and Hub commits that a share has seen. Later shares must see the same."""

    listings: dict[str, Any]
    commits: dict[str, str]


class Pulled(NamedTuple):
    data: Packed
    numbers: dict[int, int]  # For each output that is an open failure, by position: its number.
    claims: list[Claim]
    found: Found
    state: StateDict | StateError | None  # After this chunk, or why it has none.
    ended: bool
    waits_for_writer: bool
    has_failed: bool  # Its last output is an error that has ended the worker's run.


class _Session(Session):
    """Gives failures as elements. Its state also has the share's pieces and open failures."""

    claims: Claims | None
    sent: dict[int, Failure]  # In a writer's run: sent failures not yet known to be recorded.

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._extendable = False

    def take(self) -> list[Any] | BaseException:
        buffer = self.read_ahead.buffer if self.run.aborted is None else None
        if self.stopped or buffer is None or buffer.items or buffer.failure is None:
            return super().take()
        failure, buffer.failure = buffer.failure, None
        self.run.failures.discard(failure)
        return [failure]

    def _demand_at(self, now: float) -> int:
        """Keeps the prefetch to about one chunk, since a state has to store what that holds."""
        size = self.read_ahead.stage.meter.element_bytes or 1
        return max(1, min(super()._demand_at(now), CHUNK_BYTES // (2 * size)))

    def use_seeds(self, drawn: list[int], saved: list[int]) -> None:
        self._seeds.update(zip(drawn, saved, strict=True))

    def _state(self, stage: Saved, is_cursor: bool = False) -> StateDict:
        sent = {number: (each, each.call) for number, each in self.sent.items()}
        claims = self.claims and self.claims.saved()
        return super()._state({"root": stage, "sent": sent, "claims": claims})


def _split_failures(
    saved: Saved, again: tuple[int, ...], still_open: dict[int, bool]
) -> tuple[Saved, dict[int, Failure]]:
    """The stages' state, which makes only the calls of `again`; and the failures that stay open."""
    sent, stored = {}, []
    for number, (failure, call) in saved["sent"].items():
        failure.was_sent = number not in again
        if number in still_open:
            sent[number], failure.call = failure, call
        elif number in again and not failure.is_reissued:  # No stage can make its call again.
            stored.append(failure)
    return with_held(saved["root"], stored) if stored else saved["root"], sent


class Worker(Pingable):
    def __init__(self) -> None:
        self._iterator: AsyncDatasetIterator[Any] | None = None
        self._end_wait: Callable[[], object] | None = None
        self._hurried = -1

    async def node_id(self) -> str:
        return str(require("ray", "ray").get_runtime_context().get_node_id())

    async def start(
        self,
        work: PassSpec,
        share: int,
        position: Position,
        found: Found,
        still_open: dict[int, bool],
    ) -> Failure | None:
        """It returns an error, since Ray would wrap one that it raised."""
        try:
            await self.close()
            self._open(work, share, position, found, still_open)
            await self._skip_redone(share, position)
        except Exception as error:
            return Failure(error)
        return None

    def _open(
        self,
        work: PassSpec,
        share: int,
        position: Position,
        found: Found,
        still_open: dict[int, bool],
    ) -> None:
        node, options, ignored, ledger = loads(work.plan)
        drawn = node.drawn_seeds()
        claims = None if work.coordinator is None else Claims(work.coordinator, share)
        if work.sharding != "off":
            numbers = (share, work.first_workers, work.workers)
            node = share_of_worker(node, Assignment(*numbers, claims, found.listings))
        plan = Dataset[Any](InWorker(node, share, ignored), options).prefetch()._node
        state, saved, sent = None, {}, dict[int, Failure]()
        if position.state is not None:
            state = State.from_dict(position.state, plan)
            saved = state.stage
            root, sent = _split_failures(saved, position.again, still_open)
            state = replace(state, stage=root)
        if claims is not None:
            claims.restore(saved.get("claims"), position.claims)
        self._session = session = _Session(plan, options, work.epoch, state)
        session.claims, session.sent = claims, sent
        self._node_budget = session.run.ram_budget
        session.use_seeds(drawn, work.seeds)
        session.run.commits.update(found.commits)
        self._found = Found(found.listings, session.run.commits)
        self._ledger: Ledger | None = ledger and Ledger(*ledger)
        if self._ledger is not None:
            # Each failure holds up its stage until `_update_failures` marks it as delivered.
            self._ledger.has_state, self._ledger.wake_writer = True, self._wake
            session.run.ledger = self._ledger
        self._iterator = AsyncDatasetIterator(session)
        self._last_number = max(saved.get("sent", ()), default=0)
        self._state_is_due, self._has_unsaved = 0.0, position.skip > 0

    async def _skip_redone(self, share: int, position: Position) -> None:
        assert self._iterator is not None
        failed = set(position.failed)
        for at in range(position.skip):
            try:
                output = await anext(self._iterator)
            except StopAsyncIteration:
                outcome = "fewer elements"
            else:
                if isinstance(output, Failure):
                    self._session.run.dropped(output)
                if isinstance(output, Failure) == (at in failed):
                    continue
                if isinstance(output, Failure) and isinstance(output.error, StateError):
                    raise output.error
                outcome = repr(output.error) if at not in failed else "an element, and no error"
            raise WorkerDiedError(f"redoing the work of worker {share} gave: {outcome}")

    def _update_failures(self, still_open: dict[int, bool]) -> None:
        if (ledger := self._ledger) is not None:
            sent = self._session.sent
            for number in list(sent):
                if number in still_open:
                    sent[number].delivered = not still_open[number]
                else:
                    ledger.close(sent.pop(number))
            ledger.notify()

    def _wake(self) -> None:
        self._session.host.post(lambda: self._end_wait and self._end_wait())

    def _waits_for_writer(self) -> bool:
        return self._ledger is not None and bool(self._ledger.waiting)

    async def hurry(self, call: int) -> None:
        """Makes that call of `pull` return soon. Ray may run this before that call starts."""
        self._hurried = call
        if self._end_wait is not None:
            self._end_wait()

    async def pull(self, call: int, still_open: dict[int, bool], workers_on_node: int) -> Pulled:
        if self._session.run.options.optimization.autotune_ram_budget is None:
            self._session.run.ram_budget = max(1, self._node_budget // workers_on_node)
        self._update_failures(still_open)
        outputs, ended, has_failed = await self._gather(self._hurried == call)
        numbers = {}
        for at, failure in enumerate(outputs if self._ledger is not None else ()):
            if isinstance(failure, Failure) and failure.call is not None:
                numbers[at] = self._last_number = self._last_number + 1
                self._session.sent[self._last_number] = failure
        self._has_unsaved |= bool(outputs)
        needed = self._session.sent if ended else numbers or time.monotonic() > self._state_is_due
        state = await self._state(False) if self._has_unsaved and needed else None
        return self._pulled(outputs, numbers, state, ended and not has_failed, has_failed)

    async def save(self, drain: bool, still_open: dict[int, bool]) -> Pulled:
        self._update_failures(still_open)
        return self._pulled([], {}, await self._state(drain), False, False)

    def _pulled(
        self,
        outputs: list[Any],
        numbers: dict[int, int],
        state: StateDict | StateError | None,
        ended: bool,
        has_failed: bool,
    ) -> Pulled:
        claims = self._session.claims
        new = [] if claims is None else claims.take_new(isinstance(state, dict))
        data = packed(list(map(_for_the_reader, outputs)) if self._ledger else outputs)
        waits = self._waits_for_writer()
        return Pulled(data, numbers, new, self._found, state, ended, waits, has_failed)

    async def _gather(self, is_hurried: bool) -> tuple[list[Any], bool, bool]:
        assert self._iterator is not None
        outputs: list[Any] = []
        nbytes, loop = 0, asyncio.get_running_loop()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as limit:

                    def start_deadline() -> None:
                        if limit.when() is None:
                            limit.reschedule(loop.time() + _TIME_TO_FILL)

                    self._end_wait = start_deadline
                    if is_hurried or self._waits_for_writer():
                        start_deadline()
                    while nbytes < CHUNK_BYTES and len(outputs) < _MOST_ELEMENTS:
                        try:
                            outputs.append(element := await anext(self._iterator))
                        except StopAsyncIteration:
                            return outputs, True, False
                        except Exception as error:
                            outputs.append(Failure(error))
                            # An error in closing comes after the end, and costs no element.
                            return outputs, True, not self._session.finished
                        nbytes += size_of(element)
                        if len(outputs) == 1:
                            start_deadline()
        finally:
            self._end_wait = None
        return outputs, False, False

    async def _state(self, drain: bool) -> StateDict | StateError:
        assert self._iterator is not None
        start = time.monotonic()
        try:
            state = await self._iterator.state_dict(drain)
        except StateError as error:
            self._state_is_due = time.monotonic() + _CHECKPOINT_EVERY
            return error
        now, self._has_unsaved = time.monotonic(), False
        is_cheap = len(state["payload"]) < _CHEAP_BYTES and (drain or now - start < _CHEAP_SECONDS)
        self._state_is_due = 0.0 if is_cheap else now + _CHECKPOINT_EVERY
        return state

    async def close(self) -> None:
        iterator, self._iterator = self._iterator, None
        if iterator is not None:
            self._session.interrupted = False  # Or it would log the errors that were read ahead.
            await iterator.aclose()


def _for_the_reader(output: Any) -> Any:
    """A writer's failure would pickle its error in the form that is for storing."""
    if not isinstance(output, Failure):
        return output
    failure = Failure(output.error, output.truncates)
    failure.stage, failure.input = output.stage, output.input
    return failure
