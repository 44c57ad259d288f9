"""Checking that a padding value means the same in the dtype that it pads."""

from __future__ import annotations

import sys
from typing import Any

from asyncdata._elements import dtypes
from asyncdata._elements.arrays import NUMBERS, as_array, is_masked, is_tensor


def refusal(value: Any, dtype: Any, field: str) -> ValueError:
    return ValueError(f"cannot pad {field}: the padding value {value!r} does not fit {dtype}")


def for_array(value: Any, dtype: Any) -> Any:
    """The value as an array of the dtype, or of a longer string dtype. None if it would change."""
    import numpy as np

    try:
        with np.errstate(all="ignore"):
            return _cast(value, dtype)
    except (TypeError, ValueError, OverflowError):
        return None


def _cast(value: Any, dtype: Any) -> Any:
    import numpy as np

    if dtype.kind == "O":
        return as_array(value).astype(object)
    if dtypes.is_number(dtype):
        given = as_array(value)
        wanted = given.ravel().tolist()
        if given.dtype.kind in "mM" or not all(
            isinstance(w, (*NUMBERS, np.number)) for w in wanted
        ):
            return None
        cast = (given if dtype.kind == "c" else given.real).astype(dtype)
        return cast if all(map(_is_kept, wanted, cast.ravel().tolist())) else None
    if dtype.kind in "SUT":
        if not isinstance(value, str | bytes):
            return None
        cast = np.array(value, dtype if dtype.kind == "T" else dtype.kind)
        return cast if not value or cast.item() == value else None
    if dtype.names:
        parts: Any = value if isinstance(value, np.void) else [value] * len(dtype.names)
        fields = zip(dtype.names, parts, strict=True)
        fitted = [(_cast(part, dtype[name].base), dtype[name].base) for name, part in fields]
        fits = all(f is not None and dtypes.holds(d, f) for f, d in fitted)
        return np.array(value, dtype) if fits else None
    cast = np.array(value, dtype)
    if dtype.kind in "mM" and not isinstance(value, int):  # An int counts the dtype's own unit.
        return cast if dtypes.holds(dtype, np.array(value, f"{dtype.kind}8")) else None
    return cast


def for_tensor(value: Any, dtype: Any) -> Any:
    """The number that a tensor of the dtype holds for the value. None if it would change."""
    if is_masked(value):
        return None
    if is_tensor(value) or hasattr(value, "item"):
        value = value.item()
    try:
        cast = sys.modules["torch"].tensor(value, dtype=dtype).item()
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
    return cast if isinstance(value, NUMBERS) and _is_kept(value, cast) else None


def _is_kept(wanted: Any, got: Any) -> bool:
    """Among floats it may become the nearest, but may not overflow or vanish. All else is exact."""
    if wanted == got or (wanted != wanted and got != got):
        return True
    if isinstance(got, int) or wanted - wanted != 0:  # Or infinite.
        return False
    if wanted.imag and not isinstance(got, complex):
        return False
    return bool(abs(got - wanted) <= abs(wanted) / 4)  # The coarsest floats round by this much.
