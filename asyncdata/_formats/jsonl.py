"""Reading JSON Lines."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.format import MAX_RECORD_BYTES, Chunk, Chunks, StorageOptions
from asyncdata._formats.lines import OneLineFormat
from asyncdata._formats.records import read_as
from asyncdata._storage.access import File
from asyncdata._storage.compression import Compression
from asyncdata._storage.paths import Paths


@dataclass(frozen=True, kw_only=True)
class JsonLines(OneLineFormat):
    reader = "read_jsonl"
    keeps_blank = False

    def record(self, name: str, line: str, where: str) -> Any:
        return _value(name, line.removeprefix("\ufeff"), where)

    def decode(self, file: File, cursor: Any) -> Chunks:
        for block in self.blocks(file, cursor):
            if block.sound and (values := _all_plain(block.lines)) is not None:
                yield Chunk(values, (*block.end, 0))
            else:
                yield from self.one_by_one(file, block, partial(_parse, file))


def _all_plain(lines: list[str]) -> list[Any] | None:
    """Twice as fast as `json.loads`, where each line is a value and nothing else."""
    try:
        pairs = list(map(json.JSONDecoder().raw_decode, lines))
    except (ValueError, RecursionError):
        return None
    whole = [end for _, end in pairs] == list(map(len, lines))
    return [value for value, _ in pairs] if whole else None


def _parse(file: File, line: str, number: int) -> list[Any]:
    if not (line := line.removeprefix("\ufeff")).strip():  # Joined files have a BOM each.
        return []
    return [_value(file.name, line, f"line {number}")]


def _value(name: str, line: str, where: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    if line.strip() in ("[", "{"):
        reason += ". JSON Lines has one whole value on each line"
    raise DataLossError(f"{name}: {where} is not valid JSON: {reason}")


def read_jsonl(
    paths: Paths,
    *,
    encoding: str = "utf-8",
    compression: Compression = "infer",
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[Any]:
    r"""The value on each line of JSON Lines files, in order. Blank lines are passed over.

    It holds two blocks of 64 kB. A bad line is a `DataLossError` in its place.

    >>> _ = Path("a.jsonl").write_text('{"id": 1}\n{"id": 2}\n')
    >>> list(ad.read_jsonl("a.jsonl"))
    [{'id': 1}, {'id': 2}]
    """
    format = JsonLines(encoding=encoding, compression=compression, limit=max_record_bytes)
    return read_as(format, paths, storage_options)
