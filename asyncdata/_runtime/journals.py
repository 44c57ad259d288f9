"""The journals that one run has open."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from asyncdata._base.errors import StateError
from asyncdata._plan.call_spec import CallSpec

if TYPE_CHECKING:
    from asyncdata._stored.journal import Journal

_LOCK_SECONDS = 2.0  # For an iterator that was dropped, and is still closing.


class Journals:
    def __init__(self) -> None:
        self.restored: dict[str, Any] = {}  # The marks in the restored state, by the journal's id.
        self.allow_changes = False
        self._open: dict[str, tuple[Journal, CallSpec]] = {}
        self._files = ExitStack()
        self._mutex = threading.Lock()

    def opened(self, spec: CallSpec) -> Journal | None:
        from asyncdata._stored.same_function import same_function

        journal, owner = self._open.get(spec.journal or "", (None, spec))
        if owner.identity != spec.identity:
            raise ValueError(f"two stages name the journal {spec.journal}: each needs its own")
        if not same_function(owner.fn, spec.fn):  # One would get the other's results.
            raise ValueError(
                f"functions that hold different values name the journal {spec.journal}, which "
                "finds a result by its input alone. Make those values part of the element, or give "
                "each function its own journal"
            )
        return journal

    def open(self, spec: CallSpec) -> Journal:
        """It blocks."""
        from asyncdata._stored.code import changed_code, digest_of_function

        with self._mutex:
            if (journal := self.opened(spec)) is not None:
                return journal
            journal, code = self._locked(spec, _LOCK_SECONDS), digest_of_function(spec.fn)
            change = journal.code and changed_code(journal.code, code)
            if change and not self.allow_changes:
                raise StateError(
                    f"the journal {spec.journal} has results of other code: {change}. Remove the "
                    "journal, or keep its results by giving the writer allow_changes=True"
                )
            journal.set_code(code)
            self._open[str(spec.journal)] = journal, spec
            return journal

    def _locked(self, spec: CallSpec, seconds: float) -> Journal:
        from pathlib import Path

        from asyncdata._base.durable_files import try_lock
        from asyncdata._stored.journal import LOCK, Journal

        folder, deadline = Path(str(spec.journal)), time.monotonic() + seconds
        while (lock := try_lock(folder / LOCK)) is None:
            if time.monotonic() >= deadline:
                raise StateError(
                    f"the journal {folder} is in use: each process and iterator needs its own"
                )
            time.sleep(0.05)
        self._files.enter_context(lock)
        journal = Journal(folder, self.restored)
        self._files.callback(journal.end_log)
        return journal

    def marks(self) -> dict[str, Any]:
        own = {journal.id: journal.marks() for journal, _ in self._open.copy().values()}
        return self.restored | own

    def forget(self, marks: dict[str, Any]) -> None:
        """For the marks of a state that a writer has committed. It blocks."""
        for journal, _ in self._open.copy().values():
            if journal.id in marks:
                journal.forget(marks[journal.id])

    def end_logs(self) -> None:
        for journal, _ in self._open.copy().values():
            journal.end_log()

    def forget_restored(self, spec: CallSpec) -> None:
        """For a finished job, which may have been killed just after its last commit. It blocks."""
        journal = self._locked(spec, 0.0)
        if journal.id in self.restored:
            journal.forget(self.restored[journal.id])

    def close(self) -> None:
        self._files.close()
