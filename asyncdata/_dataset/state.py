"""The saved state of an iterator, as users store it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from asyncdata._runtime.errors import StateError
from asyncdata._runtime.pickling import dumps, loads
from asyncdata._runtime.stage import Saved

StateDict: TypeAlias = dict[str, Any]

FORMAT = "asyncdata state"
VERSION = 1
_FIELDS = ("epoch", "fingerprint", "payload")
_PICKLED = ("stage", "is_cursor", "seeds", "sources", "layout")


@dataclass(frozen=True)
class State:
    epoch: int
    fingerprint: list[str]
    stage: Saved  # The last stage's, which holds those before it; {} at the start.
    is_cursor: bool  # Whether that is a position alone, as `Node.advanced` makes.
    seeds: list[int]  # Those that were drawn, in the order of `drawn_seeds`.
    sources: list[list[Any]]  # From `save_idle_sources`.
    layout: list[tuple[str, int]]  # The rewrites that shaped `stage`, unless that is a cursor.

    def to_dict(self) -> StateDict:
        """Plain values only, which `torch.load` accepts with `weights_only=True`."""
        try:
            payload = dumps({name: getattr(self, name) for name in _PICKLED})
        except Exception as error:
            raise StateError(f"cannot pickle what the pipeline is holding: {error}") from error
        values = (self.epoch, self.fingerprint, payload)
        fields = dict(zip(_FIELDS, values, strict=True))
        return {"format": FORMAT, "version": VERSION, **fields, "checksum": _checksum(*values)}

    @classmethod
    def from_dict(cls, state: Any) -> State:
        if not isinstance(state, Mapping) or state.get("format") != FORMAT:
            raise StateError(
                f"this {type(state).__name__} is damaged, or no result of state_dict()"
            )
        if (version := state.get("version")) != VERSION:
            newer = isinstance(version, int) and version > VERSION
            raise StateError(
                f"the state has format version {version!r}, and this asyncdata reads up to "
                f"{VERSION}: {'upgrade it' if newer else 'the state is damaged'}"
            )
        for name in (*_FIELDS, "checksum"):
            if name not in state:
                raise StateError(f"the state is damaged: it has no {name}")
        epoch, fingerprint, payload = (state[name] for name in _FIELDS)
        if (
            not isinstance(payload, bytes)
            or _checksum(epoch, fingerprint, payload) != state["checksum"]
        ):
            raise StateError("the state is damaged: its checksum does not match")
        try:
            inside = loads(payload)
        except Exception as error:
            raise StateError(f"cannot unpickle the elements in the state: {error!r}") from error
        return cls(epoch, list(fingerprint), **inside)


def _checksum(epoch: int, fingerprint: list[str], payload: bytes) -> str:
    digest = hashlib.sha256(ascii((epoch, fingerprint)).encode())
    digest.update(payload)
    return digest.hexdigest()[:32]
