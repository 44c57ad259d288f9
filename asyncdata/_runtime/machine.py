"""The cores and memory that this process may use."""

from __future__ import annotations

import math
import os
from functools import cache
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_ASSUMED_MEMORY = 8 << 30  # Where the system does not say.


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _groups(controller: str) -> list[Path]:
    """This process's control group and those around it, in both versions' layouts."""
    folders = [_CGROUP, _CGROUP / controller]
    for line in _words(_MEMBERSHIP):
        _, names, path = [*line.split(":", 2), "", ""][:3]
        if not names or controller in names.split(","):
            own = Path(path.lstrip("/"))
            folders += [folders[bool(names)] / each for each in (own, *own.parents)]
    return list(dict.fromkeys(folders))


def _numbers(folder: Path, *names: str) -> list[int]:
    return [int(word) for name in names for word in _words(folder / name) if word.isdigit()]


@cache
def _quota() -> float:
    found = (
        _numbers(each, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for each in _groups("cpu")
    )
    return min(
        (pair[0] / pair[1] for pair in found if len(pair) == 2 and pair[1]), default=math.inf
    )


def cores() -> float:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _quota())


def _field(path: Path, name: str) -> list[int]:
    words = _words(path)
    return [int(words[words.index(name) + 1])] if name in words else []


def available_memory() -> int:
    known = [kilobytes << 10 for kilobytes in _field(Path("/proc/meminfo"), "MemAvailable:")]
    for group in _groups("memory"):
        for limit in _numbers(group, "memory.max", "memory.limit_in_bytes"):
            # Not `memory.current`, which counts cached files that the system would give up.
            used = _field(group / "memory.stat", "anon") or _field(
                group / "memory.stat", "total_rss"
            )
            known.append(max(limit - sum(used), limit // 16))
    return min(known, default=_ASSUMED_MEMORY)


def ranks() -> int:
    """The training processes that share this machine."""
    given = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, int(given)) if given.isdecimal() else 1


@cache
def widen_the_heap() -> None:
    """glibc gives a freed block back to the system unless it has seen a larger one freed.

    Faulting each block's pages in anew would take a quarter of a reader's time.
    """
    bytes(1 << 23)
