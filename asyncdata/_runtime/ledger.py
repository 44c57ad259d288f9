"""What a writer and the stages of its run tell each other about failures that have no record yet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from asyncdata._base.errors import Failure, StateError


class NoStateBeforeFailureError(StateError):
    """A stage cannot go back to before its failure, so the last commit has to stand."""


class Ledger:
    """A failure is open until the writer has accepted it as an error, or a stage has dropped it."""

    def __init__(self, records_errors: bool, stored_error: Callable[[BaseException], Any]) -> None:
        self.records_errors = records_errors  # If not, the first failure ends the job.
        self.stored_error = stored_error  # As `Failure.stored_error`.
        # Whether the writer holds a state from which all failures that it has taken are made again.
        self.has_state = False
        self.waiting: set[Callable[[], object]] = set()  # Each wakes a stage, from any thread.
        self.wake_writer: Callable[[], object] = lambda: None
        self.accepted = 0  # The elements of this run that the writer is done with.
        self.last_stage: object = None  # The one whose outputs the writer gets.
        self.cannot_write: Callable[[Any], bool] | None = None  # Set for the state at such a stop.

    def holds_up(self, failure: Failure) -> bool:
        """Whether a stage must not end yet, since no state could then make this call again."""
        return failure.call is not None and not (failure.delivered and self.has_state)

    def close(self, failure: Failure) -> None:
        """No state will make its call again."""
        if failure.call is not None:
            failure.call = None
            self.notify()

    def notify(self) -> None:
        for wake in list(self.waiting):
            wake()
