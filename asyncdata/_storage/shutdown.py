"""Keeps the interpreter alive at exit until obstore's threads have left it.

Such a thread ends a request with `loop.call_soon_threadsafe`, and the program can finish before that
call returns. Before Python 3.14, a native thread that then takes the GIL aborts the process.
"""

from __future__ import annotations

import sys
import time
import traceback

_PAUSE = 0.02  # Seconds, in which a thread with a cancelled request can enter Python.
_MOST_PAUSES = 100


def wait_for_native_threads() -> None:
    if sys.version_info >= (3, 14):
        return
    for _ in range(_MOST_PAUSES):
        time.sleep(_PAUSE)
        if not _is_waking_a_loop():
            return


def _is_waking_a_loop() -> bool:
    return any(
        frame.f_code.co_name == "call_soon_threadsafe"
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
    )
