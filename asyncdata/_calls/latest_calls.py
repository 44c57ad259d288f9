"""The calls behind the results that a writer has not written yet, in case it cannot write them."""

from __future__ import annotations

from collections import deque
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._calls.job import Job
from asyncdata._runtime.ledger import Ledger


class LatestCalls:
    def __init__(self, ledger: Ledger, outputs_before: int) -> None:
        self._ledger = ledger
        self._calls: deque[tuple[int, Any]] = deque()  # Positions and inputs.
        self._first = outputs_before  # The number, in this run, of the first one's result.

    def add(self, job: Job, count: int) -> None:
        """Called before the stage takes that many results from the job."""
        while self._calls and self._first < self._ledger.accepted:
            self._calls.popleft()
            self._first += 1
        inputs = job.inputs[job.taken : job.taken + count]
        self._calls.extend(enumerate(inputs, job.position + job.taken))

    def as_failures(self, outputs: list[Any]) -> tuple[list[Any], list[Failure]]:
        """The stage's latest outputs with failures in place of those that cannot be written."""
        cannot_write, calls = self._ledger.cannot_write, list(self._calls)
        assert cannot_write is not None
        outputs, failures = list(outputs), list[Failure]()
        for at in reversed(range(len(outputs))):
            if calls and not isinstance(outputs[at], Failure):
                call = calls.pop()
                if call[1] is not None and cannot_write(outputs[at]):  # None: from a restore.
                    outputs[at] = failure = Failure(ValueError())
                    failure.call = call
                    failures.insert(0, failure)
        return outputs, failures
