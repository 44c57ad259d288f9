"""The hooks that name a node, and tell it from another in a saved state or a cache's key."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any, ClassVar

from asyncdata._base.text import short_hash
from asyncdata._elements.summary import summary
from asyncdata._plan.functions import name_of

_SETTING = {"setting": True}
_LONGEST_TEXT = 100


def setting(**default: Any) -> Any:
    """Declares a node's field that never changes the elements, such as a buffer size."""
    return field(metadata=_SETTING, **default)


def arguments_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields, except settings and those that have their default value.

    Leaving defaults out lets a later release add a field without changing any fingerprint or key.
    """
    return {
        each.name: given
        for each in fields(value)
        if each.compare and not each.metadata and each.name not in ("input", "parts")
        if not _is_default(given := getattr(value, each.name), each.default)
    }


def _is_default(given: Any, default: Any) -> bool:
    return given is default or (type(given) is type(default) and given == default)


def plain(value: Any) -> Any:
    """A small JSON value that is the same in every process. Functions count by their names."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, str):
        return str(value) if len(value) <= _LONGEST_TEXT else short_hash(value)
    if isinstance(value, range):
        return [value.start, value.stop, value.step]
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    if type(value).__module__.startswith("asyncdata.") and hasattr(value, "_outline"):
        return plain(value._outline())
    if is_dataclass(type(value)):
        return plain(arguments_of(value))
    return name_of(value) if callable(value) else short_hash(summary(value))


def entry_text(entry: dict[str, Any]) -> str:
    """An entry of a fingerprint, written like a call."""
    stage = entry["stage"]
    parts: list[str] = []
    for name, value in entry.items():
        if name != "stage":
            several = value if isinstance(value, list) else [value]
            parts += [f"seed={value}"] if name == "seed" else map(repr, several)
    return f"{stage} {', '.join(parts)}".strip() if "(" in stage else f"{stage}({', '.join(parts)})"


class Identity:
    """Only `kind` is required. The rest is worked out from the node's fields."""

    __slots__ = ()

    kind: ClassVar[str]

    @property
    def label(self) -> str:
        """The stage's name in errors and statistics. It is empty if users never see the stage."""
        return self.kind

    @property
    def names(self) -> tuple[str, ...]:
        """The labels of the user's stages that this node runs: several, after a fusion."""
        return (self.label,)

    @property
    def place_key(self) -> Hashable:
        """Nodes of inner datasets share their statistics if this is equal."""
        return self.kind

    @property
    def written(self) -> Identity | None:
        """The node that the user wrote in this position, or None if it never changes the elements."""
        return self

    def arguments(self) -> dict[str, Any]:
        """All that decides the elements. A disk cache's key covers these values in full."""
        return arguments_of(self)

    def outline(self) -> dict[str, Any]:
        """The arguments that have to be the same for a saved state to fit."""
        return self.arguments()

    def entry(self) -> dict[str, Any]:
        """The node in a fingerprint."""
        outline = plain(self.outline())
        if outline.get("call") is None:  # The label has the function's name.
            outline.pop("call", None)
        return {"stage": self.label or self.kind, **outline}

    @property
    def description(self) -> str:
        """The node in `explain`."""
        return self.label if self.written is None else entry_text(self.written.entry())

    def files_checksum(self, fresh: bool) -> str | None:
        """A checksum of the local files that it names. Unless `fresh`, it may be an earlier one."""
        return None
