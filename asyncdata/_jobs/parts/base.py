"""What every format of a job's output has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, BinaryIO


class Part(ABC):
    """One file that is being written. Its calls block, and come from one thread at a time."""

    rows = 0

    def add(self, elements: list[Any], limit: int) -> tuple[int, Exception | None]:
        """Writes the first elements, and returns how many.

        It stops after the element that brings `nbytes` to `limit`, or before one that cannot be
        encoded, whose error it returns. Errors of the file are raised.
        """
        for count, element in enumerate(elements):
            try:
                data = self._encode(element)
            except Exception as error:
                return count, error
            self._write(data, limit)
            self.rows += 1
            if self.nbytes >= limit:
                return count + 1, None
        return len(elements), None

    @abstractmethod
    def _encode(self, element: Any) -> bytes:
        """It does not touch the file, and changes nothing if it fails."""

    @abstractmethod
    def _write(self, data: bytes, limit: int) -> None:
        """Near `limit`, it may spend time on making `nbytes` more exact."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """About the size that the file would have if it were finished now."""

    @abstractmethod
    def finish(self) -> None:
        """Completes the format. The file stays open."""

    @abstractmethod
    def discard(self) -> None:
        """Frees what the part holds. It does not touch the file, which may be closed."""


class PartFormat(ABC):
    extension: str

    @property
    def schema(self) -> bytes | None:
        """What later parts and runs must keep to."""
        return None

    def resume(self, schema: bytes | None) -> None:  # noqa: B027
        """Takes the `schema` of an earlier run."""

    @abstractmethod
    def open(self, file: BinaryIO) -> Part: ...
