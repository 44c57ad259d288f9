"""Telling whether the running code has interrupted its own thread."""

from __future__ import annotations

import inspect
import sys
import threading
from types import FrameType


def in_signal_handler() -> bool:
    """Python has no flag for that, but it passes a handler the frame that was interrupted."""
    frame: FrameType | None = sys._getframe(1)
    if threading.current_thread() is not threading.main_thread():
        return False
    while frame is not None and frame.f_back is not None:
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # A function, not a module.
            names, rest, _, values = inspect.getargvalues(frame)
            more = values.get(rest) if rest else None
            arguments = [*map(values.get, names), *(more if type(more) is tuple else ())]
            if any(each is frame.f_back for each in arguments):
                return True
        frame = frame.f_back
    return False
