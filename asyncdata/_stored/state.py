"""The saved state of an iterator, as users store it."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from asyncdata._base.errors import StateError
from asyncdata._plan.fingerprint import (
    SOURCES,
    Fingerprint,
    check_fingerprint,
    fingerprint,
    with_sources_of,
)
from asyncdata._plan.node import Node
from asyncdata._plan.owners import Owner
from asyncdata._plan.seeking import Saved
from asyncdata._stored.objects import dump_objects, load_objects
from asyncdata._stored.versions import newer_version_error

StateDict: TypeAlias = dict[str, Any]

FORMAT = "asyncdata state"
VERSION = 2
_FIELDS = ("epoch", "fingerprint", "payload")
_PICKLED = ("stage", "is_cursor", "seeds", "sources", "layout", "files", "commits")
_PICKLED_IF_SET = ("owners", "journals", "from_version1")


@dataclass(frozen=True)
class State:
    epoch: int
    fingerprint: Fingerprint
    stage: Saved  # The last stage's state, which holds those before it; {} at the start.
    is_cursor: bool  # Whether that is a position alone, as `Node.advanced` makes.
    seeds: list[int]  # Those that were drawn, in the order of `Node.drawn_seeds`.
    sources: list[list[Any]]  # From `save_idle_sources`.
    layout: list[tuple[str, int]]  # The rewrites that shaped `stage`, unless that is a cursor.
    files: Sequence[str] = ()  # A checksum of the local files of each stage that names some.
    commits: Mapping[str, str] = field(default_factory=dict)  # As `Run.commits`.
    # With a named mix: for "seeds", "sources" and "files", the owner of each entry.
    owners: Mapping[str, Sequence[Owner]] = field(default_factory=dict)
    journals: Mapping[str, Any] = field(default_factory=dict)  # As `Journals.marks`.
    from_version1: bool = False  # As `Run.from_version1`.

    def to_dict(self, plan: Node) -> StateDict:
        """Plain values only, which `torch.load` accepts with `weights_only=True`.

        The fingerprint is a tuple, since `torch.distributed.checkpoint` takes a list of dicts apart,
        and could then not load a state whose fingerprint has other keys.
        """
        try:
            names = (*_PICKLED, *(name for name in _PICKLED_IF_SET if getattr(self, name)))
            payload = dump_objects({name: getattr(self, name) for name in names}, plan)
        except Exception as error:
            message = f"cannot pickle what the pipeline is holding: {error}"
            if any(node.kind == "transform" for node in plan.walk()):
                message += (
                    ". If a transform's object holds that, give it state_dict and load_state_dict"
                )
            raise StateError(message) from error
        values = (self.epoch, tuple(copy.deepcopy(self.fingerprint)), payload)
        fields = dict(zip(_FIELDS, values, strict=True))
        return {"format": FORMAT, "version": VERSION, **fields, "checksum": _checksum(*values)}

    @classmethod
    def from_dict(cls, state: Any, plan: Node) -> State:
        """It does not check that the state fits the plan."""
        version = _version_of(state)
        epoch, saved, payload = (state[name] for name in _FIELDS)
        checksum = _version1().checksum if version == 1 else _checksum
        if not isinstance(payload, bytes) or checksum(epoch, saved, payload) != state["checksum"]:
            raise StateError("the state is damaged: its checksum does not match")
        saved = _upgraded_fingerprint(saved, plan)
        try:
            fields = load_objects(payload, plan, version)
            fields.setdefault("from_version1", version == 1 and bool(fields["stage"]))
            return cls(epoch, saved, **fields)
        except StateError:
            raise
        except Exception as error:
            check_fingerprint(saved, fingerprint(plan))  # That is the likelier cause.
            raise StateError(f"cannot unpickle the elements in the state: {error!r}") from error


def check_inner_plan(saved: Sequence[Any], plan: Node) -> None:
    """For a dataset that an interleave's function has made again."""
    check_fingerprint(_upgraded_fingerprint(saved, plan), fingerprint(plan), "inner dataset")


def _upgraded_fingerprint(saved: Sequence[Any], plan: Node) -> Fingerprint:
    is_text = any(isinstance(entry, str) for entry in saved)
    if not is_text and any(SOURCES in entry for entry in saved):
        return with_sources_of(fingerprint(plan), saved)
    return tuple(_version1().upgraded_fingerprint(saved, plan) if is_text else saved)


def _version1() -> Any:
    from asyncdata._stored import version1  # Imported here to keep `import asyncdata` quick.

    return version1


def _version_of(state: Any) -> int:
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise StateError(
            f"this {type(state).__name__} is damaged, or no result of state_dict(). Give one such "
            "result, or a list of them"
        )
    if type(version := state.get("version")) is not int or not 1 <= version <= VERSION:
        if isinstance(version, int) and version > VERSION:
            raise newer_version_error("the state", version, VERSION)
        raise StateError(
            f"the state has format version {version!r}, and this asyncdata reads up to "
            f"{VERSION}: the state is damaged"
        )
    for name in (*_FIELDS, "checksum"):
        if name not in state:
            raise StateError(f"the state is damaged: it has no {name}")
    return version


def _checksum(epoch: int, saved: Fingerprint, payload: bytes) -> str:
    import json

    digest = hashlib.sha256(json.dumps((epoch, saved), sort_keys=True, default=repr).encode())
    digest.update(payload)
    return digest.hexdigest()[:32]


def version1_cache_key(plan: Node) -> str:
    return str(_version1().cache_key(plan))
