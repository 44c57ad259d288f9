"""Choosing a NumPy or torch dtype that changes no value."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

WHOLE_FLOATS = 2**53  # float64 holds every integer up to this size.


def is_extended(dtype: Any) -> bool:
    """Such as bfloat16, which NumPy has only through JAX's ml_dtypes."""
    return bool(dtype.type.__module__.startswith("ml_dtypes"))


def is_number(dtype: Any) -> bool:
    return dtype.kind in "biufc" or is_extended(dtype)


def same_numbers(before: list[Any], after: list[Any]) -> bool:
    """Python compares an int with a float exactly. NumPy and torch round the int first."""
    pairs = zip(before, after, strict=True)
    return before == after or all(a == b or (a != a and b != b) for a, b in pairs)


def _family(dtype: Any) -> str:
    """NumPy promotes across these too: numbers and bytes to strings, and integers to durations."""
    return "number" if is_number(dtype) else "U" if dtype.kind == "T" else str(dtype.kind)


def _is_small(integers: Any) -> bool:
    return not integers.size or max(int(integers.max()), -int(integers.min())) <= WHOLE_FLOATS


def holds(dtype: Any, array: Any) -> bool:
    """Whether casting the array to the dtype leaves each value as it is, except masked ones."""
    import numpy as np

    own = array.dtype
    if own == dtype:
        return True
    if _family(own) != _family(dtype) or own.names != dtype.names:
        return False
    if own.names:
        return all(holds(dtype[name].base, array[name]) for name in own.names)
    values = array.compressed() if hasattr(array, "compressed") else array.ravel()
    if own.kind not in "mM" and not is_extended(dtype) and np.can_cast(own, dtype):
        # NumPy calls int64 to float64 safe.
        may_round = own.kind in "iu" and own.itemsize == 8 and dtype.kind in "fc"
        if not may_round or _is_small(values):
            return True
    try:
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
            if own.kind in "mM":
                return bool(np.array_equal(cast.astype(own), values, equal_nan=True))
    except (TypeError, ValueError, OverflowError):
        return False
    return same_numbers(values.tolist(), cast.tolist())


def common(arrays: Sequence[Any], keep_integers: bool = False) -> Any:
    """The dtype that holds all their values: NumPy's own choice if that does, and at worst object.

    For int64 beside uint64 NumPy chooses float64. That choice stands while the values are small,
    unless `keep_integers` is set.
    """
    import numpy as np

    found = {array.dtype for array in arrays}
    if len(found) == 1:
        return found.pop()
    candidates: list[Any] = []
    with suppress(TypeError, OverflowError):
        candidates.append(np.result_type(*found))
    if all(dtype.kind in "biu" for dtype in found):
        if candidates[0].kind == "f" and (keep_integers or not _all_small(arrays)):
            candidates[:0] = np.int64, np.uint64
    elif all(map(is_number, found)):
        candidates.append(np.complex128 if any(d.kind == "c" for d in found) else np.float64)
    exact = (d for d in map(np.dtype, candidates) if all(holds(d, array) for array in arrays))
    return next(exact, np.dtype(object))


def _all_small(arrays: Sequence[Any]) -> bool:
    import numpy as np

    return all(_is_small(np.asarray(array)) for array in arrays)


def common_for_tensors(tensors: Sequence[Any]) -> Any:
    """The torch dtype that holds all their values, torch's own choice first. None if none does."""
    torch = sys.modules["torch"]
    found = {tensor.dtype for tensor in tensors}
    if len(found) == 1:
        return found.pop()
    candidates = []
    with suppress(RuntimeError):  # torch does not promote float8, or unsigned types over 8 bits.
        candidates.append(reduce(torch.promote_types, sorted(found, key=str)))
    if any(dtype.is_complex for dtype in found):
        candidates.append(torch.complex128)
    elif any(dtype.is_floating_point for dtype in found):
        candidates.append(torch.float64)
    else:
        candidates += torch.int64, torch.uint64
    return next((d for d in candidates if all(_holds_tensor(d, each) for each in tensors)), None)


def _holds_tensor(dtype: Any, tensor: Any) -> bool:
    """For a candidate dtype, which is never narrower than the floats that it has to hold."""
    own = tensor.dtype
    if own == dtype or own.is_floating_point or own.is_complex:
        return True
    fits_any = own.itemsize == 1 and dtype.is_signed
    return bool(fits_any or tensor.tolist() == tensor.to(dtype).tolist())
