"""Nested structures: dicts, tuples, named tuples and dataclasses. Anything else is a leaf."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias

from asyncdata._elements import mappings

Shape: TypeAlias = tuple[int | None, ...]


class Branch(NamedTuple):
    """One level of a structure."""

    keys: Sequence[Any]
    getter: Callable[[Any], Callable[[Any], Any]]
    rebuild: Callable[[Sequence[Any]], Any]  # A mapping is rebuilt as a plain dict.

    def parts(self, value: Any) -> list[Any]:
        return [self.getter(key)(value) for key in self.keys]

    def path(self, outer: str, key: Any) -> str:
        return f"{outer}.{key}" if self.getter is attrgetter else f"{outer}[{key!r}]"


def branch(value: Any) -> Branch | None:
    kind = type(value)
    if kind is list or kind.__name__ == "ndarray":  # The usual leaves skip the slow checks below.
        return None
    if isinstance(value, tuple):
        if hasattr(kind, "_fields"):
            return Branch(kind._fields, attrgetter, kind._make)
        return Branch(range(len(value)), itemgetter, tuple)
    if kind is dict or isinstance(value, Mapping):
        keys = list(value)
        return Branch(keys, itemgetter, lambda parts: dict(zip(keys, parts, strict=True)))
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return Branch(names, attrgetter, lambda parts: _make_dataclass(kind, names, parts))
    return None


def _make_dataclass(kind: Any, names: list[str], parts: Sequence[Any]) -> Any:
    # Not through __init__: checks written for one element would refuse a batch.
    made = object.__new__(kind)
    for name, part in zip(names, parts, strict=True):
        object.__setattr__(made, name, part)
    return made


def is_custom_mapping(value: Any) -> bool:
    return type(value) is not dict and not isinstance(value, tuple) and isinstance(value, Mapping)


def map_leaves(
    fn: Callable[[str, Any], Any], value: Any, path: str = "", *, plain_dicts: bool = False
) -> Any:
    """Rebuilds the structure from `fn(path, leaf)`. Mappings keep their type, unless `plain_dicts`."""
    if (level := branch(value)) is None:
        return fn(path, value)
    parts = zip(level.keys, level.parts(value), strict=True)
    made = level.rebuild(
        [
            map_leaves(fn, part, level.path(path, key), plain_dicts=plain_dicts)
            for key, part in parts
        ]
    )
    return mappings.converted(value, made) if is_custom_mapping(value) and not plain_dicts else made


def leaves(value: Any, path: str = "") -> list[tuple[str, Any]]:
    if (level := branch(value)) is None:
        return [(path, value)]
    parts = zip(level.keys, level.parts(value), strict=True)
    return [leaf for key, part in parts for leaf in leaves(part, level.path(path, key))]


def common_length(value: Any, what: str) -> int:
    """The length of the first axis, which every leaf has to share."""
    lengths = {}
    for path, leaf in leaves(value):
        sized = hasattr(leaf, "__len__") and getattr(leaf, "ndim", 1) > 0
        if not sized or isinstance(leaf, str | bytes):
            raise ValueError(f"{what}{path} must be an array or a list, not {type(leaf).__name__}")
        lengths[what + path] = len(leaf)
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{path} has {length}" for path, length in lengths.items())
        raise ValueError(f"{what} must hold arrays of one length: {found or 'it holds none'}")
    return next(iter(lengths.values()))


def rows(value: Any, pick: Callable[[Any], list[Any]], count: int) -> list[Any]:
    """`count` structures like `value`, from the `count` rows that `pick` takes out of each leaf."""
    if (level := branch(value)) is None:
        return pick(value)
    columns = [rows(part, pick, count) for part in level.parts(value)]
    parts = zip(*columns, strict=True) if columns else [()] * count
    made = map(level.rebuild, parts)
    return list(
        map(partial(mappings.regrouped, [value]), made) if is_custom_mapping(value) else made
    )
