"""Noticing that local files have changed. A copy keeps no times, so this reads their contents."""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from stat import S_ISREG

from asyncdata._base.text import short_hash

_MOST_BYTES = 1 << 24  # To read for one list of files. Larger files are sampled.
_MOST_FILES = 256  # To read from. Of the others, only the size counts.
_SAMPLES = 64


def checksum_of_files(paths: Sequence[str]) -> str:
    sizes = list(map(_size, paths))
    step = -(-len(paths) // _MOST_FILES) or 1
    sampled = [pair for pair in zip(paths[::step], sizes[::step], strict=True) if pair[1]]
    return short_hash((sizes, [_checksum(*pair, _MOST_BYTES // len(sampled)) for pair in sampled]))


def _size(path: str) -> int:
    """0 for a URL, a pipe or a missing file."""
    with suppress(OSError, ValueError):
        if S_ISREG((status := os.stat(path)).st_mode):
            return status.st_size
    return 0


def _checksum(path: str, size: int, most_bytes: int) -> int:
    block = min(size, most_bytes // _SAMPLES)
    count = min(_SAMPLES, -(-size // block))
    checksum = 0
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        for at in range(count):  # Evenly spread, from the first byte to the last.
            file.seek(at * (size - block) // max(count - 1, 1))
            checksum = zlib.crc32(file.read(block), checksum)
    return checksum
