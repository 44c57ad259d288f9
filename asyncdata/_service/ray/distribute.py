"""`distribute`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, TypeVar

from asyncdata._base import checks
from asyncdata._base.errors import Failure, StateError, WorkerDiedError
from asyncdata._base.extras import check_installed
from asyncdata._base.pickling import dumps
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.rollouts import refuse_rollout
from asyncdata._dataset.sources import from_items
from asyncdata._plan.identity import setting
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.options import Options
from asyncdata._plan.randomness import digest
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.place import Place
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import call_on_thread
from asyncdata._service.ray.cluster import (
    actor_class,
    answer,
    beside_the_caller,
    losses,
    started_ray,
    unpacked,
)
from asyncdata._service.ray.pieces import Assignment, Coordinator
from asyncdata._service.ray.worker import Worker
from asyncdata._stages.stage import Stage, open_stage, runs

T = TypeVar("T")

_LOSSES_IN_A_ROW = 3
_TIME_TO_START = 300.0
_TIME_TO_CLOSE = 3.0


@plan_node
class Distributed(Node):
    kind = "distribute"
    plan: Node
    workers: int
    sharding: str
    options: Options = setting()
    actor_options: Mapping[str, Any] = setting()

    def outline(self) -> dict[str, Any]:
        return {"workers": self.workers, "sharding": self.sharding}

    @property
    def unseeded(self) -> bool:
        return True  # Its order depends on timing.

    def why_not_repeatable(self) -> str | None:
        for node in self.plan.walk():
            given = getattr(node, "deterministic", None)
            unordered = (self.options.deterministic if given is None else given) is False
            if (unordered and getattr(node, "concurrency", None)) or getattr(
                node, "max_wait", None
            ) is not None:
                return f"the order of {node.label} depends on timing"
        return None


@runs(Distributed)
class DistributedStage(Stage[Distributed]):
    """An unordered interleave of each worker's chunks."""

    def _setup(self, node: Distributed) -> None:
        self._epoch = (
            digest(self.ctx.epoch, self.ctx.path) >> 65 if any(self.ctx.path) else self.ctx.epoch
        )
        chunks = from_items(range(node.workers)).interleave(
            self._chunks,
            node.workers,
            concurrency=node.workers,
            deterministic=False,
            buffer_output_elements=1,
            prefetch_input_elements=0,
            resource=self._cluster,
        )
        self._scope = Scope()
        own = self.ctx.replace(scope=self._scope, extendable=False)
        self._input = open_stage(chunks._node, own, Place(chunks._node))

    @asynccontextmanager
    async def _cluster(self) -> AsyncIterator[tuple[Any, bytes, Any]]:
        ray, node, coordinator = await self._off_loop(started_ray), self.node, None
        plan = await self._off_loop(lambda: dumps((node.plan, node.options)))
        if node.sharding == "dynamic":
            kind = await self._off_loop(
                lambda: actor_class(Coordinator).options(
                    scheduling_strategy=beside_the_caller(), max_task_retries=10
                )
            )
            coordinator = kind.remote(node.workers)
        try:
            yield ray, plan, coordinator
        finally:
            if coordinator is not None:
                ray.kill(coordinator)

    async def _off_loop(self, function: Callable[[], Any]) -> Any:
        return await call_on_thread(self.host, self.place, function)

    async def _chunks(
        self, worker: int, cluster: tuple[Any, bytes, Any]
    ) -> AsyncIterator[list[Any]]:
        node, (ray, plan, coordinator) = self.node, cluster
        assignment = Assignment(worker, node.workers, coordinator)
        kind = await self._off_loop(lambda: actor_class(Worker).options(**node.actor_options))
        state, since_state, failures = None, 0, 0
        failed: set[int] = set()  # Which of the outputs since the state were errors.
        while True:
            actor = kind.remote()
            try:
                try:
                    await asyncio.wait_for(actor.__ray_ready__.remote(), _TIME_TO_START)
                except TimeoutError:
                    raise TimeoutError(
                        f"Ray has found no room for worker {worker}: see actor_options"
                    ) from None
                await actor.start.remote(
                    plan,
                    assignment,
                    node.sharding != "off",
                    self._epoch,
                    state,
                    since_state,
                    failed,
                )
                coming = actor.pull.remote()
                while True:
                    data, ended, checkpoint = await answer(actor, coming)
                    coming = None if ended else actor.pull.remote()
                    outputs, failures = unpacked(data), 0
                    failed |= {
                        at
                        for at, each in enumerate(outputs, since_state)
                        if isinstance(each, Failure)
                    }
                    since_state += len(outputs)
                    if checkpoint:
                        state, since_state, failed = checkpoint, 0, set()
                    yield outputs
                    if ended:
                        return
            except losses() as error:
                failures += 1
                obstacle = node.why_not_repeatable() if since_state else None
                if failures > _LOSSES_IN_A_ROW or obstacle:
                    why = obstacle or f"that has happened {failures} times in a row"
                    raise WorkerDiedError(
                        f"worker {worker} was lost, and its work cannot be redone: {why}"
                    ) from error
                self.meter.retries += 1
            finally:
                with suppress(Exception):
                    await asyncio.wait_for(actor.close.remote(), _TIME_TO_CLOSE)
                ray.kill(actor)

    async def _read(self, n: int) -> list[Any]:
        while not self.held and (chunks := await self._input.read(1)):
            self.hold(chunks[0])
        return []

    def _close(self, pending: Pending) -> None:
        self._input.close(pending)
        self._scope.close(pending)

    def _save(self, saved: Saved) -> None:
        raise StateError("cannot save stage distribute: its workers' positions are not kept")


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
    It holds two chunks of 4 MB for each. A lost worker's work is redone, so that every element of a
    deterministic pipeline arrives once; otherwise the loss is a `WorkerDiedError`.
    """
    refuse_rollout(checks.instance("ds", ds, Dataset)._node, "distribute")
    checks.one_of("sharding", sharding, ("dynamic", "static", "off"))
    if actor_options is not None and not isinstance(actor_options, Mapping):
        raise TypeError(f"actor_options must be a dict, not {type(actor_options).__name__}")
    # Ray puts an actor that asks for no resource on a random node, whatever its strategy.
    options = {"scheduling_strategy": "SPREAD", "memory": 1, **(actor_options or {})}
    if options.get("max_restarts") or options.get("max_task_retries"):
        raise ValueError(
            "actor_options must not restart or retry: distribute replaces lost workers itself"
        )
    workers = checks.integer("workers", workers, 1)
    check_installed("ray", "ray")
    return Dataset(Distributed(ds._node, workers, sharding, ds._options, options))
