"""Moving a pipeline's elements into parts, and deciding what becomes of its failures."""

from __future__ import annotations

import io
import sys
from typing import Any, NoReturn

from asyncdata._base.errors import Failure, add_note, is_about_the_process
from asyncdata._jobs.error_rows import error_row, known_secrets
from asyncdata._jobs.output import Checkpoint, Output
from asyncdata._jobs.session import JobSession
from asyncdata._runtime.ledger import NoStateBeforeFailureError


class Job:
    """Failures are held back until a success follows, since an outage must not count as errors.

    A stage whose failed calls are held back waits before it ends, because no later state could make
    them again. The job then takes a checkpoint, and keeps it for as long as it holds those failures.
    """

    def __init__(self, session: JobSession, output: Output, most_errors: int, name: str) -> None:
        self.failures: list[Failure] = []  # Since the last success.
        self._session = session
        self._ledger = session.ledger
        self._output = output
        self._most_errors = most_errors
        self._name = name
        self._secrets = known_secrets()
        self._failed: list[Any] = []  # For each failure: itself, or the element that was refused.
        self._refused: set[int] = set()  # The ids of those elements.
        self._pending: list[Any] = []  # Elements that have been taken, and come after those.
        self._kept_checkpoint: Checkpoint | None = None

    async def run(self) -> None:
        session, output = self._session, self._output
        while not session.finished:
            if self.failures and self._ledger.waiting:
                await self._let_stages_end()
            session.check()
            output.check()
            if output.is_due:
                await self._commit_or_postpone()
            elif self._pending:
                await self._write()
            elif not session.has_enough():
                await session.wait(output.deadline)
            elif isinstance(taken := session.take_many(), Failure):
                await self._hold(taken, taken)
            else:
                self._pending = taken
        await self._record_failures()
        await output.commit(session.final_checkpoint(), finished=True)
        await output.committed()

    async def _write(self) -> None:
        count, error = await self._output.add(self._pending)
        if count:
            await self._record_failures()
            self._ledger.accepted += count
            del self._pending[:count]
        if error is not None:
            position = self._output.rows + self._output.errors + len(self.failures)
            failure = Failure.at(error, self._name, position, False)
            failure.input = element = self._pending.pop(0)
            self._refused.add(id(element))
            await self._hold(failure, element)

    async def _hold(self, failure: Failure, output: Any) -> None:
        self.failures.append(failure)
        self._failed.append(output)
        error = failure.error
        if failure.truncates or is_about_the_process(error) or not isinstance(error, Exception):
            await self._stop(can_commit=failure.call is not None)
        elif not self._ledger.records_errors:
            await self._stop(can_commit=True)
        elif len(self.failures) >= self._most_errors:
            add_note(
                error,
                f"{self._name} has stopped after {len(self.failures)} failures in a row. It has "
                "recorded none of them, and the next run tries them again. If the rows are at "
                "fault, or a stage such as filter hides the successes, raise max_consecutive_errors",
            )
            await self._stop(can_commit=True)

    async def _record_failures(self) -> None:
        if not self.failures:
            return
        failures, self.failures = self.failures, []
        self._ledger.has_state, self._kept_checkpoint = False, None
        self._ledger.accepted += sum(not isinstance(each, Failure) for each in self._failed)
        self._failed, self._refused = [], set()
        for failure in failures:
            self._ledger.close(failure)
        await self._output.add_errors([error_row(each, self._secrets) for each in failures])

    async def _checkpoint(self) -> Checkpoint | None:
        """None if a stage has failed, and cannot go back to before that."""
        ledger = self._ledger
        if ledger.has_state:
            return self._kept_checkpoint
        ledger.cannot_write = self._cannot_write if self._refused else None
        try:
            return await self._session.checkpoint([*self._failed, *self._pending])
        except NoStateBeforeFailureError:
            return None
        finally:
            ledger.cannot_write = None

    def _cannot_write(self, element: Any) -> bool:
        if id(element) in self._refused:
            return True
        part = self._output.format.open(io.BytesIO())
        try:
            return part.add([element], sys.maxsize)[1] is not None
        finally:
            part.discard()

    async def _let_stages_end(self) -> None:
        self._kept_checkpoint = await self._checkpoint()
        self._ledger.has_state = True
        self._ledger.notify()

    async def _commit_or_postpone(self) -> None:
        if (checkpoint := await self._checkpoint()) is None:
            self._output.postpone()
        else:
            await self._output.commit(checkpoint)

    async def _stop(self, can_commit: bool) -> NoReturn:
        """Commits what came before the failures, and raises the last."""
        checkpoint = await self._checkpoint() if can_commit else None
        self._session.stop()
        if checkpoint is not None:
            await self._output.commit(checkpoint)
        await self._output.committed()
        raise self.failures[-1].error
