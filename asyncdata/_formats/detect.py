"""Choosing a reader by a path, for the command line."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats import tfds
from asyncdata._formats.csv import read_csv
from asyncdata._formats.files import list_files, read_files
from asyncdata._formats.jsonl import read_jsonl
from asyncdata._formats.parquet import read_parquet
from asyncdata._formats.text import read_text
from asyncdata._formats.tfds import directory
from asyncdata._formats.tfds.config import ReadConfig
from asyncdata._formats.tfrecord import read_tfrecord
from asyncdata._formats.webdataset import read_webdataset
from asyncdata._storage.compression import suffixes
from asyncdata._storage.folders import subfolders
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url, joined, shown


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
        "webdataset": "tar tgz tzst",
        "parquet": "parquet pq",
        "jsonl": "jsonl ndjson",
        "csv": "csv tsv",
        "text": "txt text log md",
    }.items()
    for suffix in endings.split()
}


def _by_suffix(path: str) -> str | None:
    return next((_BY_SUFFIX[each] for each in reversed(suffixes(path)) if each in _BY_SUFFIX), None)


def format_of(path: str, storage_options: Any = None) -> str:
    """Any other kind of file is read whole."""
    if not os.path.isdir(path) and (format := _by_suffix(path)):
        return format
    storage = Storage(storage_options)
    if os.path.isdir(path) or (is_url(path) and not any(mark in path for mark in "*?[")):
        inside = subfolders(path, storage)
        if directory.read_json(joined(path, directory.INFO), storage) or any(
            each == ".config" or (each.replace(".", "").isdigit() and each.count(".") == 2)
            for each in inside
        ):
            return "tfds"
        if inside or os.path.isdir(path):
            raise IsADirectoryError(
                f"{shown(path)} is a folder, and no TFDS dataset: add a glob, such as /*"
            )
    with list_files(path, storage_options=storage_options).open_sync() as files:
        return _by_suffix(next(files)) or "files"
