"""`write_jsonl`, `write_parquet` and `write_webdataset`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from asyncdata._base import checks
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.format import StorageOptions
from asyncdata._jobs.parts.base import PartFormat
from asyncdata._jobs.parts.jsonl import JsonlFormat
from asyncdata._jobs.parts.parquet import ParquetFormat
from asyncdata._jobs.parts.tar import TarFormat
from asyncdata._jobs.run import Settings, WriterRun, Written
from asyncdata._storage.compression import Codec
from asyncdata._storage.paths import Path
from asyncdata._storage.stores import Storage

_NAME = re.compile(r"[^\W_][\w.+=@ -]{0,199}")


async def write_jsonl(
    ds: Dataset[Any],
    folder: Path,
    *,
    errors: Path | None = None,
    max_consecutive_errors: int | None = 1000,
    name: str = "part",
    part_bytes: int = 128 * 2**20,
    part_seconds: float = 60.0,
    compression: Codec | None = None,
    allow_changes: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Written:
    """Writes epoch 0 as `NAME-00000.jsonl` and so on, to a local folder or a store.

    Run again after any crash, it goes on, and each element is written once. Another plan or other
    input files are a `StateError`, and so is changed code unless `allow_changes`. A restart
    unpickles from the folder: use only your own.

    With `errors`, another folder, an element that fails goes there with its input. The job ends
    after `max_consecutive_errors` failures with no success, and the next run tries those again.
    Without `errors`, the first failure ends it. A part closes at about `part_bytes`, or
    `part_seconds` after its first element. `progress` shows a bar, by default on a terminal.

    It returns the counts `rows` and `errors` and the paths `files`, of all runs under this `name`.

    >>> numbers = ad.from_items(["1", "x", "3"]).map(int)
    >>> written = await ad.write_jsonl(numbers, "out", errors="failed", progress=False)
    >>> written.rows, written.errors, list(ad.read_jsonl("out"))
    (2, 1, [1, 3])
    """
    return await _write(
        "write_jsonl",
        ds,
        folder,
        JsonlFormat(compression),
        errors,
        max_consecutive_errors,
        name,
        part_bytes,
        part_seconds,
        allow_changes,
        progress,
        storage_options,
    )


async def write_parquet(
    ds: Dataset[Any],
    folder: Path,
    *,
    schema: Any = None,
    errors: Path | None = None,
    max_consecutive_errors: int | None = 1000,
    name: str = "part",
    part_bytes: int = 128 * 2**20,
    part_seconds: float = 60.0,
    compression: str | None = "zstd",
    allow_changes: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Written:
    """As `write_jsonl`, for dicts. All parts have the pyarrow `schema`, or else the first part's.

    >>> written = await ad.write_parquet(ad.range(2).map(lambda i: {"id": i}), "out")
    >>> list(ad.read_parquet("out"))
    [{'id': 0}, {'id': 1}]
    """
    return await _write(
        "write_parquet",
        ds,
        folder,
        ParquetFormat(schema, compression),
        errors,
        max_consecutive_errors,
        name,
        part_bytes,
        part_seconds,
        allow_changes,
        progress,
        storage_options,
    )


async def write_webdataset(
    ds: Dataset[Mapping[str, Any]],
    folder: Path,
    *,
    errors: Path | None = None,
    max_consecutive_errors: int | None = 1000,
    name: str = "part",
    part_bytes: int = 128 * 2**20,
    part_seconds: float = 60.0,
    compression: Codec | None = None,
    allow_changes: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Written:
    """As `write_jsonl`, for what `read_webdataset` gives: a `"__key__"`, and fields of bytes.

    >>> samples = ad.from_items([{"__key__": "a", "txt": b"hi", "cls": b"3"}])
    >>> (await ad.write_webdataset(samples, "out")).rows
    1
    """
    return await _write(
        "write_webdataset",
        ds,
        folder,
        TarFormat(compression),
        errors,
        max_consecutive_errors,
        name,
        part_bytes,
        part_seconds,
        allow_changes,
        progress,
        storage_options,
    )


async def _write(
    writer: str,
    ds: Dataset[Any],
    folder: Path,
    format: PartFormat,
    errors: Path | None,
    max_consecutive_errors: int | None,
    name: str,
    part_bytes: int,
    part_seconds: float,
    allow_changes: bool,
    progress: bool | None,
    storage_options: StorageOptions,
) -> Written:
    checks.instance("ds", ds, Dataset)
    if not _NAME.fullmatch(checks.instance("name", name, str)):
        raise ValueError(
            f"name must start with a letter or digit, and hold no slash or wildcard, not {name!r}"
        )
    most = checks.optional_integer("max_consecutive_errors", max_consecutive_errors, 1)
    settings = Settings(
        writer=writer,
        folder=folder,
        errors=errors,
        max_consecutive_errors=most,
        name=name,
        part_bytes=checks.integer("part_bytes", part_bytes, 1),
        part_seconds=checks.positive("part_seconds", part_seconds),
        allow_changes=checks.flag("allow_changes", allow_changes),
        progress=checks.optional_instance("progress", progress, bool),
        storage=Storage(storage_options),
    )
    return await WriterRun(ds, format, settings).run()
