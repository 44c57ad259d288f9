"""The commit protocol of one writer's name in its folder.

A commit stores parts under staging names, creates the next numbered record only if it is absent,
and then moves the parts to their names. The record is the commit: a restart finishes the moves.

Each run begins with a record of its own. An older run that is still going would need that number
next, so it fails there. Such a record is emptied later, but never removed.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from asyncdata._base.errors import DataLossError, StateError
from asyncdata._jobs.record import Record, StagedPart
from asyncdata._storage.output_folder import OutputFolder

ERRORS_EXTENSION = "jsonl"

_COMMIT = re.compile(r"_commit-(\d+)")
_STAGED = re.compile(r"_staged-(\d+)-\d+")  # With the number of its run's first record.
_ATTEMPTS = 20


class Commits:
    def __init__(
        self,
        name: str,
        folder: OutputFolder,
        errors: OutputFolder | None,
        open_folder: Callable[[str], OutputFolder],
    ) -> None:
        self.name = name
        self.folder = folder
        self.errors = errors
        self.record = Record()  # The latest.
        self._open_folder = open_folder
        self._own = f"__{name}"  # Hugging Face skips a folder only if it starts with `__`.
        self._number = self._first = -1  # Of the latest record, and of this run's first.
        self._drafts = 0
        self._writer = secrets.token_hex(8)

    def part_name(self, number: int, extension: str) -> str:
        return f"{self.name}-{number:05d}.{extension}"

    def part_names(self) -> list[str]:
        return [self.part_name(at, self.record.extension) for at in range(self.record.parts)]

    def staging_name(self) -> str:
        self._drafts += 1
        return f"{self._own}/_staged-{self._first}-{self._drafts}"

    def _record_name(self, number: int) -> str:
        return f"{self._own}/_commit-{number:08d}"

    def _folders(self) -> list[OutputFolder]:
        return [self.folder] if self.errors is None else [self.folder, self.errors]

    def _other_writer(self, folder: OutputFolder) -> StateError:
        return StateError(
            f"another writer named {self.name!r} is writing to {folder.location}. Wait for it, or "
            "give each writer its own name"
        )

    async def lock(self, locks: ExitStack) -> None:
        """On a local disk, the writer that came first goes on. In a store, the last one does."""
        for folder in self._folders():
            await folder.make()
            if (lock := await folder.lock(f"{self._own}/_lock")) is None:
                raise self._other_writer(folder)
            locks.enter_context(lock)

    async def _records(self) -> dict[int, int]:
        """The size of each record in the folder, by number."""
        names = (await self.folder.names(self._own)).items()
        return {int(found[1]): size for name, size in names if (found := _COMMIT.fullmatch(name))}

    async def _latest_number(self) -> int:
        """-1 if there is no record."""
        return max(await self._records(), default=-1)

    async def load(self) -> Record:
        """Reads the latest record, and finishes its moves."""
        for _ in range(_ATTEMPTS):
            self._number = await self._latest_number()
            try:
                self.record = await self._read(self._number)
                await self._finish_moves()
                await self._check_parts()
            except (DataLossError, StateError):
                if await self._latest_number() == self._number:
                    raise
            else:
                return self.record
        raise self._other_writer(self.folder)

    async def _read(self, number: int) -> Record:
        if number < 0:
            return Record()
        name = self._record_name(number)
        return Record.decode(await self.folder.read(name) or b"", self.folder.path(name))

    async def _finish_moves(self) -> None:
        for part in self.record.staged:
            folders = [self.errors] if part.is_errors else [self.folder]
            was = self.record.errors_folder
            if part.is_errors and was and was != (self.errors and self.errors.location):
                folders.append(self._open_folder(was))
            for folder in filter(None, folders):
                with suppress(FileNotFoundError):  # It has been moved.
                    if await folder.checksum(part.staged) != part.checksum:
                        raise DataLossError(f"{folder.path(part.staged)} is damaged")
                    await folder.move(part.staged, part.name)

    async def _check_parts(self) -> None:
        found, ours = await self.folder.names(), self.part_names()
        if missing := [name for name in ours if name not in found]:
            raise DataLossError(
                f"{self.folder.path(missing[0])} was written and is gone. Put it back, or remove "
                f"the other parts and {self.folder.path(self._own)} to begin again"
            )
        self._check_no_others(self.folder, found.keys() - set(ours))
        await self._check_error_parts()

    async def _check_error_parts(self) -> None:
        """Missing parts of errors are allowed, since users may remove them."""
        if self.errors is not None:
            ours = {self.part_name(at, ERRORS_EXTENSION) for at in range(self.record.error_parts)}
            self._check_no_others(self.errors, (await self.errors.names()).keys() - ours)

    def _check_no_others(self, folder: OutputFolder, names: set[str]) -> None:
        like_ours = re.compile(rf"{re.escape(self.name)}-\d{{5,}}\.(jsonl|parquet|tar)(\.\w+)?")
        if others := sorted(filter(like_ours.fullmatch, names)):
            raise StateError(
                f"{folder.path(others[0])} is not from this job. Remove it, or choose another "
                "folder or name"
            )

    async def take_over(self, record: Record) -> bool:
        """Begins this run. It returns False if another run has committed since `load`."""
        record, number = replace(record, writer=self._writer, staged=[]), self._number + 1
        if not await self.folder.create(self._record_name(number), record.encode()):
            return False
        records = await self._records()
        if max(records, default=number) > number:  # The number had been used and freed.
            return False
        self.record, self._number, self._first = record, number, number
        for earlier, size in records.items():
            if earlier < number and size:
                await self.folder.replace(self._record_name(earlier), b"")
        for folder in self._folders():
            for name in await folder.names(self._own):
                if (found := _STAGED.fullmatch(name)) and int(found[1]) < number:
                    await folder.remove(f"{self._own}/{name}")
        return True

    async def check_not_taken_over(self) -> None:
        if await self._latest_number() > self._number:
            raise self._other_writer(self.folder)

    async def commit(self, record: Record) -> None:
        """The record's parts must have been stored under their staging names."""
        if any(part.is_errors for part in record.staged):
            await self.check_not_taken_over()
            await self._check_error_parts()  # Another job may use the same folder and name.
        if not await self.folder.create(self._record_name(self._number + 1), record.encode()):
            raise self._other_writer(self.folder)
        self.record, self._number = record, self._number + 1
        for part in record.staged:
            await self.folder_of(part).move(part.staged, part.name)
        before = self._record_name(self._number - 1)
        if self._number - 1 == self._first:
            await self.folder.replace(before, b"")
        else:
            await self.folder.remove(before)

    def folder_of(self, part: StagedPart) -> OutputFolder:
        return self.errors if part.is_errors and self.errors else self.folder
