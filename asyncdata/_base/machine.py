"""The cores and memory that this process may use."""

from __future__ import annotations

import math
import os
import re
from functools import cache
from itertools import accumulate
from os.path import join  # Importing pathlib would take as long as ten of our modules.

_CGROUP = "/sys/fs/cgroup"
_MEMBERSHIP = "/proc/self/cgroup"
_ASSUMED_MEMORY = 8 << 30  # Where the system does not say.
# The variables in which launchers give the number of their processes on this machine.
# torchrun, DeepSpeed and Horovod do not bind a process to cores. MPI's launchers may.
_UNBOUND_RANKS = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "HOROVOD_LOCAL_SIZE")
_MPI_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",  # MPICH and Intel MPI.
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
)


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


def share_of_cores() -> float:
    """Slurm and MPI may have bound this rank to cores of its own, which it need not share."""
    if _from_environment(*_UNBOUND_RANKS) or ranks() == 1:
        return cores() / ranks()
    together = min(_from_environment("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1, _quota())
    return min(cores(), together / ranks())


def _field(path: str, name: str) -> list[int]:
    words = _words(path)
    return [int(words[words.index(name) + 1])] if name in words else []


def available_memory() -> int:
    known = [kilobytes << 10 for kilobytes in _field("/proc/meminfo", "MemAvailable:")]
    for group in _groups("memory"):
        usage = join(group, "memory.stat")
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        # In version 1, this also tells of a limit on a group that a container cannot see.
        for limit in limits + _field(usage, "hierarchical_memory_limit"):
            # Not `memory.current`, which counts cached files that the system would give up.
            used = _field(usage, "anon") or _field(usage, "total_rss")
            known.append(max(limit - sum(used), limit // 16))
    return min(known, default=_ASSUMED_MEMORY)


def _from_environment(*names: str) -> int:
    """The first of these environment variables that is a number above 0, or else 0."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and int(value)), 0)


def _slurm_tasks() -> int:
    """Only `srun` sets this, as in "8(x2),4". A batch script is one process, whatever it asked for."""
    node = _from_environment("SLURM_NODEID")
    for tasks, nodes in re.findall(
        r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    ):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return 0


def ranks() -> int:
    """The training processes that share this machine, by what their launcher says."""
    return _from_environment(*_UNBOUND_RANKS, *_MPI_RANKS) or _slurm_tasks() or 1


@cache
def raise_mmap_threshold() -> None:
    """Frees one large block, after which glibc reuses smaller ones in the whole process.

    Otherwise it returns each freed block to the system, and the page faults for new ones take a
    quarter of a reader's time, and some of a parallel map's.
    """
    bytes(1 << 23)
