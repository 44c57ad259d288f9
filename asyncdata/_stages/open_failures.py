"""In a writer's run, a state saves each failure that has no record yet as a call to make.

Such a failure may have left its stage. So the stage lists it in its own state, and the copy that a
later stage has stored is passed over after the restore.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from asyncdata._base.errors import Failure
from asyncdata._runtime.context import Context
from asyncdata._runtime.ledger import Ledger
from asyncdata._runtime.signal import Signal

Reissued: TypeAlias = tuple[Failure, int, Any]  # With its call's position and input.


def reissued(failure: Failure, position: int, given: Any) -> Reissued:
    failure.is_reissued = True
    return failure, position, given


class Reissue:
    """Unpickles as a `Reissued`. So a failure is passed over only if its stage is in the state."""

    def __init__(self, failure: Failure) -> None:
        assert failure.call is not None
        self._arguments = (failure, *failure.call)

    def __reduce__(self) -> tuple[Any, ...]:
        return reissued, self._arguments


async def wait_for_writer(ctx: Context, is_blocked: Callable[[], bool]) -> None:
    ledger, signal = ctx.run.ledger, Signal(ctx.host)
    if ledger is not None and is_blocked():
        ledger.waiting.add(signal.notify_threadsafe)
        try:
            ledger.wake_writer()
            await signal.until(lambda: not is_blocked())
        finally:
            ledger.waiting.discard(signal.notify_threadsafe)


class OpenFailures:
    """Those of one stage."""

    def __init__(self, ctx: Context, ledger: Ledger) -> None:
        self.ledger = ledger
        self.cut: Failure | None = None  # It ends the job, and the stage cannot go on after it.
        self._ctx = ctx
        self._failures: deque[Failure] = deque()
        self._fatal: Failure | None = None

    def __bool__(self) -> bool:
        while self._failures and self._failures[0].call is None:
            self._failures.popleft()
        return bool(self._failures) or self.cut is not None

    def add(self, failure: Failure) -> None:
        if failure.call is not None:
            self._failures.append(failure)

    def note_raised(self, failure: Failure) -> None:
        """Nothing follows a failure that will end the job, so that its call keeps its place."""
        is_last = bool(self._failures) and self._failures[-1] is failure
        ends_job = not (self.ledger.records_errors or isinstance(failure.error, self._ctx.ignored))
        if failure is self.cut or (is_last and ends_job):
            self._fatal = failure

    def note_output(self) -> None:
        """A call made again would come after this output, and so take another position."""
        while self._ctx.counts_errors and self._failures:
            self.ledger.close(self._failures.popleft())

    async def wait_to_go_on(self) -> None:
        if (fatal := self._fatal) is not None:
            await wait_for_writer(self._ctx, lambda: fatal.call is not None)
            self._fatal = None

    async def wait_to_end(self) -> None:
        await wait_for_writer(self._ctx, self._hold_up_end)
        self._failures.clear()  # They are closed, or the writer keeps an earlier state.

    def _hold_up_end(self) -> bool:
        return self.cut is not None or any(map(self.ledger.holds_up, reversed(self._failures)))

    def saved(self) -> list[Reissue]:
        return [Reissue(each) for each in self._failures if each.call is not None]

    def restore(self, again: Sequence[Reissued]) -> list[Reissued]:
        """Those whose calls are to be made now. The others stay open, if they were."""
        for failure, _, _ in again:
            if failure.was_sent:
                self.add(failure)
        return [each for each in again if not each[0].was_sent]


class CountedFailures:
    """For a stage that gives errors positions: its latest rows, as long as all have failed.

    A state takes those positions back, for the calls that it makes again.
    """

    def __init__(self, ctx: Context) -> None:
        self.rows: list[Sequence[Any]] = []  # One failure each, or the elements of a `zip`.
        self._ctx = ctx

    def add(self, *row: Any) -> None:
        if self._ctx.run.ledger is not None:
            self.rows.append(row)

    def close(self, count: int | None = None) -> None:
        """The first `count` rows, by default all, keep their positions and stay errors."""
        if (ledger := self._ctx.run.ledger) is not None:
            for failure in _failures_in(self.rows[:count]):
                ledger.close(failure)
            del self.rows[:count]

    def to_take_back(self) -> list[Sequence[Any]]:
        """Call it before saving the input, since it may close failures of that."""
        for at in reversed(range(len(self.rows))):
            if any(each.call is None for each in _failures_in(self.rows[at : at + 1])):
                self.close(at + 1)
                break
        return self.rows

    async def wait_to_end(self) -> None:
        if (ledger := self._ctx.run.ledger) is not None:
            failures = _failures_in(self.rows)
            await wait_for_writer(self._ctx, lambda: any(map(ledger.holds_up, failures)))


def _failures_in(rows: list[Sequence[Any]]) -> list[Failure]:
    return [each for row in rows for each in row if isinstance(each, Failure)]
