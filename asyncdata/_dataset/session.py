"""One pass over a dataset, as the async and the sync iterator both see it."""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from time import perf_counter
from typing import Any

from asyncdata._autotune.advice import ConsumerTimes
from asyncdata._autotune.driver import Driver
from asyncdata._autotune.report import snapshot
from asyncdata._base.errors import Failure, StateError, logger
from asyncdata._dataset.extension import is_extendable
from asyncdata._dataset.rollouts import final_rollout
from asyncdata._ops.iterable import load_idle_sources, save_idle_sources, stateful_sources
from asyncdata._ops.shard import warn_of_empty_shards
from asyncdata._optimizer import optimized
from asyncdata._plan.fingerprint import Fingerprint, fingerprint
from asyncdata._plan.node import Node
from asyncdata._plan.options import Options
from asyncdata._plan.owners import Owner, in_source, matched, owned_seeds, with_owners
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.host import Host
from asyncdata._runtime.pause import while_paused
from asyncdata._runtime.run import Run
from asyncdata._runtime.stats import Stats
from asyncdata._runtime.updates import Updates
from asyncdata._stages.read_ahead import ReadAhead
from asyncdata._stages.stage import open_stage, unread
from asyncdata._stored.state import State, StateDict

_READ_AHEAD_SECONDS = 0.001
_LATELY = 0.01


def _stop_at_once(host: Host, alarm: Callable[[], object]) -> None:
    host.post(host.stop)  # A save may be waiting for a call that will now never end.
    alarm()


def _restored_seeds(plan: Node, state: State) -> dict[int, int]:
    ours = owned_seeds(plan)
    saved = matched(state.seeds, state.owners.get("seeds", ()), (owner for owner, _ in ours))
    return {seed: was for (_, seed), was in zip(ours, saved, strict=True) if was is not None}


