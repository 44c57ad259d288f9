"""The folder of a `FileCache`, as one run uses it. Its calls block.

    objects/OBJECT/VERSION-START-STOP   a CRC-32C of that name and the bytes, then the bytes
    visits/OBJECT                       an empty file, whose times tell which runs read the object
    usage                               the bytes in use, and the lock for every change

An entry is written under another name and then renamed, and `usage` grows first. So a kill can
only leave `usage` too high, and each run counts again before it takes the cache for full.
"""

from __future__ import annotations

import os
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from asyncdata._base import crc32c
from asyncdata._plan.options import FileCache

_DISK_BLOCK = 4096
_MOST_REFUSED = 1_000_000
_USAGE = struct.Struct("<qq")  # The number and its negative, to notice damage.
_LOCK_SECONDS = 2.0  # A process that was stopped with the lock must not stop this one.
_VISIT_LIFETIME = 30 * 86400


def _checksum(name: str, data: bytes | memoryview) -> bytes:
    crc = crc32c.extend(crc32c.value(name.encode()), bytes(data))
    return int(crc).to_bytes(4, "little")


class CacheFolder:
    def __init__(self, cache: FileCache, warn: Callable[[str], None]) -> None:
        self._root = Path(cache.path, "ranges-1")
        self._max_bytes = cache.max_bytes
        self._warn = warn
        self._started = time.time_ns()
        self._writable = True
        self._thread_lock = threading.Lock()
        self._lock_timeout = _LOCK_SECONDS
        self._refused: set[int] = set()  # Hashes of the entries that did not fit.
        self._by_last_use: list[tuple[int, Path]] | None = None  # The oldest last.

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._writable = False
            self._warn(f"the file cache in {self._root.parent} stores no more in this run: {error}")

    def entries(self, identity: str) -> list[str]:
        with suppress(OSError):
            return os.listdir(self._root / "objects" / identity)
        return []

    def visit(self, identity: str) -> int:
        """Notes that this run reads the object. It may displace entries unused since the time given.

        Epochs read all the data, so evicting the least recently used entry would evict the one that
        is needed soonest. A known object displaces only what has gone unused since the last but one
        run that read it, which is a whole epoch ago. A new one displaces what this run has not used.
        """
        marker, since = self._root / "visits" / identity, self._started
        with self._guarded():
            if marker.exists():
                seen = marker.stat()  # Its two times are the starts of the last two such runs.
                since, last = seen.st_atime_ns, seen.st_mtime_ns
                if seen.st_ctime_ns >= self._started or last == self._started:
                    return since  # This run, or a concurrent one, has noted its visit.
            else:
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
                last = since
            os.utime(marker, ns=(last, self._started))
        return since

    def read(self, identity: str, name: str) -> bytes | None:
        """None if the entry is missing or damaged."""
        path = self._root / "objects" / identity / name
        try:
            with path.open("rb", buffering=0) as file:
                checksum, data = file.read(4), file.readall()
        except OSError:
            return None
        if checksum != _checksum(name, data):
            self.discard(identity, [name])
            return None
        with suppress(OSError):
            _mark_used(path)
        return data

    def write(self, identity: str, name: str, data: bytes, unused_since: int) -> bool:
        """Whether it was kept."""
        path, cost = self._root / "objects" / identity / name, _cost(len(data) + 4)
        if not self._writable or cost > self._max_bytes:
            return False
        with self._guarded(), self._locked() as usage:
            if usage is None or path.exists():
                return False
            key = hash((identity, name))
            if key in self._refused:  # This run reads it again, so it has made a whole pass.
                unused_since = self._started
            used = self._make_room(_read_usage(usage), cost, unused_since)
            fits = used + cost <= self._max_bytes
            _write_usage(usage, used + cost * fits)
            if fits:
                self._put(path, _checksum(name, data), data)
            elif len(self._refused) < _MOST_REFUSED:
                self._refused.add(key)
            return fits
        return False

    def discard(self, identity: str, names: Iterable[str]) -> None:
        with self._guarded(), self._locked() as usage:
            if usage is not None:
                freed = sum(_remove(self._root / "objects" / identity / name) for name in names)
                _write_usage(usage, _read_usage(usage) - freed)

    def _put(self, path: Path, checksum: bytes, data: bytes) -> None:
        partial = self._root / "partial"
        try:
            with partial.open("wb") as file:
                file.writelines((checksum, data))
            path.parent.mkdir(parents=True, exist_ok=True)
            _mark_used(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[int | None]:
        """The descriptor of `usage`, or None if another process keeps the lock."""
        import fcntl

        with self._thread_lock:
            self._root.mkdir(parents=True, exist_ok=True)
            usage = os.open(self._root / "usage", os.O_RDWR | os.O_CREAT, 0o666)
            held = False
            try:
                deadline = time.monotonic() + self._lock_timeout
                while self._writable and not held and time.monotonic() < deadline:
                    try:
                        fcntl.flock(usage, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        held = True
                    except BlockingIOError:
                        time.sleep(0.001)
                self._lock_timeout = _LOCK_SECONDS if held else 0.001
                yield usage if held else None
            finally:
                if held:  # Closing is not enough: a forked child may share the descriptor.
                    fcntl.flock(usage, fcntl.LOCK_UN)
                os.close(usage)

    def _make_room(self, used: int, cost: int, unused_since: int) -> int:
        if used < 0 or (used + cost > self._max_bytes and self._by_last_use is None):
            used = self._count()
        entries = self._by_last_use
        while used + cost > self._max_bytes and entries:
            last_use, path = entries[-1]
            over = used > self._max_bytes  # An earlier run allowed more.
            if last_use >= unused_since and not over:
                break
            entries.pop()
            with suppress(FileNotFoundError):
                if over or path.stat().st_mtime_ns < unused_since:
                    used -= _remove(path)
        return used

    def _count(self) -> int:
        found = [(path.stat(), path) for path in self._root.glob("objects/*/*")]
        self._by_last_use = sorted(((s.st_mtime_ns, path) for s, path in found), reverse=True)
        for marker in self._root.glob("visits/*"):
            if marker.stat().st_ctime < time.time() - _VISIT_LIFETIME:
                marker.unlink()
        return sum(_cost(status.st_size) for status, _ in found)


def _cost(size: int) -> int:
    """Whole blocks, and one for the object's folder."""
    return size + -size % _DISK_BLOCK + _DISK_BLOCK


def _mark_used(path: Path) -> None:
    os.utime(path, ns=(now := time.time_ns(), now))  # The file system's own clock lags.


def _remove(path: Path) -> int:
    """The bytes that this frees."""
    try:
        cost = _cost(path.stat().st_size)
        path.unlink()
    except FileNotFoundError:
        return 0
    with suppress(OSError):  # Unless it has other entries.
        path.parent.rmdir()
    return cost


def _read_usage(usage: int) -> int:
    """Negative if it is not known."""
    used, negated = _USAGE.unpack(os.pread(usage, _USAGE.size, 0).ljust(_USAGE.size, b"\1"))
    return int(used) if used == -negated else -1


def _write_usage(usage: int, used: int) -> None:
    os.pwrite(usage, _USAGE.pack(used, -used), 0)
