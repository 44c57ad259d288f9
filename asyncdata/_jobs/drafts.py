"""A part from its first element until it is stored under its staging name."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from asyncdata._jobs.parts.base import Part, PartFormat
from asyncdata._jobs.record import StagedPart
from asyncdata._storage.output_folder import OutputFolder, checksum_of
from asyncdata._storage.requests import OffLoop


class Draft:
    def __init__(self, folder: OutputFolder, name: str, format: PartFormat, run: OffLoop) -> None:
        self._folder, self._name, self._format, self._run = folder, name, format, run
        self._file: BinaryIO | None = None
        self._part: Part | None = None

    @property
    def rows(self) -> int:
        return self._part.rows if self._part else 0

    @property
    def nbytes(self) -> int:
        return self._part.nbytes if self._part else 0

    async def _on_thread(self, function: Any, *arguments: Any) -> Any:
        try:
            return await self._run(partial(function, *arguments))
        except OSError as error:
            if error.errno and error.filename is None:  # A failed write does not name its file.
                own = getattr(self._file, "name", None)
                error.filename = own if isinstance(own, str) else "a temporary file for the store"
            raise

    async def add(self, elements: list[Any], limit: int) -> tuple[int, Exception | None]:
        """As `Part.add`."""
        added: tuple[int, Exception | None] = await self._on_thread(self._add, elements, limit)
        return added

    def _add(self, elements: list[Any], limit: int) -> tuple[int, Exception | None]:
        if self._part is None:
            self._file = self._folder.draft(self._name)
            self._part = self._format.open(self._file)
        return self._part.add(elements, limit)

    async def finish(self) -> None:
        assert self._part is not None
        await self._on_thread(self._part.finish)

    async def store(self, final_name: str, is_errors: bool) -> StagedPart:
        assert self._file is not None
        checksum = await self._on_thread(checksum_of, self._file)
        size = self._file.tell()
        await self._folder.store(self._name, self._file)
        return StagedPart(self._name, final_name, size, checksum, is_errors)

    async def discard(self) -> None:
        """For a part that no record names. What cannot be removed now, the next run removes."""
        if self._part is not None:
            self._part.discard()
        if self._file is not None:
            with suppress(OSError):  # Closing writes again what a full disk refused.
                self._file.close()
            if isinstance(self._file.name, str):  # A store's draft has no name, and is gone now.
                with suppress(OSError):
                    await self._folder.remove(self._name)
