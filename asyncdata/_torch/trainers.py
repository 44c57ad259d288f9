"""Two things that a trainer knows, and has no way to tell a loader. They are read from its frames."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any


def _variables_of(*functions: str) -> dict[str, Any]:
    """Those of the nearest caller among these functions."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_qualname not in functions:
        frame = frame.f_back
    return {} if frame is None else dict(frame.f_locals)


def may_be_under_lightning() -> bool:
    return "lightning" in sys.modules or "pytorch_lightning" in sys.modules


def batches_held_by_lightning() -> int:
    """It reads one batch ahead of a loader that has no length, and saves the loader all the same."""
    loop = _variables_of("_FitLoop.on_save_checkpoint").get("self")
    return len(getattr(getattr(loop, "_data_fetcher", None), "batches", ()))


def epoch_of_hugging_face_trainer() -> int | None:
    """To resume, it reads our dataset through a loader of torch's, which has no `set_epoch`."""
    epoch = _variables_of("Trainer._run_epoch", "Trainer._inner_training_loop").get("epoch")
    return epoch if type(epoch) is int else None
