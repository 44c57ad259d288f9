"""What the three executors have in common: the event loop, threads and processes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from asyncdata._calls.job import Job
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import Outcome

# Called on the loop when a worker ends. A job, if any, has a `pending` call that a task must finish.
WorkerEnded: TypeAlias = Callable[[Job | None], None]


class Executor(Protocol):
    def start_worker(self, ended: WorkerEnded) -> None:
        """Starts a worker, which takes jobs from the queue until it gets none."""

    async def attempt(self, element: Any) -> Outcome:
        """Makes one call for a task that applies a `timeout`, a `retry` or a `limit`."""

    def close(self, pending: Pending) -> None: ...
