"""The threads on which a writer encodes and touches the disk."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import anyio


class Threads:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(3, "asyncdata writer")

    async def run(self, function: Callable[[], Any]) -> Any:
        """A cancellation waits for the call, since the clean-up closes the files that it uses."""
        return await uninterrupted(asyncio.wrap_future(self._pool.submit(function)))

    def close(self) -> None:
        self._pool.shutdown()


async def uninterrupted(work: Awaitable[Any]) -> Any:
    """A cancellation is raised once the work has ended."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await wait_until_done(future)
        raise


async def wait_until_done(future: asyncio.Future[Any]) -> None:
    """Waits until it is done, whatever is cancelled meanwhile, and drops its outcome."""
    with anyio.CancelScope(shield=True):
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
    if not future.cancelled():
        future.exception()
