"""Running the shares of a pass on actors, and replacing those that are lost."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from operator import countOf
from typing import Any

from asyncdata._base.errors import Failure, StateError, WorkerDiedError, logger
from asyncdata._jobs.session import WITHOUT_FUSION
from asyncdata._plan.options import merge
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.signal import Signal
from asyncdata._runtime.task_pool import Pending, TaskHandle
from asyncdata._runtime.threads import call_on_thread
from asyncdata._service.ray.cluster import (
    DEFAULT_ACTOR_OPTIONS,
    actor_class,
    beside_the_caller,
    losses,
    pickled_pipeline,
    reply_to,
    started_ray,
    unpacked,
)
from asyncdata._service.ray.dealing import Coordinator
from asyncdata._service.ray.progress import Progress
from asyncdata._service.ray.shares import Share
from asyncdata._service.ray.worker import PassSpec, Pulled, Worker
from asyncdata._stages.open_failures import wait_for_writer
from asyncdata._stages.stage import Stage

_LOSSES_IN_A_ROW = 3
_TIME_TO_START = 300.0
_SLOW_START = 10.0  # Seconds without an actor, after which it warns.
_TIME_TO_CLOSE = 3.0
_CHUNKS_A_SHARE = 2
_TURN = 30.0  # Seconds that a share keeps its actor while another has none.
_POLL_SECONDS = (
    0.25  # Between pulls from a worker in which only some stages may wait for the writer.
)


class Driver:
    """Runs a task for each actor. As a `Pausable`, it fetches the states that a save needs."""

    def __init__(self, stage: Stage[Any], progress: Progress, epoch: int) -> None:
        self.changed = Signal(stage.host)
        self.working = 0  # Tasks that may yet bring a chunk.
        self._stage, self._node, self._host = stage, stage.node, stage.host
        self._progress, self._epoch = progress, epoch
        self._ledger = stage.ctx.run.ledger
        self._scope = Scope()
        self._calls = 0
        self._starting = 0  # Tasks whose actor has yet to answer.
        self._has_warned = False
        self._leaving: set[int] = set()
        self._tasks: list[TaskHandle] = []
        self._waiting: deque[Share] = deque()  # Shares that wait for an actor.
        self._running: set[Share] = set()
        self._nodes: dict[Share, str] = {}  # The Ray node of each running share.
        self._hurry: dict[Share, Callable[[], object]] = {}  # Ends a share's pull early.
        self._wanted: dict[Share, bool] = {}  # `drain`, for each share whose state a save needs.

    def start(self) -> None:
        shares, self._leaving = self._progress.shares_to_run(self._stage.ctx.run)
        self._waiting.extend(shares)
        self.working = min(self._node.workers, len(shares))
        self._tasks = [self._host.tasks.start(self._work) for _ in range(self.working)]
        self._host.pausables.add(self)

    def close(self, pending: Pending) -> None:
        self._host.pausables.discard(self)
        for task in self._tasks:
            task.cancel(pending)
        self._scope.close(pending)

    def interrupt(self) -> None:
        pass

    async def settle(self, drain: bool) -> None:
        for share in self._running:
            if self._progress.needs_state(share, drain):
                self._wanted[share] = drain
                if share in self._hurry:
                    self._hurry[share]()
        self.changed.notify()
        await self.changed.until(lambda: not self._wanted)

    def resume(self) -> None:
        self._wanted.clear()
        self.changed.notify()

    async def _off_loop(self, function: Callable[[], Any]) -> Any:
        return await call_on_thread(self._host, self._stage.place, function)

    @asynccontextmanager
    async def _cluster(self) -> AsyncIterator[tuple[Any, Any, PassSpec]]:
        node, progress, ledger = self._node, self._progress, self._ledger
        ray, coordinator = await self._off_loop(started_ray), None
        writer = ledger and (ledger.records_errors, ledger.stored_error)
        options = node.options if ledger is None else merge(node.options, WITHOUT_FUSION)
        parts = (node.plan, options, self._stage.ctx.ignored, writer)
        plan = await self._off_loop(lambda: pickled_pipeline(parts, "distribute"))
        workers = await self._off_loop(lambda: actor_class(Worker).options(**node.actor_options))
        if node.sharding == "dynamic":
            kind = await self._off_loop(
                lambda: actor_class(Coordinator).options(
                    scheduling_strategy=beside_the_caller(), max_task_retries=10
                )
            )
            coordinator = kind.remote(progress.dealt.saved(), self._leaving)
        numbers = (progress.first_workers, node.workers, self._epoch, progress.seeds)
        try:
            yield ray, workers, PassSpec(plan, node.sharding, coordinator, *numbers)
        finally:
            if coordinator is not None:
                ray.kill(coordinator)

    async def _work(self) -> None:
        try:
            cluster = await self._scope.resource(self._host.tasks, self, self._cluster).entered()
            if cluster.error is None:
                await self._run_shares(*cluster.value)
            elif self._waiting:
                self._waiting.clear()
                self._give_up(cluster.error)
        finally:
            self.working -= 1
            self.changed.notify()

    def _give_up(self, error: BaseException) -> None:
        """The share keeps its position, so a restore goes on with it."""
        self._progress.add_error(self._stage.fail(error, truncates=True))
        self.changed.notify()

    async def _run_shares(self, ray: Any, kind: Any, work: PassSpec) -> None:
        actor = None
        try:
            while self._waiting:
                self._running.add(share := self._waiting.popleft())
                try:
                    lost, since = 0, share.position
                    while True:
                        try:
                            actor = actor or kind.remote()
                            await self._run(actor, work, share)
                            break
                        except losses() as error:
                            ray.kill(actor)
                            lost = 1 if share.position is not since else lost + 1
                            actor, since = None, share.position
                            self._check_loss(share, lost, error)
                    if not share.ended:
                        self._waiting.append(share)
                except Exception as error:
                    self._give_up(error.error if isinstance(error, Failure) else error)
                finally:
                    self._running.remove(share)
                    self._nodes.pop(share, None)
                    self._wanted.pop(share, None)
                    self.changed.notify()
        finally:
            if actor is not None:
                with suppress(Exception):
                    await asyncio.wait_for(actor.close.remote(), _TIME_TO_CLOSE)
                ray.kill(actor)

    def _check_loss(self, share: Share, lost: int, error: Exception) -> None:
        why_not = self._node.why_not_repeatable() if share.position.skip else None
        if lost > _LOSSES_IN_A_ROW or why_not:
            why = why_not or f"that has happened {lost} times in a row"
            raise WorkerDiedError(
                f"worker {share.number} was lost, and its work cannot be redone: {why}"
            ) from error
        self._stage.meter.retries += 1

    async def _wait_for_start(self, actor: Any, share: Share) -> None:
        warning = self._host.call_later(_SLOW_START, self._warn_of_slow_start)
        self._starting += 1
        try:
            self._nodes[share] = await asyncio.wait_for(actor.node_id.remote(), _TIME_TO_START)
        except TimeoutError:
            raise TimeoutError(
                f"Ray has found no room for worker {share.number}: see actor_options"
            ) from None
        finally:
            self._starting -= 1
            warning.cancel()

    def _warn_of_slow_start(self) -> None:
        if self._has_warned:
            return
        self._has_warned, count = True, len(self._tasks)
        options = self._node.actor_options.items()
        asked = dict(each for each in options if each not in DEFAULT_ACTOR_OPTIONS.items())
        logger.warning(
            f"distribute is waiting for Ray: {count - self._starting} of {count} workers have "
            f"started after {_SLOW_START:g} s. Each asks for {asked or 'no resources'}. Compare "
            "actor_options with ray.available_resources()"
        )

    async def _run(self, actor: Any, work: PassSpec, share: Share) -> None:
        """Runs the share until it ends, or has to give its actor to a waiting one."""
        await self._wait_for_start(actor, share)
        given = (
            share.number,
            share.position,
            self._progress.found,
            share.failures_for_worker(self._ledger),
        )
        if failure := await reply_to(actor, actor.start.remote(work, *given)):
            raise failure
        turn_ends, waits = self._host.clock() + _TURN, False
        told: dict[int, bool] = {}
        while not share.ended:
            if waits and told:
                await self._wait_for_writer(share, told)
            await self.changed.until(partial(self._may_ask, share))
            told = share.failures_for_worker(self._ledger)
            yields_actor = bool(self._waiting) and self._host.clock() > turn_ends
            is_save = yields_actor or share in self._wanted
            if is_save:
                drain = self._wanted.get(share, True)
                pulled = await reply_to(actor, actor.save.remote(drain, told))
            else:
                pulled = await self._pull(actor, share, told)
            # A save counts on each position staying as it was when `settle` looked at it.
            await self.changed.until(
                lambda: not self._stage.ctx.run.paused or share in self._wanted
            )
            self._accept(share, pulled)
            waits, told = pulled.waits_for_writer, {**dict.fromkeys(share.sent, True), **told}
            if is_save:
                self._wanted.pop(share, None)
            if yields_actor:
                if share.refusal is None:
                    return
                turn_ends = self._host.clock() + _TURN

    def _may_ask(self, share: Share) -> bool:
        if self._stage.ctx.run.paused:
            return share in self._wanted
        return self._progress.queued[share] < _CHUNKS_A_SHARE

    async def _wait_for_writer(self, share: Share, told: dict[int, bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await wait_for_writer(
                    self._stage.ctx, lambda: share.failures_for_worker(self._ledger) == told
                )

    async def _pull(self, actor: Any, share: Share, still_open: dict[int, bool]) -> Pulled:
        self._calls = call = self._calls + 1
        self._hurry[share] = partial(actor.hurry.remote, call)
        on_node = countOf(self._nodes.values(), self._nodes[share])
        try:
            pulled: Pulled = await reply_to(actor, actor.pull.remote(call, still_open, on_node))
        finally:
            del self._hurry[share]
        return pulled

    def _accept(self, share: Share, pulled: Pulled) -> None:
        outputs = unpacked(pulled.data)
        fatal = outputs.pop() if pulled.has_failed else None
        if self._ledger is not None:
            for failure in outputs:
                if isinstance(failure, Failure):
                    failure.stored_error = self._ledger.stored_error
            for at, number in pulled.numbers.items() if type(pulled.state) is dict else ():
                outputs[at].call = (number, None)
                share.sent[number] = outputs[at]
        if pulled.state is not None:
            share.refusal = pulled.state if isinstance(pulled.state, StateError) else None
        state = None if isinstance(pulled.state, StateError) else pulled.state
        self._progress.add(share, outputs, pulled.claims, state, pulled.found, self._host.clock())
        share.ended = pulled.ended
        self.changed.notify()
        if fatal is not None:
            raise fatal
