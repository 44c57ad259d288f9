"""Reading the features of serialized Examples into columns."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._formats.example.features import ABSENT, Column
from asyncdata._formats.example.messages import LIST_FIELDS, messages

DTYPES = {field: dtype for dtype, field in LIST_FIELDS.items()}


def parse(message: Any, record: bytes, where: str = "the record") -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message.FromString(record)
    except (DecodeError, UnicodeDecodeError):  # The second is from protobuf in pure Python.
        raise DataLossError(f"{where} is not a valid {message.__name__}") from None


def column_of(key: str, features: Sequence[Any]) -> Column:
    """From one parsed Feature, or None, for each record."""
    import numpy as np

    dtype = None
    lists, counts = [], []
    for feature in features:
        field = None if feature is None else feature.WhichOneof("kind")
        if field is None:
            counts.append(ABSENT)
            continue
        if dtype not in (None, DTYPES[field]):
            raise ValueError(f"feature {key!r} holds both {dtype} and {DTYPES[field]}")
        dtype = DTYPES[field]
        lists.append(getattr(feature, field).value)
        counts.append(len(lists[-1]))
    if dtype in ("bytes", None):
        return Column(dtype, [value for values in lists for value in values], counts)
    arrays = [np.array(values, dtype) for values in lists]
    return Column(dtype, arrays[0] if len(arrays) == 1 else np.concatenate(arrays), counts)


def columns_of(maps: Sequence[Any], keys: Collection[str] | None) -> dict[str, Column]:
    """From each record's parsed map of features."""
    if keys is None:
        keys = sorted({key for features in maps for key in features})
    return {key: column_of(key, [features.get(key) for features in maps]) for key in keys}


def read_singly(records: Sequence[bytes], keys: Collection[str] | None) -> dict[str, Column]:
    """Slow, and right for every legal encoding."""
    example = messages().Example
    if len(records) == 1:
        return columns_of([parse(example, records[0]).features.feature], keys)
    parsed = [parse(example, r, f"record {i} of the batch") for i, r in enumerate(records)]
    return columns_of([each.features.feature for each in parsed], keys)
