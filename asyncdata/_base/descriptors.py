"""How many more files the process can open, for stages that open some before they are needed."""

from __future__ import annotations

import errno
import os
import sys

_PER_INPUT = 4  # An input may hold several, and other stages are opening theirs meanwhile.


def spare_inputs() -> int:
    """How many more inputs can be opened within half of the limit. Negative if more is in use."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    try:
        in_use = len(os.listdir("/dev/fd"))
    except OSError as error:
        in_use = limit if ran_out(error) else 0
    return (limit // 2 - in_use) // _PER_INPUT


def ran_out(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
