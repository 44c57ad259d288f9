"""One run of a writer: from finding out where the job stands until everything is closed."""

from __future__ import annotations

import os
import sys
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from asyncdata._base.errors import StateError, logger
from asyncdata._jobs.commits import Commits
from asyncdata._jobs.identity import identity_of, known_inputs, state_to_resume
from asyncdata._jobs.job import Job
from asyncdata._jobs.output import Output
from asyncdata._jobs.parts.base import PartFormat
from asyncdata._jobs.progress import is_terminal, showing_progress
from asyncdata._jobs.record import Record
from asyncdata._jobs.session import JobSession
from asyncdata._jobs.threads import Threads, uninterrupted
from asyncdata._plan.bases import CallNode
from asyncdata._plan.call_spec import CallSpec
from asyncdata._plan.node import Plan
from asyncdata._storage.output_folder import output_folder
from asyncdata._storage.paths import Path
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url


@dataclass(frozen=True)
class Written:
    """What all the runs under one name have written. `files` has no parts of `errors`."""

    rows: int
    errors: int
    files: list[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    writer: str  # The public function's name.
    folder: Path
    errors: Path | None
    max_consecutive_errors: int | None
    name: str
    part_bytes: int
    part_seconds: float
    allow_changes: bool
    progress: bool | None
    storage: Storage


def _check_errors_folder(folder: str, errors: str) -> None:
    outer, inner = (
        os.path.normpath(each) if is_url(each) else os.path.realpath(each)
        for each in (folder, errors)
    )
    if inner == outer:
        raise ValueError("errors must be another folder than the output")
    if inner.startswith(outer + os.sep) and inner[len(outer) + 1] not in "_.":
        logger.warning(
            "errors is inside the output folder, so readers of %s will take its parts for rows, or "
            "fail on them. Put it beside the output",
            folder,
        )


class WriterRun:
    def __init__(self, ds: Plan, format: PartFormat, settings: Settings) -> None:
        self._ds, self._format, self._settings = ds, format, settings
        self._threads = Threads()
        open_folder = partial(output_folder, storage=settings.storage, off_loop=self._threads.run)
        folder = open_folder(settings.folder)
        errors = None if settings.errors is None else open_folder(settings.errors)
        if errors:
            _check_errors_folder(folder.location, errors.location)
        self._commits = Commits(settings.name, folder, errors, open_folder)

    async def run(self) -> Written:
        commits = self._commits
        with ExitStack() as locks:
            locks.callback(self._threads.close)
            await uninterrupted(commits.lock(locks))
            ours = await identity_of(self._ds._node, self._format.extension, self._threads.run)
            while not await self._attempt(await commits.load(), ours):
                pass  # In a store, an older run has committed meanwhile.
        if commits.record.errors and not commits.record.rows:
            logger.warning(
                "no row of %r in %s has succeeded, and %d have failed. %s",
                commits.name,
                commits.folder.location,
                commits.record.errors,
                self._how_to_start_again(commits.record),
            )
        files = list(map(commits.folder.path, commits.part_names()))
        return Written(commits.record.rows, commits.record.errors, files)

    async def _attempt(self, saved: Record, ours: Record) -> bool:
        session, record = self._resumed(saved, ours)
        journals = session.run.journals
        journals.allow_changes = self._settings.allow_changes
        async with AsyncExitStack() as stack:
            stack.callback(journals.close)
            if record.finished:
                await self._empty_journals(session)
                return True
            # Before the takeover, so that a bad journal does not also end an older run.
            for spec in self._journaled_calls():
                await self._threads.run(partial(journals.open, spec))
            stack.push_async_callback(session.close)
            session.begin()
            if record.state is None:
                await session.checkpoint([])  # A plan that cannot be saved fails before any call.
            if not await self._commits.take_over(record):
                return False
            await self._write(session, stack)
        return True

    def _resumed(self, saved: Record, ours: Record) -> tuple[JobSession, Record]:
        settings, errors = self._settings, self._commits.errors
        try:
            state = state_to_resume(self._ds._node, saved, ours, settings.allow_changes)
            session = JobSession(self._ds, state, errors is not None)
            self._format.resume(saved.schema if saved.parts else None)
        except StateError as error:
            if saved.rows or saved.errors or saved.finished:
                where = f"{settings.name!r} in {self._commits.folder.location}"
                advice = f"\n{self._how_to_start_again(saved)}" if saved.finished else ""
                raise StateError(f"cannot go on with {where}: {error}{advice}") from error.__cause__
            # Nothing was written, so another job can begin here.
            session, saved = JobSession(self._ds, None, errors is not None), ours
        return session, replace(
            saved,
            extension=ours.extension,
            code=ours.code,
            inputs=known_inputs(saved.inputs, ours.inputs),
            errors_folder=None if errors is None else errors.location,
        )

    def _how_to_start_again(self, finished: Record) -> str:
        commits, name = self._commits, self._commits.name
        folders = commits.folder.location
        if finished.errors:
            folders += (
                f" and {commits.errors.location if commits.errors else finished.errors_folder}"
            )
        return (
            "The job has finished, so another run makes no calls. To start again, delete "
            f"{folders}. To keep other files there, delete only the subfolder __{name} and the "
            f"parts {name}-00000 and so on"
        )

    def _journaled_calls(self) -> list[CallSpec]:
        calls = (node.call for node in self._ds._node.walk() if isinstance(node, CallNode))
        return [call for call in calls if call.journal is not None]

    async def _empty_journals(self, session: JobSession) -> None:
        for spec in self._journaled_calls():
            if os.path.isdir(str(spec.journal)):
                with suppress(StateError):  # Another job is using it now.
                    await self._threads.run(partial(session.run.journals.forget_restored, spec))

    async def _write(self, session: JobSession, stack: AsyncExitStack) -> None:
        settings, journals = self._settings, session.run.journals
        limits = (settings.part_bytes, settings.part_seconds)
        wake = session.ledger.wake_writer
        output = Output(self._commits, self._format, limits, self._threads, journals, wake)
        job = Job(session, output, settings.max_consecutive_errors or sys.maxsize, settings.writer)
        if is_terminal() if settings.progress is None else settings.progress:

            def counts() -> tuple[int, int]:
                return output.rows, output.errors + len(job.failures)

            await stack.enter_async_context(showing_progress(settings.name, self._ds._node, counts))

        async def close_output(_: Any, error: BaseException | None, __: Any) -> None:
            session.stop()
            await output.close(at_once=not isinstance(error, Exception))

        stack.push_async_exit(close_output)
        await job.run()
