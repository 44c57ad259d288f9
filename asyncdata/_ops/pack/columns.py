"""Many documents at once, as a list of arrays for each field.

These checks cost far less than those of one document after another. They only say whether all is
well: if not, the stage takes the documents one by one, and finds each error's words and position.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, countOf, itemgetter
from typing import Any, NamedTuple

import numpy as np

from asyncdata._elements.list_rows import ListRows
from asyncdata._ops.pack.documents import TOKENS, Document, Names, array_of

_form_of = attrgetter("dtype", "ndim")


class Columns(NamedTuple):
    """The documents that are not empty."""

    arrays: list[list[Any]]  # For each field. From `ListRows`, they are memoryviews.
    # What to give `are_alike` for each field: its arrays, or just one if they are known to be alike.
    samples: list[list[Any]]
    sizes: list[int]
    numbers: Sequence[int]  # Among the stage's inputs.


def columns_of(elements: list[Any] | ListRows, names: Names, first_number: int) -> Columns | None:
    """None unless each element has just these fields, as equally long lists or arrays."""
    count = len(elements)
    if isinstance(elements, ListRows):
        return _of_list_rows(elements, names, first_number)
    try:
        if _all_are(dict, elements) and countOf(map(len, elements), len(names)) == count:
            fields = [list(map(itemgetter(name), elements)) for name in names]
        elif names == TOKENS:
            fields = [elements]
        else:
            return None
        of_lists = [at for at, field in enumerate(fields) if not _all_are(np.ndarray, field)]
        if not all(_all_are(list, fields[at]) for at in of_lists):
            return None
        for at in of_lists:
            fields[at] = [array_of(values, names[at]) for values in fields[at]]
        sizes, *others = (list(map(len, field)) for field in fields)
    except Exception:
        return None
    if any(each != sizes for each in others):
        return None
    # An empty list has a dtype of its own, so `are_alike` is not asked about the empty ones.
    flat = (each.ndim == 1 and each.dtype.kind in "biuf" for field in fields for each in field)
    return _not_empty(fields, None, sizes, first_number) if all(sizes) or all(flat) else None


def _of_list_rows(rows: ListRows, names: Names, first_number: int) -> Columns | None:
    if rows.fields.keys() != set(names):
        return None
    fields = [rows.fields[name] for name in names]
    sizes, *others = (field.sizes() for field in fields)
    if any(each != sizes for each in others):
        return None
    memory = [field.slices(field.memory) for field in fields]
    return _not_empty(memory, [field.arrays[:1] for field in fields], sizes, first_number)


def _not_empty(
    fields: list[list[Any]], samples: list[list[Any]] | None, sizes: list[int], first_number: int
) -> Columns:
    numbers: Sequence[int] = range(first_number, first_number + len(sizes))
    if not all(sizes):
        fields = [list(compress(field, sizes)) for field in fields]
        sizes, numbers = list(filter(None, sizes)), list(compress(numbers, sizes))
    return Columns(fields, samples or fields, sizes, numbers)


def as_documents(fields: list[list[Any]]) -> list[Document]:
    return list(zip(*(map(np.asarray, field) for field in fields), strict=True))


def are_alike(arrays: list[Any]) -> bool:
    """Whether all are 1-D arrays of one plain dtype, so that joining any of them cannot fail."""
    dtype = arrays[0].dtype
    if dtype.kind not in "biuf" or not dtype.isnative or not _all_are(np.ndarray, arrays):
        return False
    return countOf(map(_form_of, arrays), (dtype, 1)) == len(arrays)


def _all_are(kind: type, values: list[Any]) -> bool:
    return countOf(map(type, values), kind) == len(values)
