"""Choosing a reader by a path, for the command line."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats import tfds
from asyncdata._formats.csv import read_csv
from asyncdata._formats.files import read_files
from asyncdata._formats.jsonl import read_jsonl
from asyncdata._formats.parquet import read_parquet
from asyncdata._formats.text import read_text
from asyncdata._formats.tfds import directory
from asyncdata._formats.tfds.config import ReadConfig
from asyncdata._formats.tfrecord import read_tfrecord
from asyncdata._formats.webdataset import read_webdataset
from asyncdata._storage.compression import suffixes
from asyncdata._storage.folders import all_files, subfolders
from asyncdata._storage.paths import HIDDEN_IN_FOLDERS, is_glob
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url, joined, name_of


def _read_tfds_folder(path: str, storage_options: Any = None) -> Dataset[Any]:
    """Takes the folder of a dataset, a config or a version."""
    storage = Storage(storage_options)
    prepared = directory.open_folder(path, storage)
    if prepared is None:
        parent, _, name = (
            (path if is_url(path) else os.path.abspath(path)).rstrip("/").rpartition("/")
        )
        prepared = directory.find(name, parent, storage)
    config = ReadConfig(try_autocache=False)
    try:
        return tfds.read_prepared(prepared, "all", storage, config, False, decode=True)
    except (ValueError, ImportError):  # A feature of another type, or no Pillow.
        return tfds.read_prepared(prepared, "all", storage, config, False, decode=False)


READERS: dict[str, Callable[..., Dataset[Any]]] = {
    "tfrecord": read_tfrecord,
    "webdataset": read_webdataset,
    "parquet": read_parquet,
    "jsonl": read_jsonl,
    "csv": read_csv,
    "text": read_text,
    "tfds": _read_tfds_folder,
    "files": read_files,
}
_BY_SUFFIX = {
    suffix: format
    for format, endings in {
        "tfrecord": "tfrecord tfrecords tfrec tfr record",
        "webdataset": "tar tgz tzst txz tpxz tbz tbz2",
        "parquet": "parquet pq",
        "jsonl": "jsonl ndjson",
        "csv": "csv tsv",
        "text": "txt text log md",
    }.items()
    for suffix in endings.split()
}


def _by_suffix(path: str) -> str | None:
    return next((_BY_SUFFIX[each] for each in reversed(suffixes(path)) if each in _BY_SUFFIX), None)


def _is_tfds(path: str, storage: Storage) -> bool:
    if not (os.path.isdir(path) or (is_url(path) and not is_glob(path) and not _by_suffix(path))):
        return False
    return bool(directory.read_json(joined(path, directory.INFO), storage)) or any(
        each == ".config" or (each.replace(".", "").isdigit() and each.count(".") == 2)
        for each in subfolders(path, storage)
    )


def format_of(path: str, storage_options: Any = None) -> str:
    """Of several files, the commonest kind. Any kind that has no reader is read whole."""
    storage = Storage(storage_options)
    if _is_tfds(path, storage):
        return "tfds"
    if not os.path.isdir(path) and (format := _by_suffix(path)):
        return format
    files = all_files(path, storage, HIDDEN_IN_FOLDERS)
    data = [file for file in files if not name_of(file).upper().startswith(("README", "LICENSE"))]
    kinds = Counter(map(_by_suffix, data or files))
    return kinds.most_common(1)[0][0] or "files"
