"""`serve` and `connect`: a task runner in a named actor."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from asyncdata._base import checks
from asyncdata._base.errors import EndOfSequence, Failure, StateError, WorkerDiedError
from asyncdata._base.extras import check_installed
from asyncdata._base.pickling import loads
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.rollouts import refuse_rollout
from asyncdata._elements.sizes import size_of
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import call_on_thread
from asyncdata._service.first_come import FirstComeFirstServedTaskRunner
from asyncdata._service.ray.cluster import (
    CHUNK_BYTES,
    Packed,
    Pingable,
    actor_class,
    beside_the_caller,
    losses,
    packed,
    pickled_pipeline,
    reply_to,
    started_ray,
    unpacked,
)
from asyncdata._service.round_robin import RoundRobinTaskRunner
from asyncdata._stages.stage import Stage, runs

_NAMESPACE = "asyncdata"  # Each Ray job has its own by default, and ranks are often separate jobs.
_TIME_TO_APPEAR = 10.0
_MOST_WAITING_CALLS = 100_000


class Server(Pingable):
    async def start(self, ds: bytes, num_consumers: int | None, epoch: int) -> None:
        self._runner: Any = (
            FirstComeFirstServedTaskRunner(loads(ds), epoch=epoch)
            if num_consumers is None
            else RoundRobinTaskRunner(loads(ds), num_consumers, epoch=epoch)
        )

    async def join(self, index: int | None) -> int | str | None:
        """The round to start at, or what is wrong, or None until it has started."""
        if not hasattr(self, "_runner"):
            return None
        if not isinstance(self._runner, RoundRobinTaskRunner):
            return (
                0 if index is None else "it serves whoever comes first, so give no consumer_index"
            )
        if index is None or index >= self._runner._count:
            return f"it serves rounds, so give a consumer_index below {self._runner._count}"
        return self._runner._next_round_of(index)

    async def take(self, n: int, index: int | None, round_index: int) -> Packed:
        runner, outputs = self._runner, []
        try:
            outputs.append(
                await (runner.get_next() if index is None else runner.get_next(index, round_index))
            )
            n = min(n, CHUNK_BYTES // size_of(outputs[0]))
            while index is None and len(outputs) < n and runner._items:
                outputs.append(await runner.get_next())
        except EndOfSequence:
            pass
        except Exception as error:
            outputs.append(Failure(error, truncates=True))
        return packed(outputs)

    async def leave(self, index: int) -> None:
        self._runner._leave(index)

    async def close(self) -> None:
        self._runner._end(WorkerDiedError("the server was closed before the end of its data"))
        await self._runner.aclose()


@asynccontextmanager
async def serve(
    ds: Dataset[Any], name: str, *, num_consumers: int | None = None
) -> AsyncIterator[None]:
    """Hosts the dataset's next epoch in a Ray actor, for `connect`, until the `async with` ends.

    With `num_consumers` that is a `RoundRobinTaskRunner`, and otherwise a first-come one, with their
    order, memory and errors. A reader that is left over at the end gets a `WorkerDiedError`.

    >>> async with ad.serve(ad.range(2), "rounds", num_consumers=1):
    ...     print(await ad.connect("rounds", consumer_index=0).to_list())
    [0, 1]
    """
    refuse_rollout(checks.instance("ds", ds, Dataset)._node, "serve")
    checks.instance("name", name, str)
    count = checks.optional_integer("num_consumers", num_consumers, 1)
    epoch, ds._next_epoch = ds._next_epoch, ds._next_epoch + 1

    def create() -> Any:
        where = {"name": name, "namespace": _NAMESPACE, "scheduling_strategy": beside_the_caller()}
        return actor_class(Server).options(**where, max_concurrency=_MOST_WAITING_CALLS).remote()

    actor = await asyncio.to_thread(create)
    try:
        await actor.start.remote(
            await asyncio.to_thread(pickled_pipeline, ds, "serve"), count, epoch
        )
        yield
    finally:
        try:
            with suppress(Exception):
                await asyncio.wait_for(actor.close.remote(), 10)
        finally:
            started_ray().kill(actor)


@plan_node
class Connection(Node):
    kind = "connect"
    name: str
    index: int | None


@runs(Connection)
class ConnectionStage(Stage[Connection]):
    def _setup(self, node: Connection) -> None:
        self._actor: Any = None
        self._round = 0

    async def _join(self) -> None:
        name, ray = self.node.name, await call_on_thread(self.host, self.place, started_ray)
        deadline, found = time.monotonic() + _TIME_TO_APPEAR, None
        while found is None:
            try:
                actor = await call_on_thread(
                    self.host, self.place, partial(ray.get_actor, name, _NAMESPACE)
                )
                found = await actor.join.remote(self.node.index)
            except ValueError:
                if time.monotonic() > deadline:
                    raise ValueError(f"nothing is served under the name {name!r}") from None
            await asyncio.sleep(0.1 if found is None else 0)
        if isinstance(found, str):
            raise ValueError(f"cannot connect to {name!r}: {found}")
        self._actor, self._round = actor, found

    async def _read(self, n: int) -> list[Any]:
        try:
            if self._actor is None:
                await self._join()
            outputs = unpacked(
                await reply_to(
                    self._actor, self._actor.take.remote(n, self.node.index, self._round)
                )
            )
        except Exception as error:
            self.ended = True
            if isinstance(error, losses()):
                raise WorkerDiedError(f"the server of {self.node.name!r} has gone") from error
            raise
        self._round += 1
        self.ended = not outputs or (isinstance(outputs[-1], Failure) and outputs[-1].truncates)
        self.hold(outputs)
        return []

    def _close(self, pending: Pending) -> None:
        if self._actor is not None and self.node.index is not None and not self.ended:
            with suppress(Exception):  # Ray may have been shut down.
                self._actor.leave.remote(self.node.index)

    def _save(self, saved: Saved) -> None:
        raise StateError("cannot save stage connect: the position is the server's")


def connect(name: str, *, consumer_index: int | None = None) -> Dataset[Any]:
    """This process's share of what `serve` hosts under that name, which may appear up to 10 s later.

    A round-robin server needs a `consumer_index`. What an iterator has read ahead is gone when it is
    closed early, unless `max_read_ahead=1`. A lost server is a `WorkerDiedError`.

    >>> async with ad.serve(ad.range(3), "numbers"):
    ...     print(await ad.connect("numbers").to_list())
    [0, 1, 2]
    """
    check_installed("ray", "ray")
    index = checks.optional_integer("consumer_index", consumer_index, 0)
    return Dataset(Connection(checks.instance("name", name, str), index))
