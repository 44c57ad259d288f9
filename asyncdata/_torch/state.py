"""A loader's saved state, as users store it."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from asyncdata._base.errors import StateError
from asyncdata._base.pickling import dump_element, loads
from asyncdata._stored.versions import newer_version_error

FORMAT = "asyncdata loader"
VERSION = 1


@dataclass(frozen=True, kw_only=True)
class LoaderState:
    kind: str
    world_size: int
    rank: int
    epoch: int  # The one that a restore goes on with, or begins.
    batches: int  # Of that epoch. Errors and padding count.
    # It was saved after the last batch of the epoch before, whose loop had not ended yet.
    at_last_batch: bool = False
    outline: dict[str, Any]
    source: dict[str, Any]  # From `Source.save`.
    within: dict[str, Any] | None = None  # From `Pass.save`, unless the epoch has not begun.

    def to_dict(self) -> dict[str, Any]:
        """Plain values under fixed keys, for `torch.load` and `torch.distributed.checkpoint`."""
        try:
            payload = zlib.compress(dump_element(vars(self)), 1)
        except Exception as error:
            raise StateError(f"cannot pickle the sampler's indices: {error}") from error
        shown = {"epoch": self.epoch, "batches": self.batches}
        return {"format": FORMAT, "version": VERSION, **shown, "payload": payload}

    @classmethod
    def from_dict(cls, state: Any) -> LoaderState:
        if not isinstance(state, Mapping) or state.get("format") != FORMAT:
            raise StateError(f"this {type(state).__name__} is no result of DataLoader.state_dict()")
        if isinstance(version := state.get("version"), int) and version > VERSION:
            raise newer_version_error("the state", version, VERSION)
        try:
            return cls(**loads(zlib.decompress(state["payload"])))
        except Exception as error:
            raise StateError(f"the state is damaged: {error!r}") from error
