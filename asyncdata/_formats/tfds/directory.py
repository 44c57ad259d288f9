"""Finding a prepared dataset, and reading what it says of itself."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._storage.folders import read_small, subfolders
from asyncdata._storage.paths import as_location
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_http, joined, shown

_NAME = re.compile(r"([\w-]+)(?:/([\w.+-]+))?(?::((?:\d+|\*)(?:\.(?:\d+|\*)){2}))?")
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
INFO = "dataset_info.json"


class DatasetNotFoundError(FileNotFoundError, ValueError):
    pass


@dataclass(frozen=True)
class Prepared:
    folder: str
    lengths: dict[str, list[int]]  # Of each split's shards.
    files: dict[str, list[str]]
    nbytes: dict[str, int]
    ordered: bool


def read_json(path: str, storage: Storage) -> Any:
    try:
        return None if (data := read_small(path, storage)) is None else json.loads(data)
    except (ValueError, RecursionError) as error:
        raise DataLossError(f"{shown(path)} is not valid JSON: {error}") from None


def find(name: str, data_dir: str | os.PathLike[str] | None, storage: Storage) -> Prepared:
    if (found := _NAME.fullmatch(name)) is None:
        raise ValueError(f'name must be like "digits" or "scenes/small:1.9.0", not {name!r}')
    dataset, config, version = found[1], found[2], found[3] or "*.*.*"
    root = (
        os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets") if data_dir is None else data_dir
    )
    folder = joined(as_location(os.fspath(root), storage), dataset)
    if config is None:
        metadata = read_json(joined(folder, ".config", "metadata.json"), storage)
        config = (metadata or {}).get("default_config_name")
    folder = joined(folder, config) if config else folder
    present = subfolders(folder, storage) if "*" in version else [version]
    versions = [each for each in present if _VERSION.fullmatch(each) and fnmatchcase(each, version)]
    for each in sorted(versions, key=lambda v: list(map(int, v.split("."))), reverse=True):
        if (prepared := open_folder(joined(folder, each), storage)) is not None:
            return prepared
    others = ", ".join(each for each in subfolders(folder, storage) if not each.startswith("."))
    detail = (
        "Over HTTP, give the full version" if is_http(folder) else f"It has: {others or 'nothing'}"
    )
    raise DatasetNotFoundError(f"name: no prepared dataset {name!r} in {shown(folder)}. {detail}")


def open_folder(folder: str, storage: Storage) -> Prepared | None:
    path = joined(folder, INFO)
    if (info := read_json(path, storage)) is None:
        return None
    try:
        form = info.get("fileFormat") or "tfrecord"
        splits = {split["name"]: split for split in info.get("splits", [])}
        lengths = {
            name: list(map(int, split.get("shardLengths", []))) for name, split in splits.items()
        }
        files = {name: _file_names(info["name"], split) for name, split in splits.items()}
        nbytes = {name: int(split.get("numBytes", 0)) for name, split in splits.items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataLossError(f"{shown(path)} does not describe a dataset: {error!r}") from None
    if form != "tfrecord":
        raise ValueError(f"{shown(folder)} was prepared as {form}, and only tfrecord can be read")
    return Prepared(folder, lengths, files, nbytes, bool(info.get("disableShuffling")))


def _file_names(dataset: str, split: dict[str, Any]) -> list[str]:
    count = len(split.get("shardLengths", []))
    digits = max(5, len(str(count)))
    template = split.get("filepathTemplate") or _TEMPLATE
    fixed = {
        "DATASET": dataset,
        "SPLIT": split["name"],
        "FILEFORMAT": "tfrecord",
        "NUM_SHARDS": f"{count:0{digits}}",
    }

    def named(index: str) -> str:
        values = {
            **fixed,
            "SHARD_INDEX": index,
            "SHARD_X_OF_Y": f"{index}-of-{fixed['NUM_SHARDS']}",
        }
        return re.sub(r"\{(\w+)\}", lambda field: values[field[1]], template)

    return [named(f"{index:0{digits}}") for index in range(count)]
