"""Turning the `paths` argument into a list of files."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from typing import TypeAlias

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]


def as_patterns(paths: Paths) -> tuple[str, ...]:
    if isinstance(paths, str | bytes | os.PathLike):
        return (os.fsdecode(paths),)
    try:
        patterns = tuple(map(os.fsdecode, paths))
    except TypeError:
        raise TypeError("paths must be a path or a list of paths") from None
    if not patterns:
        raise ValueError("paths must not be empty")
    return patterns


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def match(pattern: str) -> list[str]:
    """The files that a path or a glob names, sorted. A file of exactly that name comes first."""
    pattern = os.path.expanduser(pattern)
    if os.path.isdir(pattern):
        raise IsADirectoryError(f"{pattern!r} is a folder: add a glob, such as /*")
    if os.path.exists(pattern):
        return [pattern]
    found = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    if not found:
        raise FileNotFoundError(f"no file matches {pattern!r}")
    return found
