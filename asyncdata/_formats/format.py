"""What a file format has to provide."""

from __future__ import annotations

import enum
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError
from asyncdata._storage.access import File
from asyncdata._storage.compression import Compression, checked

StorageOptions: TypeAlias = Mapping[str, Any] | None

MAX_RECORD_BYTES = 1 << 30
WHOLE = 1 << 32  # A `Span`'s `low` and `high` are fractions with this denominator.


class Cut(enum.Enum):
    """Where reading a file can start."""

    NOWHERE = enum.auto()
    LINES = enum.auto()
    GROUPS = enum.auto()  # At the row groups that its footer lists.


class Span(NamedTuple):
    """The lines or row groups that start in a range of bytes.

    Where several parts share what cannot be cut, each keeps the fraction `low` to `high` of its records.
    """

    start: int
    stop: int
    low: int = 0
    high: int = WHOLE


class Footer(NamedTuple):
    starts: list[int]  # Of the row groups.
    nbytes: int
    details: Any


class BadRecord(NamedTuple):
    """An error in the place of a record."""

    error: Exception
    truncates: bool = False  # Whether it stands for any number of records.


class Block(Protocol):
    """Records in a compact form, which become Python objects when they are taken."""

    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...

    def take(self, indices: Any) -> list[Any]:
        """For an array of indices. Some records may be a `BadRecord`."""


class ListBlock(list[Any]):
    nbytes = 0

    def take(self, indices: Any) -> list[Any]:
        return list(map(self.__getitem__, indices.tolist()))


class Chunk(NamedTuple):
    """Some records, then perhaps an error in place of one. `cursor` is the position after them."""

    records: list[Any]
    cursor: Any
    error: Exception | None = None


Chunks: TypeAlias = Generator[Chunk, None, None]


@dataclass(frozen=True, kw_only=True)
class Format:
    reader: ClassVar[str]  # The name of the public function.
    # Whether `decode` may take long between two records. It then gathers each chunk's records in
    # `file.access.next_records`, where the stage can take them before the chunk is complete.
    may_pause: ClassVar[bool] = False
    ahead: ClassVar[int] = 1  # The chunks to decode while one is in use.
    hidden: ClassVar[str] = "."  # Wildcards pass over names that start with one of these.
    compression: Compression = None
    limit: int = MAX_RECORD_BYTES

    def __post_init__(self) -> None:
        checked(self.compression)
        checks.integer("max_record_bytes", self.limit, 1)

    @property
    def arguments(self) -> tuple[object, ...]:
        """Plain values for what decides the records. A saved state fits only if they are equal."""
        return ()

    @property
    def contents(self) -> tuple[object, ...]:
        """What a disk cache's key covers. It may hold functions, which `arguments` only names."""
        return (self.arguments,)

    def for_files(self, files: Sequence[str]) -> Format:
        """Runs on a thread. For a format whose records depend on the names of all the files."""
        return self

    @property
    def differs_from_version1(self) -> bool:
        """Whether `for_files` has given it columns that the same reader lacked in release 0.1."""
        return False

    def decode(self, file: File, cursor: Any) -> Chunks:
        """Runs on a thread, from a cursor that it gave before, or from None. Raising ends the file."""
        raise NotImplementedError

    # For `shuffle_blocks` and `partition`. Without these, a file is read from front to back.

    def cut(self, path: str) -> Cut:
        return Cut.NOWHERE

    def can_skip(self, path: str) -> bool:
        """Whether its name alone shows that it has no wanted record."""
        return False

    def footer(self, file: File) -> Footer:
        raise NotImplementedError

    def read_span(self, file: File, span: Span, footer: Footer | None) -> list[Block]:
        """Runs on a thread."""
        raise NotImplementedError

    def too_large(self, file: File, what: str) -> DataLossError:
        return over_limit(f"{file.name}: {what}", self.limit)


def over_limit(what: str, limit: int) -> DataLossError:
    return DataLossError(f"{what} is over the limit, max_record_bytes={limit}")
