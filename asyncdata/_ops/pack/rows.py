"""Joining documents, or pieces of them, into a row."""

from __future__ import annotations

from functools import cache
from operator import mul
from typing import Any

import numpy as np

from asyncdata._elements import arrays
from asyncdata._elements.padding import padded_arrays
from asyncdata._ops.pack.documents import Document, Names
from asyncdata._ops.pack.node import Pack

_INT32 = np.dtype(np.int32)
# Joining the bytes of each segment is quicker than arithmetic on the whole row, if the row has few
# segments, or long ones.
_FEW_SEGMENTS = 24
_LONG_SEGMENT = 64
_LONGEST_JOINED = 1 << 17


def row_of(pieces: list[Document], names: Names, node: Pack) -> dict[Any, Any] | None:
    """None if no dtype holds all the values of a field."""
    sizes = [len(piece[0]) for piece in pieces]
    room, padding = node.length - sum(sizes), node.padding_value
    row = {}
    for name, column in zip(names, zip(*pieces, strict=True), strict=True):
        values = arrays.concatenated(column)
        if values.dtype.kind == "O":
            return None
        if room:
            value = padding.get(name, 0) if isinstance(padding, dict) else padding
            values = padded_arrays([values], (node.length,), value, f"[{name!r}]")[0]
        row[name] = values
    row["segment_ids"], row["positions"] = segments(sizes, node.length, room)
    return row


def segments(sizes: list[int], length: int, room: int) -> tuple[Any, Any]:
    """The segment ids and the positions of a row that has pieces of these sizes, then padding."""
    if length > _LONGEST_JOINED or len(sizes) > max(_FEW_SEGMENTS, length // _LONG_SEGMENT):
        return _computed_segments(sizes, length, room)
    counting, numbers = _patterns()
    ids, positions = list(map(mul, numbers, sizes)), [counting[:size] for size in sizes]
    if room:
        ids.append(zeros := bytes(4 * room))
        positions.append(memoryview(zeros))
    join = bytearray().join
    return np.ndarray(length, _INT32, join(ids)), np.ndarray(length, _INT32, join(positions))


@cache
def _patterns() -> tuple[memoryview, list[bytes]]:
    """The positions from 0, and the bytes of each segment id from 1."""
    counting = np.arange(_LONGEST_JOINED, dtype=_INT32).data
    ids = range(1, _LONGEST_JOINED // _LONG_SEGMENT + 1)
    return counting, [counting[at : at + 1].tobytes() for at in ids]


def _computed_segments(sizes: list[int], length: int, room: int) -> tuple[Any, Any]:
    # The padding is a last segment, whose numbers are then set to 0.
    counts = np.array([*sizes, room], _INT32)
    ids = np.arange(1, len(counts) + 1, dtype=_INT32).repeat(counts)
    positions = np.arange(length, dtype=_INT32)
    positions -= (counts.cumsum(dtype=_INT32) - counts).repeat(counts)
    if room:
        ids[-room:] = positions[-room:] = 0
    return ids, positions
