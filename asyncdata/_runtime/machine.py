"""The cores and memory that this process may use."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_ASSUMED_MEMORY = 8 << 30  # Where the system does not say.


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


@cache
def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def available_memory() -> int:
    meminfo = _words(Path("/proc/meminfo"))
    limits = _words(_CGROUP / "memory.max") + _words(_CGROUP / "memory/memory.limit_in_bytes")
    known = [int(limit) for limit in limits if limit.isdigit()]
    if "MemAvailable:" in meminfo:
        known.append(int(meminfo[meminfo.index("MemAvailable:") + 1]) << 10)
    return min(known, default=_ASSUMED_MEMORY)