class Session:
    """Holds no reference to the user's iterator, so that dropping that can close the pipeline."""

    host: Host
    read_ahead: ReadAhead

    def __init__(
        self, node: Node, options: Options, epoch: int, state: State | None = None
    ) -> None:
        self.node = node
        any_layout_fits = state is None or state.is_cursor
        self._plan, _, self._layout = optimized(
            node, options, None if state is None or any_layout_fits else state.layout
        )
        self.run = Run(self._plan, options, epoch, optimized)
        self.run.updates = self.updates = Updates() if final_rollout(node) else None
        self._restored: Saved = {} if state is None else state.stage
        self._counts_positions = any_layout_fits  # Until an error shifts them.
        self._saving = asyncio.Lock()
        self._unread: list[Any] = []
        self._extendable = is_extendable(node, self._restored)
        self._seeds: dict[int, int] = {}
        self._files: list[tuple[Owner, str, str]] | None = None
        self._refusal: StateError | None = None
        if state is not None:
            self._check_files(state)
            self.run.commits.update(state.commits)
            self.run.from_version1 = state.from_version1
            self.run.journals.restored.update(state.journals)
            self._seeds = _restored_seeds(node, state)
            load_idle_sources(node, state.sources, state.owners.get("sources", ()))
        self.started = False
        self.stopped = False
        self.finished = False  # The consumer has seen the end.
        self.interrupted = False  # Its last wait was cancelled.
        # Raised after the close that it causes, so kept until then: that wait can be cancelled.
        self.fatal: BaseException | None = None
        self.finalizer: weakref.finalize[..., Any] | None = None  # Of the user's iterator.
        self._clock: Callable[[], float] = perf_counter
        self._started_at = self._stopped_at = self._resumed_at = self._waited = 0.0
        self._waiting_since: float | None = None
        self._taken_then = 0
        self._asked_at = self._lately = 0.0
        self._demand = 1
        self._held_loop = 0.0

    def _check_files(self, state: State) -> None:
        self._files = ours = list(self._file_checksums(fresh=True))
        saved = matched(state.files, state.owners.get("files", ()), (each[0] for each in ours))
        for (owner, label, checksum), was in zip(ours, saved, strict=True):
            if was not in (None, checksum):
                self._refusal = StateError(
                    f"a file of {label}{in_source(owner)} has changed since the state was saved"
                )
                if label == "list_files":  # A reader raises it at the first read, as for one file.
                    raise self._refusal

    def _file_checksums(self, fresh: bool) -> Iterator[tuple[Owner, str, str]]:
        for owner, node in with_owners(self.node):
            if node.written and (checksum := node.written.files_checksum(fresh)):
                yield owner, node.label, checksum

    def start(self, host: Host, wake: Callable[[], None], alarm: Callable[[], object]) -> None:
        """Builds the stages.

        Both functions wake the consumer: `wake` is called on the host's loop when there is news, and
        `alarm` on any thread when the run has failed.
        """
        self.host, self._clock = host, host.clock
        self._started_at = self._resumed_at = host.clock()
        self._driver = Driver(host, self._consumer_waited)
        self.started = True
        warn_of_empty_shards(self.node, self.run)
        if self.run.ledger is None:  # A writer needs them until its last commit.
            journals = self.run.journals
            host.closed.add_done_callback(lambda _: journals.close())
        self.run.on_abort = partial(_stop_at_once, host, alarm)
        try:
            if self._refusal is not None:
                raise self._refusal
            ctx = Context(host, self._seeds).replace(extendable=self._extendable)
            if self.updates is not None:  # Batches keep their order, whatever the options say.
                ctx.in_order = True
            stage = open_stage(self._plan, ctx, self.run.place)
            if self._restored:
                stage.restore(self._restored)
        except Exception as error:
            self.run.abort(error)
        else:
            self.read_ahead = ReadAhead(stage, self.run.place, wake)
            host.roots.add(self.read_ahead)
            self.run.plan, self.run.delivered = self.node, self.read_ahead.buffer.taken

    def direct_items(self) -> deque[Any]:
        """The elements that an iterator may pop by itself. A rollout has to hear of every read."""
        return self.read_ahead.buffer.items if self.updates is None else deque()

    def ready(self) -> bool:
        return self.stopped or self.run.aborted is not None or self.read_ahead.buffer.ready()

    def begin_wait(self) -> int:
        """Returns the demand."""
        if self.updates is not None:
            self.updates.ask(self.run.delivered())
        self._waiting_since, self.interrupted = self._clock(), True
        return self._demand_at(self._waiting_since)

    def _demand_at(self, now: float) -> int:
        """What the consumer uses in a millisecond of its own time.

        It is capped at twice the number of elements that arrived in the last `_LATELY` seconds, so
        that it grows by steps. A cap of twice the last read would never grow where the pipeline
        shares the consumer's loop, since it then delivers a few elements each half millisecond.
        """
        used = self.read_ahead.buffer.added - self._taken_then
        kept = max(0.0, 1 - (now - self._asked_at) / _LATELY)
        self._lately, self._asked_at = used + kept * self._lately, now
        if used:
            soon = used * _READ_AHEAD_SECONDS / max(now - self._resumed_at, 1e-9)
            self._demand = max(1, int(min(soon, 2 * self._lately, self.run.max_read_ahead)))
        return self._demand

    def ask(self, n: int) -> None:
        """Called on the host's loop."""
        self._driver.wake()
        self.read_ahead.ask(n)

    def ask_ahead(self, at_least: int) -> None:
        """Asks for the demand, for a consumer that does not wait for it."""
        demand = self._demand_at(now := self._clock())
        self._count_from(now)
        self.interrupted = False
        self.ask(max(at_least, demand))

    def note_turn(self) -> None:
        """Called on the loop's first turn after a consumer there has had its element."""
        self._held_loop += self._clock() - self._resumed_at

    def end_wait(self) -> None:
        self._count_from(self._clock())
        if self._waiting_since is not None:
            self._waited += self._resumed_at - self._waiting_since
        self._waiting_since = None
        self.interrupted = not self.ready()

    def _count_from(self, now: float) -> None:
        self._resumed_at = now
        self._taken_then = self.read_ahead.buffer.taken()

    def take(self) -> list[Any] | BaseException:
        """For a session that is `ready`: one element, an error to raise, or [] at the end."""
        if not self.stopped:
            self.fatal = self.run.aborted
            if self.fatal is not None:  # This read raises it, so the close must not.
                errors = self.run.cleanup_errors
                errors[:] = [each for each in errors if each is not self.fatal]
        if self.stopped or self.fatal is not None:
            return [] if self.fatal is None else self.fatal
        if self.updates is not None:
            self.updates.ask(self.run.delivered())
        try:
            items = self.read_ahead.buffer.take(1)
        except Failure as failure:
            # The pipeline lets go of the error, whose traceback will reach the user's iterator.
            error, failure.delivered, failure.args = failure.error, True, ()
            del failure.error
            self._counts_positions = False
            if self.updates is not None:
                self.updates.error_ended()
            return error
        self.finished = not items
        return items

    def put_back(self, element: Any) -> None:
        """Returns an element that no consumer got. Later ones may be out, so a count cannot save it."""
        self.read_ahead.buffer.items.appendleft(element)
        self._counts_positions = False

    def draw_with(self, seeds: Sequence[int]) -> None:
        """Before the start: these replace the seeds that the user did not give."""
        self._seeds = dict(zip(self.node.drawn_seeds(), seeds, strict=False)) | self._seeds

    def seek(self, count: int) -> bool:
        """Before the start: passes over that many elements, if the plan is addressed by index."""
        if can_seek := self._is_addressed():
            self._restored = self.node.advanced(self._restored, count)[0]
        return can_seek

    def _is_addressed(self) -> bool:
        return self._counts_positions and self.node.addressed(
            self.run.options.deterministic is not False
        )

    @contextmanager
    def as_if_unread(self, latest: list[Any]) -> Iterator[None]:
        """A state that is saved meanwhile gives these elements again."""
        self._unread = latest
        try:
            yield
        finally:
            self._unread = []

    def _stage_state(self) -> Saved:
        return unread(self.read_ahead.stage, [*self._unread, *self.read_ahead.buffer.contents()])

    def state_without_waiting(self) -> StateDict | None:
        """On the host's loop, with calls in flight to be made again. None if it would have to wait."""
        if (state := self.state_at_hand()) is not None or not self.started:
            return state
        if asyncio._get_running_loop() is not self.host.loop:
            return None
        saving = self.state_when_paused(drain=False)
        try:
            saving.send(None)
        except StopIteration as done:
            state = done.value
        saving.close()
        return state

    def state_at_hand(self) -> StateDict | None:
        """The state, if it can be told without stopping the pipeline."""
        if self.run.aborted is not None:
            raise StateError("cannot save a pipeline that has failed") from self.run.aborted
        if self._is_addressed():
            delivered = self.read_ahead.buffer.taken() - len(self._unread) if self.started else 0
            cursor = (
                self.node.advanced(self._restored, delivered)[0] if delivered else self._restored
            )
            return self._state(cursor, is_cursor=True)
        if self.finished:
            with suppress(StateError):
                if self._extendable:
                    return self._state(self.read_ahead.save())
            return self._state({"position": 0, "held": [], "ended": True})
        if self.stopped:
            raise StateError("cannot save a closed iterator: call state_dict() before closing it")
        return None

    async def state_when_paused(self, drain: bool) -> StateDict:
        """Runs on the host's loop."""
        async with self._saving:
            return await while_paused(
                self.host,
                drain,
                lambda: self.state_at_hand() or self._state(self._stage_state()),
            )

    def _state(self, stage: Saved, is_cursor: bool = False) -> StateDict:
        seeds = [self._seeds.get(seed, seed) for seed in self.node.drawn_seeds()]
        sources = save_idle_sources(self.node, self.host.peers if self.started else [])
        if self._files is None:
            self._files = list(self._file_checksums(fresh=False))
        files = [checksum for _, _, checksum in self._files]
        rest = (stage, is_cursor, seeds, sources, self._layout, files, dict(self.run.commits))
        optional = (self._owners, self.run.journals.marks(), self.run.from_version1)
        return State(self.run.epoch, self._fingerprint, *rest, *optional).to_dict(self.node)

    @cached_property
    def _owners(self) -> dict[str, list[Owner]]:
        owners = {
            "seeds": [owner for owner, _ in owned_seeds(self.node)],
            "sources": [owner for owner, _ in stateful_sources(self.node)],
            "files": [owner for owner, _, _ in self._files or ()],
        }
        return {name: each for name, each in owners.items() if any(each)}

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return fingerprint(self.node)

    def stop(self) -> None:
        """Starts closing. Safe from any thread."""
        if self.stopped:
            return
        self.stopped = True
        if not self.started:
            return
        self._stopped_at = self._clock()
        if self.interrupted:
            self._report_undelivered()
        if not self.host.post(self.host.stop):
            self.host.drop()

    def abandon(self) -> None:
        """Closes the pipeline of an iterator that was dropped."""
        self.stop()
        if self.started:
            self.host.closed.add_done_callback(lambda _: self._log_cleanup_errors())

    def finish_closing(self) -> None:
        """Raises the first error of the clean-up."""
        # A finalizer keeps this session alive. If an error's traceback or a user's function led
        # from here to the iterator, neither could ever be collected.
        if self.finalizer is not None:
            self.finalizer.detach()
        if self.run.aborted is not None and hasattr(self, "read_ahead"):
            self.read_ahead.buffer.items.clear()  # Nothing follows a fatal error.
        if self.run.cleanup_errors:
            first = self.run.cleanup_errors.pop(0)
            self._log_cleanup_errors()
            raise first

    def _log_cleanup_errors(self) -> None:
        while self.run.cleanup_errors:
            logger.error("error while closing a pipeline", exc_info=self.run.cleanup_errors.pop(0))

    def _report_undelivered(self) -> None:
        for failure in list(self.run.failures):
            if not failure.delivered:
                logger.warning("a cancelled consumer never got this error", exc_info=failure.error)

    def _now(self) -> float:
        return self._stopped_at if self.stopped else self._clock()

    def _consumer_waited(self) -> float:
        since = self._waiting_since
        return self._waited + (0.0 if since is None else self._now() - since)

    def stats(self) -> Stats:
        if not self.started:
            return snapshot(self.run, ConsumerTimes())
        now, lag = self._now(), self._driver.lag
        elapsed, waited = now - self._started_at, self._consumer_waited()
        # A consumer that awaits before it blocks shows only in the timer's lateness. Both measures
        # take in the pipeline's own work on the loop, which falls in the consumer's waits.
        held = min(max(self._held_loop, lag.busy), elapsed - waited)
        return snapshot(self.run, ConsumerTimes(now, elapsed, waited, held, lag.latency(0.99)))
