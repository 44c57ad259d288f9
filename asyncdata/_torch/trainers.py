"""Things that a trainer knows, and has no way to tell a loader. They are read from its frames."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, NamedTuple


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


class LightningStart(NamedTuple):
    epoch: int
    state: Any  # The loader's, if the checkpoint has one that Lightning does not load.


def start_under_lightning(loader: object) -> LightningStart | None:
    """Where a training loader begins, if Lightning is setting it up between two epochs.

    It loads no state from a checkpoint of an epoch's end, and may read before it sets the epoch.
    """
    if not may_be_under_lightning():
        return None
    loop = _variables_of("_FitLoop.setup_data").get("self")
    if loop is None or loop.restarting or not loop.epoch_progress.current.processed:
        return None
    loaders = getattr(loop._combined_loader, "flattened", ())
    if not any(each is loader for each in loaders):
        return None
    stateful = [each for each in loaders if hasattr(each, "load_state_dict")]
    states = loop._combined_loader_states_to_load if getattr(loop, "is_resuming", False) else []
    state = states[stateful.index(loader)] if len(states) == len(stateful) else None
    return LightningStart(loop.epoch_progress.current.processed, state)


def epoch_of_hugging_face_trainer() -> int | None:
    """To resume, it reads our dataset through a loader of torch's, which has no `set_epoch`."""
    epoch = _variables_of("Trainer._run_epoch", "Trainer._inner_training_loop").get("epoch")
    return epoch if type(epoch) is int else None
