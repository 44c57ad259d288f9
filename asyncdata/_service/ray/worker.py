"""The actor that runs one worker's share of a pipeline."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Any, NamedTuple

from asyncdata._base.errors import Failure, StateError, WorkerDiedError
from asyncdata._base.pickling import loads
from asyncdata._dataset.dataset import Dataset
from asyncdata._elements.sizes import size_of
from asyncdata._service.ray.cluster import CHUNK_BYTES, Packed, Pingable, packed
from asyncdata._service.ray.pieces import Assignment, WorkerDraws
from asyncdata._service.ray.splitting import share_of_worker
from asyncdata._stored.state import StateDict

_LINGER = 0.05  # For a chunk to fill, after its first element.
_MOST_ELEMENTS = 32_768
_CHECKPOINT_EVERY = 5.0


class Pulled(NamedTuple):
    data: Packed
    ended: bool
    state: StateDict | None  # After this chunk, now and then: a replacement starts from there.


class Worker(Pingable):
    async def start(
        self,
        plan: bytes,
        assignment: Assignment,
        shares: bool,
        epoch: int,
        state: Any,
        skip: int,
        failed: set[int],
    ) -> None:
        node, options = loads(plan)
        ds = Dataset[Any](
            WorkerDraws(share_of_worker(node, assignment) if shares else node, assignment.worker),
            options,
        )
        self._iterator = ds.prefetch().open(state, epoch)
        self._saved_at = time.monotonic()
        for at in range(skip):
            try:
                await anext(self._iterator)
                cause = None
            except Exception as error:
                cause = error
            if (cause is not None) != (at in failed) or isinstance(cause, StopAsyncIteration):
                raise WorkerDiedError(
                    f"worker {assignment.worker} was lost, and redoing its work gave: {cause!r}"
                )

    async def pull(self) -> Pulled:
        outputs: list[Any] = []
        nbytes, ended = 0, False
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                while nbytes < CHUNK_BYTES and len(outputs) < _MOST_ELEMENTS:
                    try:
                        outputs.append(element := await anext(self._iterator))
                        nbytes += size_of(element)
                    except StopAsyncIteration:
                        ended = True
                        break
                    except Exception as error:
                        outputs.append(Failure(error))
                    if len(outputs) == 1:
                        limit.reschedule(asyncio.get_running_loop().time() + _LINGER)
        state = None
        if not ended and time.monotonic() > self._saved_at + _CHECKPOINT_EVERY:
            with suppress(StateError):
                state = await self._iterator.state_dict()
            self._saved_at = time.monotonic()
        return Pulled(packed(outputs), ended, state)

    async def close(self) -> None:
        await self._iterator.aclose()
