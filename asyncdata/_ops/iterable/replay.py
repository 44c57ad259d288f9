"""Checking that an iterable, opened again for a restore, starts with the elements that it gave."""

from __future__ import annotations

import marshal
from functools import cache
from typing import Any

from asyncdata._elements.summary import SCALARS, summary

_FIRST = 64  # Numbers and text all count. Other elements cost more, so after these
_EVERY = 16  # only one in so many does, and the last.
_MARSHAL_VERSION = 2  # Its bytes depend on values alone, not on which objects are shared.
_LIST_HEADER = 5


@cache
def _crc32c() -> Any:
    from asyncdata._base.crc32c import extend  # zlib's releases the GIL, and waits to get it back.

    return extend


class RunningDigest:
    """Of a stream's elements so far. It does not depend on how they were split into reads."""

    __slots__ = ("_checksum", "_count", "_last")

    def __init__(self, count: int = 0, checksum: int = 0, last: int = 0) -> None:
        self._count, self._checksum, self._last = count, checksum, last

    def add(self, elements: list[Any], ends_here: bool = True) -> None:
        """`ends_here` is false where `saved` will not be asked before more are added."""
        extend, start = _crc32c(), self._count
        self._count += len(elements)
        self._last = 0
        if not SCALARS.issuperset(map(type, elements)):
            if ends_here and type(elements[-1]) not in SCALARS:
                self._last = extend(0, ascii(summary(elements[-1])).encode())
            elements = [
                each if type(each) in SCALARS else ascii(summary(each))
                for at, each in enumerate(elements, start)
                if at < _FIRST or not at % _EVERY or type(each) in SCALARS
            ]
        data = marshal.dumps(elements, _MARSHAL_VERSION)[_LIST_HEADER:]
        self._checksum = extend(self._checksum, data)

    def saved(self) -> tuple[int, int, int]:
        """The arguments that make it again."""
        return self._count, self._checksum, self._last
