"""One count of workers for all the stages that `lanes` runs at a place."""

from __future__ import annotations

from collections.abc import Callable


class SharedWorkers:
    """For the stages on one event loop."""

    def __init__(self) -> None:
        self.busy = 0
        self.waiting: dict[Callable[[], None], None] = {}  # Functions that start a stage's workers.

    def change(self, by: int, limit: int) -> None:
        """When workers end, the stage that has waited longest goes first."""
        self.busy += by
        for start in list(self.waiting) if by < 0 else ():
            if self.busy >= limit:
                break
            self.waiting.pop(start, None)
            start()


class SharedWorkersByLoop(dict[int, SharedWorkers]):
    """A place's slot."""
