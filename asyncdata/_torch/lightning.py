"""Lightning reads one batch ahead of a loader that has no length, and saves the loader all the same."""

from __future__ import annotations

import sys
from types import FrameType


def batches_held_by_caller() -> int:
    """Those that Lightning has taken and not trained on, if it is what is saving a state now."""
    if not {"lightning", "pytorch_lightning"} & sys.modules.keys():
        return 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_qualname == "_FitLoop.on_save_checkpoint":
            fetcher = getattr(frame.f_locals["self"], "_data_fetcher", None)
            return len(getattr(fetcher, "batches", ()))
        frame = frame.f_back
    return 0
