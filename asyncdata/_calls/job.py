"""A run of consecutive inputs to a user function, and its results so far."""

from __future__ import annotations

from typing import Any, TypeAlias

Call: TypeAlias = tuple[int, list[Any], list[Any]]  # A saved job: its position, inputs and results.


def part(items: list[Any], start: int, count: int) -> list[Any]:
    """Copies only if it must: copies would be a tenth of a cheap function's cost."""
    return items if not start and count >= len(items) else items[start : start + count]


class Job:
    """One worker at a time appends to `results`, while the stage takes from them."""

    __slots__ = (
        "failed",
        "from_input",
        "inputs",
        "key",
        "nbytes",
        "pending",
        "position",
        "results",
        "taken",
    )

    def __init__(self, position: int, inputs: list[Any]) -> None:
        self.position = position
        self.inputs = inputs
        self.results: list[Any] = []
        self.key = b""  # Its input's, in a journal.
        self.taken = 0
        self.failed = False  # Some result is a Failure.
        self.from_input = False  # It only keeps the place of an earlier stage's error.
        self.nbytes: int | None = None  # The results' size; None until the worker has finished.
        # What the next input's call gave, if a task must finish it: an awaitable, or an error to retry.
        self.pending: Any = None

    @property
    def unfinished(self) -> bool:
        return len(self.results) < len(self.inputs)

    def split(self) -> list[Job]:
        """Gives each call not yet made a job of its own, so that a slow one holds up no other."""
        done = len(self.results)
        if len(self.inputs) == 1 or not self.unfinished:
            return [self]
        rest = [Job(at, [x]) for at, x in enumerate(self.inputs[done:], self.position + done)]
        rest[0].pending, self.pending = self.pending, None
        self.inputs = self.inputs[:done]
        return [self, *rest] if done else rest

    def release(self, start: int, has_worker: bool) -> None:
        """Lets go of the results taken from `start` on. A worker still looks at the latest."""
        start, end = max(0, start - 1), min(self.taken, len(self.results) - has_worker)
        self.results[start:end] = [None] * (end - start)

    def remains(self, with_used_inputs: bool) -> Call:
        """The position, inputs and results of what has not been taken."""
        results = self.results[self.taken :]
        inputs = self.inputs[self.taken :]
        if not with_used_inputs:
            inputs[: len(results)] = [None] * len(results)
        return self.position + self.taken, inputs, results
