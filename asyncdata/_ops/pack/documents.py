"""Checking the elements that `pack` is given, and joining them into rows."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, TypeAlias

from asyncdata._elements import arrays, dtypes
from asyncdata._elements.collate import field_name
from asyncdata._elements.padding import padded_arrays
from asyncdata._ops.pack.node import ADDED_FIELDS, Pack

Names: TypeAlias = tuple[Any, ...]
Document: TypeAlias = tuple[Any, ...]  # A 1-D array for each field, all of one length.

TOKENS: Names = ("tokens",)  # The field of an element that is no mapping.
_LONG = 256  # Items of a list, from which `as_arrays` is quicker than `stacked`.


def document_of(element: Any, expected: Names | None) -> tuple[Names, Document]:
    """The element's field names and their arrays, in the `expected` order if it has those fields."""
    kind = type(element)
    if kind.__name__ == "ndarray" and element.ndim == 1 and element.dtype.kind in "biuf":
        return TOKENS, (element,)
    if kind is not dict and (kind is list or not isinstance(element, Mapping)):
        return TOKENS, (array_of(element, "tokens"),)
    names = tuple(element)
    if names != expected:
        if expected is not None and set(names) == set(expected):
            names = expected
        elif not names:
            raise ValueError("cannot pack a mapping that has no fields")
    document = tuple([array_of(element[name], name) for name in names])
    if len(set(map(len, document))) > 1:
        found = (f"{name!r} has {len(each)}" for name, each in zip(names, document, strict=True))
        raise ValueError(f"cannot pack fields of unequal lengths: {', '.join(found)}")
    return names, document


def check_names(names: Names, expected: Names | None, node: Pack) -> None:
    """For names that are not the `expected` ones. Only the first document may bring new ones."""
    if expected is not None:
        raise ValueError(
            f"cannot pack a document with the fields {list(names)}: the first one had "
            f"{list(expected)}"
        )
    for name in ADDED_FIELDS:
        if name in names:
            raise ValueError(f"cannot pack {_field(name)}: pack adds its own, so rename this one")
    for name in node.padding_value if isinstance(node.padding_value, dict) else ():
        if name not in names:
            raise ValueError(
                f"padding_value has {name!r}, but the document has the fields {list(names)}"
            )


def array_of(value: Any, name: Any) -> Any:
    try:
        if type(value) is not list or not value:
            array = arrays.as_array(value)
        elif len(value) < _LONG:
            array = arrays.stacked(value)
        else:
            [array] = arrays.as_arrays([value])
    except arrays.RaggedError:
        raise _refusal(name, "a list of unequal lists") from None
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        kind = type(value).__name__
        if array.ndim == 1 and array.dtype.kind == "O":
            raise _refusal(name, f"{kind} values that no numeric dtype holds")
        raise _refusal(name, f"shape {array.shape}" if array.ndim > 1 else kind)
    return array


def row_of(pieces: list[Document], names: Names, node: Pack) -> dict[Any, Any] | None:
    """None if no dtype holds all the values of a field."""
    import numpy as np

    columns = [list(map(itemgetter(at), pieces)) for at in range(len(names))]
    lengths = list(map(len, columns[0]))
    used, padding = sum(lengths), node.padding_value
    row = {}
    for name, column in zip(names, columns, strict=True):
        values = arrays.concatenated(column)
        if values.dtype.kind == "O":
            return None
        if used < node.length:
            value = padding.get(name, 0) if isinstance(padding, dict) else padding
            values = padded_arrays([values], (node.length,), value, f"[{name!r}]")[0]
        row[name] = values
    # The padding is a last segment, whose numbers are then set to 0.
    counts = np.array([*lengths, node.length - used], np.int32)
    segment_ids = np.arange(1, len(counts) + 1, dtype=np.int32).repeat(counts)
    positions = np.arange(node.length, dtype=np.int32)
    positions -= (counts.cumsum(dtype=np.int32) - counts).repeat(counts)
    if used < node.length:
        segment_ids[used:] = positions[used:] = 0
    row["segment_ids"], row["positions"] = segment_ids, positions
    return row


def check_joinable(pieces: list[Document], names: Names) -> None:
    for name, column in zip(names, zip(*pieces, strict=True), strict=True):
        if dtypes.common(column, keep_integers=True).kind == "O":
            found = " and ".join(sorted({str(each.dtype) for each in column}))
            raise _refusal(name, f"{found} values that no one dtype holds")


def _field(name: Any) -> str:
    return field_name(f"[{name!r}]")


def _refusal(name: Any, found: str) -> ValueError:
    return ValueError(
        f"cannot fill {_field(name)}: pack takes lists or 1-D arrays of numbers, not {found}"
    )
