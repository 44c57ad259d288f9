"""A journal's folder: a header, and append-only logs of results.

Entries are numbered in the order of writing. `Marks` say which of them a saved state has passed.
"""

from __future__ import annotations

import json
import secrets
import struct
import threading
import zlib
from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from asyncdata._base.durable_files import read_file, replace_file
from asyncdata._base.errors import StateError, logger
from asyncdata._stored.versions import newer_version_error

FORMAT = "asyncdata journal"
VERSION = 1
LOCK = "_lock"

# The number of the next entry, and the ranges of earlier ones that no input has taken.
Marks: TypeAlias = tuple[int, list[tuple[int, int]]]

_HEADER = "_header"
_LOG = "_log-"
_ENTRY = struct.Struct("<QQ16sI")  # Its number, length, key and checksum. The result follows.
_CHECK = 4  # The size of the checksum that covers those four fields.


class _Entry(NamedTuple):
    log: Path
    offset: int
    length: int
    checksum: int


def _is_passed(number: int, marks: Marks) -> bool:
    following, waiting = marks
    at = bisect(waiting, number, key=lambda pair: pair[0])
    return number < following and not (at and number < waiting[at - 1][1])


def _check(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECK, "little")


def _entries_in(log: Path) -> Iterator[tuple[int, bytes, _Entry]]:
    """Stops at the first incomplete or damaged entry. No later run appends to the same log."""
    size = log.stat().st_size
    with log.open("rb") as file:
        while len(head := file.read(_ENTRY.size + _CHECK)) == _ENTRY.size + _CHECK:
            number, length, key, checksum = _ENTRY.unpack_from(head)
            if _check(head[:-_CHECK]) != head[-_CHECK:] or (start := file.tell()) + length > size:
                return
            yield number, key, _Entry(log, start, length, checksum)
            file.seek(start + length)


class Journal:
    """Its calls block, and are safe from any thread. The caller holds the folder's lock."""

    def __init__(self, folder: Path, restored: dict[str, Marks]) -> None:
        self.folder = folder
        self._mutex = threading.Lock()
        self._header = self._read_header()
        self.id: str = self._header["id"]
        passed = [self._header["committed"], restored.get(self.id, (0, []))]
        self._next: int = max(marks[0] for marks in passed)
        self._waiting: dict[int, _Entry] = {}  # Earlier runs' entries, by number.
        self._by_key: defaultdict[bytes, deque[int]] = defaultdict(deque)
        self._logs: dict[Path, range] = {}  # With the numbers of their entries.
        self._open: BinaryIO | None = None
        for log in sorted(folder.glob(f"{_LOG}*")):
            first = number = int(log.name.removeprefix(_LOG))
            for number, key, entry in _entries_in(log):
                if not any(_is_passed(number, marks) for marks in passed):
                    self._waiting[number] = entry
                    self._by_key[key].append(number)
            self._logs[log] = range(first, number + 1)
            self._next = max(self._next, number + 1)

    def _read_header(self) -> dict[str, Any]:
        if (data := read_file(self.folder / _HEADER)) is None:
            if any(self.folder.glob(f"{_LOG}*")):
                raise self._damaged("it has results but no header")
            new: dict[str, Any] = {"id": secrets.token_hex(8), "code": None, "committed": (0, [])}
            return {"format": FORMAT, "version": VERSION, **new}
        try:
            header: dict[str, Any] = json.loads(data)
            is_newer = header["version"] > VERSION
        except (ValueError, LookupError, TypeError):
            raise self._damaged("its header cannot be read") from None
        if is_newer:
            raise newer_version_error(f"the journal {self.folder}", header["version"], VERSION)
        return header

    def _damaged(self, reason: str) -> StateError:
        return StateError(
            f"the journal {self.folder} is damaged: {reason}. Remove it to make its calls again"
        )

    @property
    def code(self) -> Any:
        """The digest of the function, or None if no result is waiting."""
        return self._header["code"] if self._waiting else None

    def set_code(self, code: Any) -> None:
        self._update_header(code=code)

    def _update_header(self, **fields: Any) -> None:
        self._header.update(fields)
        replace_file(self.folder / _HEADER, json.dumps(self._header).encode())

    def take(self, key: bytes) -> bytes | None:
        """An earlier run's result for that input. Each is given once."""
        with self._mutex:
            while numbers := self._by_key.get(key):
                entry = self._waiting.pop(numbers.popleft())
                with entry.log.open("rb") as file:
                    file.seek(entry.offset)
                    data = file.read(entry.length)
                if zlib.crc32(data) == entry.checksum:
                    return data
                logger.warning("a result in %s is damaged, so its call is made again", entry.log)
        return None

    def append(self, key: bytes, data: bytes) -> None:
        """The entry outlives the process when this returns."""
        with self._mutex:
            if self._open is None:
                log = self.folder / f"{_LOG}{self._next:016d}"
                self._open, self._open_log, self._first = log.open("xb"), log, self._next
            head = _ENTRY.pack(self._next, len(data), key, zlib.crc32(data))
            self._next += 1
            self._open.write(head + _check(head))
            self._open.write(data)
            self._open.flush()

    def marks(self) -> Marks:
        with self._mutex:
            ranges: list[tuple[int, int]] = []
            for number in self._waiting:
                start = ranges.pop()[0] if ranges and ranges[-1][1] == number else number
                ranges.append((start, number + 1))
            return self._next, ranges

    def end_log(self) -> None:
        """The next entry begins a new log, so that this one can be removed as a whole."""
        with self._mutex:
            if (file := self._open) is not None:
                self._open, self._logs[self._open_log] = None, range(self._first, self._next)
                with suppress(OSError):  # Closing writes again what a full disk refused.
                    file.close()

    def forget(self, marks: Marks) -> None:
        """Removes the entries that a committed state has passed."""
        following, waiting = marks
        if following < self._header["committed"][0]:
            return
        self._update_header(committed=marks)
        for log, numbers in self._logs.copy().items():
            in_use = any(start < numbers.stop and numbers.start < stop for start, stop in waiting)
            if numbers.stop <= following and not in_use:
                log.unlink(missing_ok=True)
                del self._logs[log]
