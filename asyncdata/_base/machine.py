"""The cores and memory that this process may use."""

from __future__ import annotations

import math
import os
from functools import cache
from itertools import accumulate
from os.path import join  # Importing pathlib would take as long as ten of our modules.

_CGROUP = "/sys/fs/cgroup"
_MEMBERSHIP = "/proc/self/cgroup"
_ASSUMED_MEMORY = 8 << 30  # Where the system does not say.


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def _groups(controller: str) -> list[str]:
    """This process's control group and those around it, in both versions' layouts."""
    folders = [_CGROUP, join(_CGROUP, controller)]
    for line in _words(_MEMBERSHIP):
        _, names, path = [*line.split(":", 2), "", ""][:3]
        if not names or controller in names.split(","):
            folders += accumulate(filter(None, path.split("/")), join, initial=folders[bool(names)])
    return list(dict.fromkeys(folders))


def _numbers(folder: str, *names: str) -> list[int]:
    return [int(word) for name in names for word in _words(join(folder, name)) if word.isdigit()]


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


def _field(path: str, name: str) -> list[int]:
    words = _words(path)
    return [int(words[words.index(name) + 1])] if name in words else []


def available_memory() -> int:
    known = [kilobytes << 10 for kilobytes in _field("/proc/meminfo", "MemAvailable:")]
    for group in _groups("memory"):
        for limit in _numbers(group, "memory.max", "memory.limit_in_bytes"):
            # Not `memory.current`, which counts cached files that the system would give up.
            usage = join(group, "memory.stat")
            used = _field(usage, "anon") or _field(usage, "total_rss")
            known.append(max(limit - sum(used), limit // 16))
    return min(known, default=_ASSUMED_MEMORY)


def ranks() -> int:
    """The training processes that share this machine."""
    given = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, int(given)) if given.isdecimal() else 1


@cache
def raise_mmap_threshold() -> None:
    """glibc gives a freed block back to the system unless it has seen a larger one freed.

    Faulting each block's pages in anew would take a quarter of a reader's time, and some of a
    parallel map's. This holds for the whole process.
    """
    bytes(1 << 23)
