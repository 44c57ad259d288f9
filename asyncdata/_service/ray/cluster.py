"""Reaching Ray, and carrying elements over it."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from functools import cache
from pickle import PickleBuffer
from typing import Any, TypeAlias

from asyncdata._base import machine
from asyncdata._base.errors import Failure, add_note
from asyncdata._base.extras import require
from asyncdata._base.pickling import dumps, loads
from asyncdata._calls.processes.worker import cloud_pickler, pickled_apart

CHUNK_BYTES = 1 << 22  # Ray moves megabytes ten times as fast as kilobytes.

PATIENCE = 300.0  # Seconds that an actor may take to answer a ping.

# Ray puts an actor that asks for no resource on a random node, whatever its strategy.
DEFAULT_ACTOR_OPTIONS = {"scheduling_strategy": "SPREAD", "memory": 1}

# A pickle, and the memory of its large arrays, which Ray copies straight into its store.
Packed: TypeAlias = tuple[bytes, list[PickleBuffer]]

_lock = threading.Lock()


def started_ray() -> Any:
    """Blocks. Joins the Ray that the user has started, or else starts one, which lasts until exit."""
    ray = require("ray", "ray")
    with _lock:
        if not ray.is_initialized():
            started: Future[None] = Future()
            threading.Thread(target=_own_ray, args=(ray, started), name="Ray", daemon=True).start()
            started.result()
    return ray


def _own_ray(ray: Any, started: Future[None]) -> None:
    """Linux kills Ray's daemons when the thread that started them ends, so this one never does."""
    try:
        ray.init(include_dashboard=False)
    except BaseException as error:
        started.set_exception(error)
    else:
        started.set_result(None)
        threading.Event().wait()


@cache
def actor_class(kind: type) -> Any:
    # A replayed call would reach a new actor with no state, so Ray must neither restart nor retry.
    return started_ray().remote(max_restarts=0, max_task_retries=0, num_cpus=0)(kind)


def beside_the_caller() -> Any:
    """A strategy that places an actor on this node, so that it survives the loss of any other."""
    node = started_ray().get_runtime_context().get_node_id()
    return require("ray.util.scheduling_strategies", "ray").NodeAffinitySchedulingStrategy(
        node, soft=False
    )


class SilentActorError(TimeoutError):
    pass


async def reply_to(actor: Any, call: Any) -> Any:
    """Waits as long as the actor's loop still answers. Ray notices only one that has died."""
    waiting = asyncio.ensure_future(call)
    try:
        while not (await asyncio.wait([waiting], timeout=PATIENCE / 10))[0]:
            try:
                await asyncio.wait_for(actor.ping.remote(), PATIENCE)
            except TimeoutError:
                raise SilentActorError(f"it has not answered for {PATIENCE:g} s") from None
        return waiting.result()
    finally:
        waiting.cancel()


class Pingable:
    async def ping(self) -> None:
        pass


def losses() -> tuple[type[Exception], ...]:
    """The errors which mean that an actor or its result is gone."""
    errors = require("ray.exceptions", "ray")
    return (
        SilentActorError,
        errors.RayActorError,
        errors.ObjectLostError,
        errors.OutOfMemoryError,
        errors.NodeDiedError,
    )


def pickled_pipeline(pipeline: Any, operator: str) -> bytes:
    try:
        return dumps(pipeline)
    except Exception as error:
        add_note(
            error,
            f"while pickling the pipeline for {operator}. Open clients, files and locks with "
            "resource=, or inside the function that uses them",
        )
        raise


def packed(outputs: list[Any]) -> Packed:
    """Pickles outputs. Ray's own pickling would give read-only arrays, and wrap errors."""
    machine.raise_mmap_threshold()
    try:
        return _pickled(outputs)
    except Exception:
        return _pickled(list(map(_or_its_error, outputs)))


def _pickled(outputs: list[Any]) -> Packed:
    body, large = pickled_apart(outputs, cloud_pickler())
    return body, list(map(PickleBuffer, large))


def _or_its_error(output: Any) -> Any:
    try:
        dumps(output)
    except Exception as error:
        add_note(error, "while pickling an element for another process")
        return Failure(error)
    return output


def unpacked(chunk: Packed) -> list[Any]:
    machine.raise_mmap_threshold()
    body, large = chunk
    # Copies, so that arrays are writable and hold no room in Ray's store.
    outputs: list[Any] = loads(body, list(map(bytearray, large)))
    return outputs
