"""The open parts of a job, and committing them while the next ones fill."""

from __future__ import annotations

import asyncio
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from asyncdata._jobs.commits import ERRORS_EXTENSION, Commits
from asyncdata._jobs.drafts import Draft
from asyncdata._jobs.parts.base import PartFormat
from asyncdata._jobs.parts.jsonl import JsonlFormat
from asyncdata._jobs.threads import Threads, uninterrupted, wait_until_done
from asyncdata._runtime.journals import Journals
from asyncdata._stored.state import StateDict

_POSTPONED_SECONDS = 1.0


class Checkpoint(NamedTuple):
    state: StateDict
    journal_marks: dict[str, Any]


class Output:
    def __init__(
        self,
        commits: Commits,
        format: PartFormat,
        limits: tuple[int, float],
        threads: Threads,
        journals: Journals,
        on_committed: Callable[[], object],
    ) -> None:
        self.format = format
        self.rows, self.errors = commits.record.rows, commits.record.errors  # Committed or not.
        self.deadline = math.inf  # On the loop's clock. From then on a commit is due.
        self._commits = commits
        self._part_bytes, self._part_seconds = limits
        self._limit = self._part_bytes
        self._threads = threads
        self._journals = journals
        self._on_committed = on_committed
        self._clock = asyncio.get_running_loop().time
        self._open: dict[bool, Draft] = {}  # By whether it is for errors.
        self._unrecorded: list[Draft] = []
        self._committing: asyncio.Task[None] | None = None

    def _draft(self, is_errors: bool) -> Draft:
        if is_errors not in self._open:
            folder = self._commits.errors if is_errors else self._commits.folder
            assert folder is not None
            format = JsonlFormat() if is_errors else self.format
            draft = Draft(folder, self._commits.staging_name(), format, self._threads.run)
            self._open[is_errors] = draft
            self._unrecorded.append(draft)
        return self._open[is_errors]

    async def add(self, elements: list[Any]) -> tuple[int, Exception | None]:
        """As `Part.add`."""
        count, error = await (draft := self._draft(False)).add(elements, self._limit)
        self.rows += count
        self._note_growth(draft)
        return count, error

    async def add_errors(self, rows: list[dict[str, Any]]) -> None:
        _, error = await (draft := self._draft(True)).add(rows, sys.maxsize)
        if error is not None:
            raise error
        self.errors += len(rows)
        self._note_growth(draft)

    def _note_growth(self, draft: Draft) -> None:
        if draft.rows:
            left = 0 if draft.nbytes >= self._limit else self._part_seconds
            self.deadline = min(self.deadline, self._clock() + left)

    @property
    def is_due(self) -> bool:
        return self._clock() >= self.deadline

    def postpone(self) -> None:
        """For a commit that is due while the pipeline has no state to give."""
        self.deadline, self._limit = self._clock() + _POSTPONED_SECONDS, sys.maxsize

    async def commit(self, checkpoint: Checkpoint, *, finished: bool = False) -> None:
        """Closes the open parts. They are stored and committed in the background."""
        self._journals.end_logs()
        drafts = {kind: draft for kind, draft in self._open.items() if draft.rows}
        self._open = {kind: draft for kind, draft in self._open.items() if not draft.rows}
        self.deadline, self._limit = math.inf, self._part_bytes
        for draft in drafts.values():
            await draft.finish()  # Before the next part opens, since the first fixes the schema.
        await self.committed()
        totals = {"rows": self.rows, "errors": self.errors, "schema": self.format.schema}
        self._committing = asyncio.create_task(
            self._store(drafts, checkpoint, {**totals, "finished": finished}),
            name="asyncdata commit",
        )
        self._committing.add_done_callback(lambda _: self._on_committed())

    async def _store(
        self, drafts: dict[bool, Draft], checkpoint: Checkpoint, fields: dict[str, Any]
    ) -> None:
        commits, before = self._commits, self._commits.record
        names = {
            False: commits.part_name(before.parts, before.extension),
            True: commits.part_name(before.error_parts, ERRORS_EXTENSION),
        }
        try:
            staged = [await draft.store(names[kind], kind) for kind, draft in drafts.items()]
        except FileNotFoundError:
            await commits.check_not_taken_over()  # A later run removes this one's drafts.
            raise
        self._unrecorded = [each for each in self._unrecorded if each not in drafts.values()]
        fields |= {
            "parts": before.parts + (False in drafts),
            "error_parts": before.error_parts + (True in drafts),
        }
        await commits.commit(replace(before, staged=staged, state=checkpoint.state, **fields))
        if checkpoint.journal_marks:
            await self._threads.run(partial(self._journals.forget, checkpoint.journal_marks))

    def check(self) -> None:
        """Raises the error of a commit that has failed."""
        if self._committing is not None and self._committing.done():
            self._committing.result()

    async def committed(self) -> None:
        if self._committing is not None:
            await self._committing

    async def close(self, *, at_once: bool) -> None:
        """Drops what is not being committed. With `at_once`, also a commit that is under way."""
        try:
            if self._committing is not None and not at_once:
                await asyncio.wait([self._committing])
        finally:
            if self._committing is not None:
                self._committing.cancel()
                await wait_until_done(self._committing)
            await uninterrupted(self._discard_drafts())

    async def _discard_drafts(self) -> None:
        for draft in self._unrecorded:
            await draft.discard()
