"""What the cache stage needs from memory or from a disk."""

from __future__ import annotations

from typing import Any, Protocol


class Contents(Protocol):
    """A complete pass."""

    origin: str  # A hash of the seeds that the user did not give, as they were in that pass.
    count: int

    def read(self, position: int) -> list[Any]:
        """Some elements from `position` on, for the caller to keep."""

    def close(self) -> None: ...


class Draft(Protocol):
    """A pass that is being written, which no reader sees."""

    def add(self, elements: list[Any]) -> None: ...

    def publish(self) -> None: ...

    def close(self) -> None: ...


class Store(Protocol):
    blocks: bool  # Whether its calls belong on a thread.

    def find(self) -> Contents | None: ...

    def draft(self, origin: str) -> Draft: ...
