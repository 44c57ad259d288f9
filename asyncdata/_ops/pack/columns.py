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

from asyncdata._ops.pack.documents import TOKENS, Names, array_of

_form_of = attrgetter("dtype", "ndim")


class Columns(NamedTuple):
    """The documents that are not empty."""

    arrays: list[list[Any]]
    sizes: list[int]
    numbers: Sequence[int]  # Among the stage's inputs.


def columns_of(elements: list[Any], names: Names, first_number: int) -> Columns | None:
    """None unless each element has just these fields, as equally long lists or arrays."""
    count = len(elements)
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
    numbers = range(first_number, first_number + count)
    if all(sizes):
        return Columns(fields, sizes, numbers)
    # An empty list has a dtype of its own, so `are_alike` is not asked about the empty ones.
    if not all(each.ndim == 1 and each.dtype.kind in "biuf" for field in fields for each in field):
        return None
    arrays = [list(compress(field, sizes)) for field in fields]
    return Columns(arrays, list(filter(None, sizes)), list(compress(numbers, sizes)))


def are_alike(arrays: list[Any]) -> bool:
    """Whether all are 1-D arrays of one plain dtype, so that joining any of them cannot fail."""
    dtype = arrays[0].dtype
    if dtype.kind not in "biuf" or not dtype.isnative or not _all_are(np.ndarray, arrays):
        return False
    return countOf(map(_form_of, arrays), (dtype, 1)) == len(arrays)


def _all_are(kind: type, values: list[Any]) -> bool:
    return countOf(map(type, values), kind) == len(values)
