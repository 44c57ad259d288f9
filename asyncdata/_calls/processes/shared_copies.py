"""Copies of arrays in shared memory, of which every worker maps the same one."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from asyncdata._base.errors import add_note

_serials = count()
_copies: weakref.WeakValueDictionary[int, SharedCopy] = weakref.WeakValueDictionary()


def shared_file() -> int:
    """With no name, so nothing is left behind; and not in /dev/shm, which containers keep small."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("asyncdata")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Part(NamedTuple):
    """Memory that the caller keeps alive, and its place in a copy."""

    offset: int
    address: int
    size: int


class SharedCopy:
    """It never changes, and lasts while a stage or a worker's `Process` holds it."""

    def __init__(self, parts: list[Part]) -> None:
        self.serial = next(_serials)
        self.file = shared_file()
        weakref.finalize(self, os.close, self.file).atexit = False
        self._layout = _layout(parts)
        try:
            for offset, address, size in parts:
                view = memoryview((ctypes.c_char * size).from_address(address))
                while view:
                    written = os.pwrite(self.file, view, offset)
                    view, offset = view[written:], offset + written
        except OSError as error:
            total = sum(part.size for part in parts)
            add_note(error, f"there is no room in shared memory for arrays of {total:,} bytes")
            raise
        self._mapped = mmap.mmap(self.file, 0)

    def holds(self, parts: list[Part]) -> bool:
        """Compares every byte, since nothing tells whether an array has been written to."""
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapped))
        return self._layout == _layout(parts) and not any(
            _memcmp()(start + offset, address, size) for offset, address, size in parts
        )


def copy_of(parts: list[Part]) -> SharedCopy:
    """One that exists already, if any has these bytes."""
    for reference in _copies.valuerefs():
        if (copy := reference()) is not None and copy.holds(parts):
            return copy
    copy = SharedCopy(parts)
    _copies[copy.serial] = copy
    return copy


def _layout(parts: list[Part]) -> list[tuple[int, int]]:
    return [(part.offset, part.size) for part in parts]


@cache
def _memcmp() -> Any:
    """Twice as quick as NumPy's comparison, and it releases the GIL."""
    function = ctypes.CDLL(None).memcmp
    function.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return function
