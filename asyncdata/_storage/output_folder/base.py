"""What a writer needs from a folder."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import BinaryIO

BLOCK = 1 << 20


def checksum_of(file: BinaryIO) -> str:
    """The CRC-32 of the whole file. It blocks, and leaves the position at the end."""
    file.seek(0)
    crc = 0
    while block := file.read(BLOCK):
        crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


class OutputFolder(ABC):
    """Names are relative, and may have one subfolder. A change is durable when its call returns."""

    location: str

    def path(self, name: str) -> str:
        return f"{self.location.rstrip('/')}/{name}"

    @abstractmethod
    async def make(self) -> None:
        """Makes the folder, if it is a local one."""

    @abstractmethod
    async def names(self, subfolder: str = "") -> dict[str, int]:
        """The files directly in it, with their sizes."""

    @abstractmethod
    async def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    async def create(self, name: str, data: bytes) -> bool:
        """Writes a whole file, only if it is absent. It returns whether the file now holds `data`.

        So it can be repeated, and callers that compete must give different bytes.
        """

    @abstractmethod
    async def replace(self, name: str, data: bytes) -> None:
        """A reader sees the old contents or the new."""

    @abstractmethod
    async def remove(self, name: str) -> None:
        """The file need not exist."""

    @abstractmethod
    def draft(self, name: str) -> BinaryIO:
        """An empty file for `store`. It blocks. Locally, it has that name from the start."""

    @abstractmethod
    async def store(self, name: str, file: BinaryIO) -> None:
        """Keeps a draft under the name. It closes the file, also if that fails."""

    @abstractmethod
    async def move(self, source: str, target: str) -> None:
        """The target appears whole. It can be repeated, and fails if neither file exists."""

    @abstractmethod
    async def checksum(self, name: str) -> str:
        """As from `checksum_of`."""

    @abstractmethod
    async def lock(self, name: str) -> AbstractContextManager[object] | None:
        """A lock that is already held, or None if another has it. In a store, it locks nothing."""
