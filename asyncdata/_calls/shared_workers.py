"""One count of workers for all the stages that `lanes` runs at a place."""

from __future__ import annotations

from collections.abc import Callable

from asyncdata._runtime.signal import Signal

TURN = 0.005  # Seconds for which a stage keeps its workers while another waits.


class SharedWorkers:
    """For the stages on one event loop."""

    def __init__(self) -> None:
        self.busy = 0
        # For each stage: the function that starts its workers, and the signal that its reader awaits.
        self.waiting: dict[Callable[[], None], Signal] = {}

    def change(self, by: int, limit: int) -> None:
        """When workers end, stages whose readers wait go first, and of those the longest waiting."""
        self.busy += by
        while by < 0 and self.waiting and self.busy < limit:
            awaited = (start for start, signal in self.waiting.items() if signal.waiters)
            del self.waiting[start := next(awaited, None) or next(iter(self.waiting))]
            busy = self.busy
            start()
            if start in self.waiting and self.busy == busy:  # Its own limit is lower.
                break


class SharedWorkersByLoop(dict[int, SharedWorkers]):
    """A place's slot."""
