"""`distribute`."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, TypeVar

from asyncdata._base import checks
from asyncdata._base.errors import Failure
from asyncdata._base.extras import check_installed
from asyncdata._base.text import short_hash
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.rollouts import refuse_rollout
from asyncdata._ops.interleave.node import Interleave
from asyncdata._plan.bases import CallNode
from asyncdata._plan.fingerprint import INNER_STAGE, fingerprint
from asyncdata._plan.identity import entry_text, setting
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.options import Options
from asyncdata._plan.randomness import digest
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.task_pool import Pending
from asyncdata._service.ray.cluster import DEFAULT_ACTOR_OPTIONS
from asyncdata._service.ray.driver import Driver
from asyncdata._service.ray.progress import Progress
from asyncdata._service.ray.shares import Chunk
from asyncdata._stages.stage import Stage, runs

T = TypeVar("T")

_TIME_TO_ARRIVE = 1.0


@plan_node
class Distributed(Node):
    kind = "distribute"
    plan: Node
    workers: int
    sharding: str
    options: Options = setting()
    actor_options: Mapping[str, Any] = setting()

    @property
    def remote_plan(self) -> Node:
        return self.plan

    def outline(self) -> dict[str, Any]:
        """It leaves out `workers`. A mismatch is reported by these names."""
        stages = enumerate(fingerprint(self.plan), 1)
        return {"sharding": self.sharding, **{f"{INNER_STAGE} {at}": each for at, each in stages}}

    @property
    def description(self) -> str:
        return entry_text({"stage": self.kind, "workers": self.workers, "sharding": self.sharding})

    def files_checksum(self, fresh: bool) -> str | None:
        written = (node.written for node in self.plan.walk() if node.written)
        checksums = [each for node in written if (each := node.files_checksum(fresh))]
        return short_hash(checksums) if checksums else None

    @property
    def unseeded(self) -> bool:
        return True  # Its order depends on timing.

    def why_not_repeatable(self) -> str | None:
        for node in self.plan.walk():
            given = getattr(node, "deterministic", None)
            unordered = (self.options.deterministic if given is None else given) is False
            timed = getattr(node, "max_wait", None) is not None or isinstance(node, Distributed)
            if (unordered and getattr(node, "concurrency", None)) or timed:
                return f"the order of {node.label} depends on timing"
        return None

    def can_be_redone(self) -> bool:
        """Whether a worker is known to give the same outputs again, and at no cost but time."""
        unknown = (node.has_effects or isinstance(node, Interleave) for node in self.plan.walk())
        return self.why_not_repeatable() is None and not any(unknown)


@runs(Distributed)
class DistributedStage(Stage[Distributed]):
    """Gives the workers' chunks as they come."""

    has_state_before_cut = True

    def _setup(self, node: Distributed) -> None:
        ctx = self.ctx
        epoch = digest(ctx.epoch, ctx.path) >> 65 if any(ctx.path) else ctx.epoch
        seeds = [ctx.restored_seeds.get(seed, seed) for seed in node.plan.drawn_seeds()]
        self._progress = Progress(
            node.plan, node.workers, node.sharding, node.can_be_redone(), seeds
        )
        self._driver = Driver(self, self._progress, epoch)
        self._started = False

    async def _read(self, n: int) -> list[Any]:
        driver, progress = self._driver, self._progress
        if not self._started:
            self._started = True
            driver.start()
        if (chunk := await self._next_chunk()) is None:
            return []
        queued, taken = progress.queued.total(), progress.take(chunk, n)
        if progress.queued.total() < queued:
            driver.changed.notify()
        if not isinstance(taken, Failure):
            return taken
        if self.open_failures is not None and taken is not self.open_failures.cut:
            self.open_failures.add(taken)
        raise taken

    async def _next_chunk(self) -> Chunk | Failure | None:
        """A writer records failures once a success follows, which must not be an older one.

        So a worker's last failures wait until what the others had made by then has had time to come.
        """
        driver, progress, ledger = self._driver, self._progress, self.ctx.run.ledger
        records_errors = ledger is not None and ledger.records_errors
        while True:
            chunk, delay = progress.next_chunk(records_errors), None
            if not driver.working:
                return chunk
            if chunk is not None:
                may_wait = records_errors and driver.working > 1
                if not (may_wait and isinstance(chunk, Chunk)) or progress.has_element(chunk.share):
                    return chunk
                if (delay := chunk.arrived_at + _TIME_TO_ARRIVE - self.host.clock()) <= 0:
                    return chunk
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await driver.changed.wait()

    def _close(self, pending: Pending) -> None:
        self._driver.close(pending)

    def _save(self, saved: Saved) -> None:
        saved.update(self._progress.saved() or {})

    def _rewind(self, count: int) -> Saved | None:
        return self._progress.saved(count)

    def _restore(self, saved: Saved) -> None:
        self._progress.restore(saved)
        self.hold(saved["outputs"])
        self.earliest += len(saved["outputs"])


def distribute(
    ds: Dataset[T],
    workers: int,
    *,
    sharding: Literal["dynamic", "static", "off"] = "dynamic",
    actor_options: Mapping[str, Any] | None = None,
) -> Dataset[T]:
    """Runs the pipeline in Ray actors, and gives their elements as they come. It needs the extra `ray`.

    With `"dynamic"`, workers take pieces of the source as they become free; with `"static"` each has a
    fixed shard; with `"off"` each runs it all. Operators from the first function on act per worker.
    It holds two chunks of 4 MB for each. A lost worker's work is redone, so that every element arrives
    once; where that cannot be done, the loss is a `WorkerDiedError`. Its iterator can be saved, and
    restored with any number of `workers`.

    >>> sorted(ad.distribute(ad.range(4).map(lambda x: x * x), workers=2))
    [0, 1, 4, 9]
    """
    refuse_rollout(checks.instance("ds", ds, Dataset)._node, "distribute")
    checks.one_of("sharding", sharding, ("dynamic", "static", "off"))
    if actor_options is not None and not isinstance(actor_options, Mapping):
        raise TypeError(f"actor_options must be a dict, not {type(actor_options).__name__}")
    options = {**DEFAULT_ACTOR_OPTIONS, **(actor_options or {})}
    if options.get("max_restarts") or options.get("max_task_retries"):
        raise ValueError(
            "actor_options must not restart or retry: distribute replaces lost workers itself"
        )
    workers = checks.integer("workers", workers, 1)
    for node in ds._node.walk():
        if isinstance(node, CallNode) and node.call.journal is not None:
            raise ValueError(
                f"{node.label} has a journal, which is for one process, so it cannot be inside "
                "distribute. Leave journal out: a saved state or a writer keeps the job's position"
            )
    check_installed("ray", "ray")
    return Dataset(Distributed(ds._node, workers, sharding, ds._options, options))
