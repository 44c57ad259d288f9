"""Many small requests, a few at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_AT_ONCE = 32


async def concurrently(
    function: Callable[[T], Awaitable[U]], inputs: Sequence[T], at_once: int = _AT_ONCE
) -> list[U]:
    """The results in order. The first error cancels the other calls, and is raised as itself."""
    results: dict[int, U] = {}
    waiting = enumerate(inputs)

    async def work() -> None:
        for at, each in waiting:
            results[at] = await function(each)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(at_once, len(inputs))):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [results[at] for at in range(len(inputs))]
