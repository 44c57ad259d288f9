"""Columns that are kept in the names of folders, as Hive and Spark write them: `label=cat/`."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from asyncdata._base.extras import require
from asyncdata._storage.urls import can_be_listed, is_http, is_url, shown, without_revision

_WILDCARD = re.compile(r"[*?\[{]")


def _comparable(path: str) -> str:
    return without_revision(shown(path)).rstrip("/") if is_url(path) else path.rstrip("/")


def folder_of(path: str) -> str:
    return _comparable(path).rpartition("/")[0]


def roots_of(patterns: Sequence[str], is_list: bool) -> tuple[str, ...]:
    """The folders whose own names, and their parents', give no columns.

    As for pyarrow, that is a folder that was given, or the folder of a lone file; the files of a
    list get a column for every `key=value` in their paths. A glob starts at its first wildcard, or
    at the `key=value` folders just before that.
    """
    roots = []
    for pattern in map(_comparable, patterns):
        if (wildcard := _WILDCARD.search(pattern)) and not os.path.exists(pattern):
            root = pattern[: wildcard.start()].rpartition("/")[0]
            while "=" in root.rpartition("/")[2]:
                root = root.rpartition("/")[0]
            roots.append(root)
        elif not is_list:
            roots += [pattern, pattern.rpartition("/")[0]]
        elif can_be_listed(pattern) or (not is_http(pattern) and os.path.isdir(pattern)):
            roots.append(pattern)
    return tuple(dict.fromkeys(roots))


def by_folder(files: Sequence[str], roots: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The values of the partition columns in each folder. Those under one root get the same types."""
    known = set(roots)
    under: defaultdict[str, list[str]] = defaultdict(list)
    for folder in dict.fromkeys(map(folder_of, files)):
        root = folder
        while root and root not in known:
            root = root.rpartition("/")[0]
        under[root].append(folder)
    found: dict[str, dict[str, Any]] = {}
    for root, folders in under.items():
        below = [folder[len(root) :] for folder in folders]
        values = _values(below) if any("=" in each for each in below) else [{}] * len(below)
        found |= zip(folders, values, strict=True)
    return found


def _values(paths: list[str]) -> list[dict[str, Any]]:
    pa, datasets = require("pyarrow", "parquet"), require("pyarrow.dataset", "parquet")
    segments = (part for path in paths for part in path.split("/") if "=" in part)
    keys = dict.fromkeys(unquote(part.partition("=")[0]) for part in segments)
    hive = datasets.HivePartitioning(pa.schema([(key, pa.string()) for key in keys]))
    valid = (path.replace("%", "%25") if "\ufffd" in unquote(path) else path for path in paths)
    rows = [datasets.get_partition_keys(hive.parse(f"{path}/file")) for path in valid]
    columns = []
    for key in keys:
        column = pa.array([row.get(key) for row in rows], pa.string())
        with suppress(pa.ArrowInvalid):  # pyarrow's own rule for the type.
            column = column.cast(pa.int32()) if column.null_count < len(column) else column
        columns.append(column.to_pylist())
    return [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]
