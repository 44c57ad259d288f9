"""Keeping a stage's results in its journal, and using those of earlier runs in place of calls."""

from __future__ import annotations

from functools import partial
from typing import Any

from asyncdata._base.errors import add_note, logger
from asyncdata._base.pickling import dump_element, loads
from asyncdata._calls.job import Job
from asyncdata._plan.call_spec import CallSpec
from asyncdata._runtime.threads import call_on_thread
from asyncdata._stages.stage import Stage
from asyncdata._stored.journal import Journal
from asyncdata._stored.value_key import value_key


class Journaling:
    """An error of the disk ends the run. One that it raises belongs to the element."""

    def __init__(self, journal: Journal, stage: Stage[Any]) -> None:
        self._journal = journal
        self._stage = stage

    def recall(self, job: Job) -> list[Any]:
        """The kept result for the job's next input, or [] if there is none."""
        job.key = value_key(self._stage.element_in(job.inputs[len(job.results)]))
        try:
            data = self._journal.take(job.key)
        except OSError as error:
            self._end_run(error)
            raise
        try:
            return [] if data is None else [loads(data)]
        except Exception as error:
            logger.warning(
                "a kept result cannot be unpickled, so its call is made again: %r", error
            )
            return []

    def keep(self, job: Job, result: Any) -> None:
        try:
            data = dump_element(result)
        except Exception as error:
            raise TypeError(f"the journal cannot pickle the result: {error}") from error
        try:
            self._journal.append(job.key, data)
        except OSError as error:
            self._end_run(error)

    def _end_run(self, error: OSError) -> None:
        add_note(error, f"in the journal {self._journal.folder}")
        self._stage.ctx.run.abort(error)


async def open_journal(stage: Stage[Any], spec: CallSpec) -> Journaling:
    run = stage.ctx.run
    try:
        if (journal := run.journals.opened(spec)) is None:
            opening = partial(run.journals.open, spec)
            journal = await call_on_thread(stage.host, stage.place, opening)
    except Exception as error:
        run.abort(error)  # No element is at fault, so `ignore_errors` must not hide it.
        raise
    return Journaling(journal, stage)
