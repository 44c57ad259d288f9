"""Turning the `paths` argument into a list of files."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any, TypeAlias
from urllib.parse import unquote

from asyncdata._base.extras import check_installed
from asyncdata._base.text import short_hash
from asyncdata._storage.requests import Requests
from asyncdata._storage.urls import is_http, is_url, name_of, split_url

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]

_NUMBERS = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_NUMBERS = 10_000_000


def is_glob(pattern: str) -> bool:
    return not is_http(pattern) and any(mark in pattern for mark in "*?[")


def describe(files: Sequence[str]) -> str:
    """For a fingerprint. It leaves out the folders, so that the data may move."""
    return f"{len(files)} files, {short_hash(list(map(name_of, files)))}"


def as_patterns(paths: Paths) -> list[str]:
    if isinstance(paths, str | bytes | os.PathLike):
        paths = [paths]
    try:
        patterns = list(map(os.fsdecode, paths))
    except TypeError:
        raise TypeError("paths must be a path or a list of paths") from None
    if not patterns:
        raise ValueError("paths must not be empty")
    return [each for pattern in patterns for each in _numbered(_as_path(pattern))]


def _as_path(pattern: str) -> str:
    return unquote(pattern.removeprefix("file://")) if pattern.startswith("file://") else pattern


def _numbered(pattern: str) -> list[str]:
    """Spells out `shard-{000..127}.tar`."""
    if (found := _NUMBERS.search(pattern)) is None or os.path.exists(pattern):
        return [pattern]
    numbers = range(int(found[1]), int(found[2]) + 1)
    if not 0 < numbers.stop - numbers.start <= _MOST_NUMBERS:
        raise ValueError(f"paths: {found[0]} must name 1 to {_MOST_NUMBERS:,} files")
    before, endings = pattern[: found.start()], _numbered(pattern[found.end() :])
    return [f"{before}{n:0{len(found[1])}d}{ending}" for n in numbers for ending in endings]


def local_matches(paths: Paths, must_exist: bool) -> tuple[str, ...]:
    """Expands local globs, and leaves URLs for `remote_matches`."""
    files = []
    for pattern in as_patterns(paths):
        if is_url(pattern):
            split_url(pattern)
            check_installed("obstore", "cloud")
            files.append(pattern)
        elif must_exist or is_glob(pattern):
            files += _match(os.path.expanduser(pattern))
        else:
            files.append(os.path.expanduser(pattern))
    return tuple(files)


def _match(pattern: str) -> list[str]:
    """A file or folder of exactly the given name wins over reading that name as a glob."""
    if os.path.isdir(pattern):
        raise IsADirectoryError(f"{pattern!r} is a folder: add a glob, such as /*")
    if os.path.exists(pattern):
        return [pattern]
    folder = os.path.dirname(pattern)
    while is_glob(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    escaped = glob.escape(folder) + pattern[len(folder) :]
    if not (found := sorted(filter(os.path.isfile, glob.glob(escaped, recursive=True)))):
        raise FileNotFoundError(f"no file matches {pattern!r}")
    return found


def needs_listing(files: Sequence[str]) -> bool:
    return any(is_url(file) and is_glob(file) for file in files)


async def remote_matches(
    files: Sequence[str], requests: Callable[[str], Requests]
) -> list[tuple[str, int, str]]:
    """Each file with its size and ETag, which only a listing tells."""
    found = []
    for file in files:
        found += await _listed(requests(file)) if needs_listing([file]) else [(file, 0, "")]
    return found


async def _listed(requests: Requests) -> list[tuple[str, int, str]]:
    pattern = requests.key.split("/")
    folder = list(takewhile(lambda part: not is_glob(part), pattern))
    prefix = "/".join(folder) or None

    async def matching(client: Any) -> list[str]:
        if len(pattern) == len(folder) + 1 and pattern[-1] != "**":
            return chosen((await client.list_with_delimiter_async(prefix))["objects"])
        keys = [key async for page in client.list(prefix, chunk_size=1000) for key in chosen(page)]
        return [key for key in keys if key not in empty or key not in parents]  # Folder markers.

    empty: set[str] = set()
    parents: set[str] = set()
    versions: dict[str, tuple[int, str]] = {}

    def chosen(page: Any) -> list[str]:
        empty.update(each["path"] for each in page if not each["size"])
        versions.update((each["path"], (each["size"], each["e_tag"] or "")) for each in page)
        parents.update(each["path"].rpartition("/")[0] for each in page)
        return [each["path"] for each in page if _fits(each["path"].split("/"), pattern)]

    if not (keys := await requests.send(matching)):
        raise FileNotFoundError(f"no file matches {requests.name!r}")
    return [
        (f"{requests.base}/{key}", *versions[key])
        for key in ([requests.key] if requests.key in keys else sorted(keys))
    ]


def _fits(parts: list[str], pattern: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")  # As for local globs.
    if pattern[0] == "**":
        deeper = visible and (_fits(parts[1:], pattern) or len(parts) == len(pattern) == 1)
        return deeper or _fits(parts, pattern[1:])
    fits = parts[0] == pattern[0] or (visible and fnmatchcase(parts[0], pattern[0]))
    return fits and _fits(parts[1:], pattern[1:])
