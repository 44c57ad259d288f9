"""Reads a batch of Examples with a few calls into protobuf, by joining them.

Joining loses the records' boundaries, so a separator goes between them and every count is checked.
Anything unusual gives None, and is then parsed singly.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from asyncdata._formats.example.columns import column_of
from asyncdata._formats.example.features import Column
from asyncdata._formats.example.messages import LIST_FIELDS, messages

_MARK = b"\xff" + os.urandom(7)  # Not UTF-8, so no legal key.
_TAGS = {b"\x0a": "bytes", b"\x12": "float32", b"\x1a": "int64"}
_LONGEST_JOIN = 1 << 24  # Copying more costs more than joining saves.


@cache
def _separator() -> bytes:
    entries = messages().MergedExamples()
    entries.features.entries.keys.append(_MARK)
    entries.features.entries.values.append(_MARK)
    separator: bytes = entries.SerializeToString()
    return separator


def read_merged(records: Sequence[bytes], keys: Collection[str] | None) -> dict[str, Column] | None:
    from google.protobuf.message import DecodeError

    if sum(map(len, records)) > _LONGEST_JOIN:
        return None
    try:
        merged = messages().MergedExamples.FromString(_separator().join([*records, b""]))
        entries = merged.features.entries
        by_key = _by_key(entries.keys[:], entries.values[:], len(records))
        if by_key is None:
            return None
        found = {key.decode(): values for key, values in by_key.items()}
        absent = [b""] * len(records)
        return {
            key: _column(key, found.get(key, absent))
            for key in (sorted(found) if keys is None else keys)
        }
    except (DecodeError, UnicodeDecodeError):
        return None


def _by_key(keys: list[bytes], values: list[bytes], count: int) -> dict[bytes, list[bytes]] | None:
    """Each key's serialized Feature in each record."""
    if len(keys) != len(values) or keys.count(_MARK) != count:
        return None
    width = keys.index(_MARK) + 1
    if keys == keys[:width] * count:
        by_key = {key: values[i::width] for i, key in enumerate(keys[:width])}
    else:
        ends = [i for i, key in enumerate(keys, 1) if key == _MARK]
        rows = [dict(zip(keys[a:b], values[a:b], strict=True)) for a, b in pairwise([0, *ends])]
        by_key = {key: [row.get(key, b"") for row in rows] for key in set(keys)}
    return by_key if by_key.pop(_MARK).count(_MARK) == count else None


def _column(key: str, features: list[bytes]) -> Column:
    column = _plain_column(features)
    return column or column_of(key, list(map(messages().Feature.FromString, features)))


def _plain_column(features: list[bytes]) -> Column | None:
    """Where each Feature holds just one byte string, or one packed run of numbers."""
    import numpy as np

    if (dtype := _TAGS.get(features[0][:1])) is None:
        return None
    lists = messages().MergedLists.FromString(b"".join(features))
    runs = getattr(lists, LIST_FIELDS[dtype]).value[:]
    count = len(features)
    if len(runs) != count:
        return None
    sizes = np.fromiter(map(len, runs), np.int64, count)
    if not np.array_equal(
        _framed(_framed(sizes)), np.fromiter(map(len, features), np.int64, count)
    ):
        return None
    if dtype == "bytes":
        return Column(dtype, runs, [1] * count)
    packed = bytearray().join(runs)
    if dtype == "float32":
        regular = not (sizes & 3).any()
        return (
            Column(dtype, np.frombuffer(packed, "<f4"), (sizes >> 2).tolist()) if regular else None
        )
    last_bytes = np.frombuffer(packed, np.uint8) < 0x80
    ends = sizes.cumsum()
    if not sizes.all() or not last_bytes[ends - 1].all():
        return None
    counts = np.add.reduceat(last_bytes, ends - sizes, dtype=np.int64)
    return Column(dtype, unpack_int64(packed), counts.tolist())


def _framed(sizes: Any) -> Any:
    """The size of a field that holds so many bytes: a tag, a varint, and those."""
    import numpy as np

    return sizes + 2 + np.searchsorted((1 << 7, 1 << 14, 1 << 21, 1 << 28), sizes, "right")


def unpack_int64(packed: bytes | bytearray) -> Any:
    import numpy as np

    field = messages().BytesList(value=[bytes(packed)]).SerializeToString()
    return np.array(messages().Int64List.FromString(field).value, np.int64)
