"""Turning the `paths` argument into a list of files, as far as that needs no request."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias
from urllib.parse import unquote

from asyncdata._base.extras import check_installed
from asyncdata._base.text import short_hash
from asyncdata._storage.azure import as_store_url
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import can_be_listed, is_http, is_url, name_of, split_url

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]

HIDDEN_IN_FOLDERS = "._"  # Names that start so are a writer's own files, such as _SUCCESS.

_FILE_URL = re.compile(r"(?is)file:(?://(?:localhost(?=/))?|(?=/))(.*)")
_NUMBERS = re.compile(r"\{(\d+)\.\.(\d+)\}")
_ALTERNATIVES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_NUMBERS = 10_000_000


def is_glob(pattern: str) -> bool:
    return not is_http(pattern) and any(mark in pattern for mark in "*?[")


def describe(files: Sequence[str]) -> str:
    """For a fingerprint. It leaves out the folders, so that the data may move."""
    return f"{len(files)} files, {short_hash(list(map(name_of, files)))}"


def as_patterns(paths: Paths, storage: Storage) -> list[str]:
    """One string for each of `paths`: a local path, or a URL of a store."""
    if isinstance(paths, str | bytes | os.PathLike):
        paths = [paths]
    try:
        patterns = list(map(os.fsdecode, paths))
    except TypeError:
        raise TypeError("paths must be a path or a list of paths") from None
    if not patterns:
        raise ValueError("paths must not be empty")
    if isinstance(paths, set | frozenset):  # Its order differs between processes, such as ranks.
        patterns.sort()
    return [as_location(each, storage) for each in patterns]


def as_location(path: str, storage: Storage) -> str:
    """A local path, or a URL of a store, however the user spelled it."""
    if is_http(path):
        return as_store_url(path, storage.options)
    found = _FILE_URL.fullmatch(path)
    return os.path.expanduser(path if found is None else unquote(found[1]))


def _numbered(pattern: str) -> list[str]:
    """Spells out `shard-{000..127}.tar`."""
    if (found := _NUMBERS.search(pattern)) is None or os.path.exists(pattern):
        return [pattern]
    numbers = range(int(found[1]), int(found[2]) + 1)
    if not 0 < numbers.stop - numbers.start <= _MOST_NUMBERS:
        raise ValueError(f"paths: {found[0]} must name 1 to {_MOST_NUMBERS:,} files")
    before, endings = pattern[: found.start()], _numbered(pattern[found.end() :])
    return [f"{before}{n:0{len(found[1])}d}{ending}" for n in numbers for ending in endings]


def alternatives(pattern: str) -> list[str]:
    """Spells out `{train,val}`, except in a query or in the name of something that exists."""
    end = len(pattern.partition("?")[0] if is_http(pattern) else pattern)
    for found in _ALTERNATIVES.finditer(pattern, 0, end):
        if not os.path.exists(pattern[: found.end()] + pattern[found.end() :].partition("/")[0]):
            before, after = pattern[: found.start()], pattern[found.end() :]
            return [x for each in found[1].split(",") for x in alternatives(before + each + after)]
    return [pattern]


def local_matches(
    paths: Paths, storage: Storage, must_exist: bool, hidden: str = "."
) -> tuple[str, ...]:
    """Expands braces, local globs and local folders, and leaves the rest for `remote_matches`.

    Wildcards pass over names that start with a character of `hidden`.
    """
    files = []
    for given in as_patterns(paths, storage):
        spelled = [given] if can_be_listed(given) else alternatives(given)
        for pattern in [each for one in spelled for each in _numbered(one)]:
            if is_url(pattern):
                split_url(pattern)
                check_installed("obstore", "cloud")
                files.append(pattern)
            elif must_exist or is_glob(pattern) or os.path.isdir(pattern):
                files += _match(pattern, hidden)
            else:
                files.append(pattern)
    return tuple(files)


def _match(pattern: str, hidden: str) -> list[str]:
    """A file or folder of exactly the given name wins over reading that name as a glob."""
    if os.path.isdir(pattern):
        if not (files := sorted(_files_in(pattern))):
            raise FileNotFoundError(
                f"the folder {pattern!r} has no files, apart from any that start with _ or ."
            )
        return files
    if os.path.exists(pattern):
        return [pattern]
    folder = os.path.dirname(pattern)
    while is_glob(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    found = glob.glob(glob.escape(folder) + pattern[len(folder) :], recursive=True)
    parts = _parts(pattern[len(folder) :])

    def visible(hidden: str) -> list[str]:
        return [path for path in found if fits_glob(_parts(path[len(folder) :]), parts, hidden)]

    files = list(filter(os.path.isfile, found if hidden == "." else visible(hidden)))
    if not files:  # Such as `out/*`, where each partition has a folder.
        folders = filter(os.path.isdir, visible(HIDDEN_IN_FOLDERS))
        files = [file for each in folders for file in _files_in(each)]
    if not files:
        raise FileNotFoundError(f"no file matches {pattern!r}")
    return sorted(set(files))


def _parts(path: str) -> list[str]:
    return [part for part in path.split(os.sep) if part]


def _files_in(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """It follows links, except those that lead back up. A broken one fails when it is read."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as listed:
        entries = [entry for entry in listed if not _is_hidden(entry.name, HIDDEN_IN_FOLDERS)]
    for entry in entries:
        yield from _files_in(entry.path, (*above, real)) if entry.is_dir() else (entry.path,)


def needs_listing(files: Sequence[str]) -> bool:
    return any(
        is_glob(file) or file[-1] == "/" or not split_url(file)[1] or _ALTERNATIVES.search(file)
        for file in filter(can_be_listed, files)
    )


def _is_hidden(name: str, hidden: str) -> bool:
    """As for Spark, `_key=value` is a partition like any other."""
    return name[:1] in hidden and not (name[:1] == "_" and "=" in name)


def fits_glob(parts: list[str], pattern: list[str], hidden: str) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    visible = not _is_hidden(parts[0], hidden) or parts[0][:1] == pattern[0][:1]
    if pattern[0] == "**":
        deeper = visible and (
            fits_glob(parts[1:], pattern, hidden) or len(parts) == len(pattern) == 1
        )
        return deeper or fits_glob(parts, pattern[1:], hidden)
    same = parts[0] == pattern[0] or (visible and fnmatchcase(parts[0], pattern[0]))
    return same and fits_glob(parts[1:], pattern[1:], hidden)
