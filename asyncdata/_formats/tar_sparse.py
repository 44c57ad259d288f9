"""Tar members with holes. `tarfile` parses their maps, which come in four formats."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, NamedTuple

_LARGEST_MAP = 1 << 24


class SparseMap(NamedTuple):
    regions: list[tuple[int, int]]  # The offset and length of each part that is stored.
    size: int

    def expand(self, stored: bytes) -> bytes:
        whole, parts = io.BytesIO(), io.BytesIO(stored)
        for offset, length in self.regions:
            whole.seek(offset)
            whole.write(parts.read(length))
        whole.seek(0, io.SEEK_END)
        if whole.tell() < self.size:  # It ends in a hole. A write fills the gap before it.
            whole.seek(self.size - 1)
            whole.write(b"\0")
        return whole.getvalue()


class _HeaderFile:
    """Gives `tarfile` the headers that have been read, and then the blocks that follow them."""

    def __init__(self, headers: bytes, take: Callable[[int], bytes]) -> None:
        self._headers = io.BytesIO(headers)
        self._take = take
        self._taken = 0

    def tell(self) -> int:
        return self._headers.tell() + self._taken

    def read(self, count: int) -> bytes:
        if data := self._headers.read(count):
            return data
        self._taken += count
        if self._taken > _LARGEST_MAP:
            raise ValueError("the sparse map is too large")
        return self._take(count)


def read_map(headers: bytes, take: Callable[[int], bytes], size: int | None) -> SparseMap:
    """Leaves `take` at the stored data. `size` is the one that a pax header states, if any."""
    import tarfile

    file: Any = _HeaderFile(headers, take)
    try:
        with tarfile.TarFile(fileobj=file) as archive:
            member: Any = archive.next()
    except (tarfile.TarError, IndexError) as error:  # It indexes into a block that is cut off.
        raise ValueError(str(error)) from None
    if member is None or member.sparse is None:
        raise ValueError("the sparse format is not known")
    size = member.size if size is None else size
    regions = [(offset, length) for offset, length in member.sparse if length]
    if size < 0 or not all(0 <= offset < offset + length <= size for offset, length in regions):
        raise ValueError("a region lies outside the file")
    return SparseMap(regions, size)
