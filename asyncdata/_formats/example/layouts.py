"""Reads a batch of Examples as a table of bytes, where they differ only in their values.

Records of one length usually have their keys and sizes at the same offsets. A mask checks that for
the whole table, and each feature is then a slice of it. Anything else gives None.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from asyncdata._formats.example.features import ABSENT, Column
from asyncdata._formats.example.merged import unpack_int64
from asyncdata._formats.example.messages import messages

_DTYPES = {1: "bytes", 2: "float32", 3: "int64"}
_RECORDS_A_LENGTH = 50  # Each length in a batch costs as much as merging that many records.
_LONGEST = 8192
_KEPT = 64
_REST = 64  # Batches to leave alone after one that did not fit.


class Field(NamedTuple):
    dtype: str
    count_: int
    spans: list[tuple[int, int]]


class RecordLayout(NamedTuple):
    mask: Any
    pattern: bytes
    fields: dict[str, Field]


def _parts(record: bytes, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The number and the span of each field of a valid message."""
    while start < stop:
        number, kind = divmod(record[start], 8)
        if kind != 2 or number > 3:
            raise ValueError
        size = shift = 0
        while True:
            start += 1
            size, shift = size | (record[start] & 0x7F) << shift, shift + 7
            if record[start] < 0x80:
                break
        yield number, start + 1, (start := start + 1 + size)


def _layout(record: bytes) -> RecordLayout:
    import numpy as np

    messages().Example.FromString(record)
    data, mask = np.frombuffer(record, np.uint8), np.full(len(record), 0xFF, np.uint8)
    fields = {}
    [(outer, *features)] = _parts(record, 0, len(record))
    for number, *entry in _parts(record, *features):
        (key_number, first, last), (value_number, *value) = _parts(record, *entry)
        [(kind, *values)] = _parts(record, *value)
        runs = list(_parts(record, *values))
        if {outer, number, key_number, value_number - 1, *(run[0] for run in runs)} != {1}:
            raise ValueError
        dtype, spans = _DTYPES[kind], [run[1:] for run in runs]
        if dtype != "bytes" and len(spans) > 1:
            raise ValueError
        count = len(spans)
        for start, stop in spans:
            mask[start:stop] = 0x80 if dtype == "int64" else 0  # That bit ends a varint.
            if dtype != "bytes":
                count = (
                    (stop - start) // 4
                    if dtype == "float32"
                    else int((data[start:stop] < 0x80).sum())
                )
        fields[record[first:last].decode()] = Field(dtype, count, spans)
    return RecordLayout(mask, (data & mask).tobytes(), fields)


def _numbers(table: Any, field: Field) -> Any:
    """A row for each record."""
    packed = table[:, slice(*field.spans[0])]
    if field.dtype == "float32":
        return packed.view("<f4")
    if (width := packed.shape[1]) == field.count_:
        return packed
    if field.count_ == 1 and width < 10:
        return (packed & 0x7F) @ _varint_weights(width)
    return unpack_int64(packed.tobytes()).reshape(len(table), -1)


@cache
def _varint_weights(width: int) -> Any:
    import numpy as np

    return 1 << np.arange(0, 7 * width, 7, dtype=np.int64)[:, None]


def _fits(table: Any, layout: RecordLayout) -> bool:
    return bool((table & layout.mask).tobytes() == layout.pattern * len(table))


class LayoutReader:
    """What it remembers only saves time, so threads may share it."""

    def __init__(self) -> None:
        self._known: dict[int, RecordLayout] = {}
        self._resting = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return LayoutReader, ()

    def read(
        self, records: Sequence[bytes], keys: Collection[str] | None
    ) -> dict[str, Column] | None:
        from google.protobuf.message import DecodeError

        if self._resting > 0:
            self._resting -= 1
            return None
        try:
            return self._read(records, keys)
        except (DecodeError, ValueError, KeyError, TypeError):
            self._resting = _REST
            return None

    def _read(self, records: Sequence[bytes], keys: Collection[str] | None) -> dict[str, Column]:
        import numpy as np

        lengths = list(map(len, records))
        distinct, count = set(lengths), len(records)
        if len(distinct) > max(2, count // _RECORDS_A_LENGTH) or max(distinct) > _LONGEST:
            raise ValueError
        data, sizes = (
            np.frombuffer(b"".join(records), np.uint8),
            np.fromiter(lengths, np.intp, count),
        )
        groups, ends = [], sizes.cumsum()
        for length in distinct:
            if len(distinct) == 1:
                rows, table = slice(None), data.reshape(count, length)
            else:
                windows = np.ndarray(
                    (len(data) - length + 1, length), np.uint8, data, strides=(1, 1)
                )
                rows = (sizes == length).nonzero()[0]
                table = windows[ends[rows] - length]
            groups.append((rows, table, self._fitting(table).fields))
        found = sorted({key for _, _, fields in groups for key in fields})
        return {key: _column(key, groups, count) for key in (found if keys is None else keys)}

    def _fitting(self, table: Any) -> RecordLayout:
        length = table.shape[1]
        layout = self._known.get(length)
        if layout is None or not _fits(table, layout):
            if len(self._known) >= _KEPT:
                self._known.clear()
            layout = self._known[length] = _layout(table[0].tobytes())
            if not _fits(table, layout):
                raise ValueError
        return layout


def _column(key: str, groups: list[tuple[Any, Any, dict[str, Field]]], count: int) -> Column:
    import numpy as np

    found = [fields.get(key) for _, _, fields in groups]
    [kind] = {field and field[:2] for field in found}
    if kind is None:
        return Column(None, [], [ABSENT] * count)
    dtype, each = kind
    if dtype == "bytes":
        return Column(dtype, _strings(key, groups, count, each), [each] * count)
    values = np.empty((count, each), dtype)
    for rows, table, fields in groups if each else ():
        values[rows] = _numbers(table, fields[key])
    return Column(dtype, values.ravel(), [each] * count)


def _strings(
    key: str, groups: list[tuple[Any, Any, dict[str, Field]]], count: int, each: int
) -> Any:
    import numpy as np

    sizes = {stop - start for _, _, fields in groups for start, stop in fields[key].spans}
    strings = np.empty(
        (count, each), f"V{max(sizes)}" if len(sizes) == 1 and 0 not in sizes else object
    )
    for rows, table, fields in groups:
        for at, (start, stop) in enumerate(fields[key].spans):
            strings[rows, at] = (
                table[:, start:stop].view(f"V{stop - start}")[:, 0] if stop > start else b""
            )
    return strings.ravel().tolist()
