"""What to take out of an Example, and how a feature's values become the result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from asyncdata._base import checks
from asyncdata._formats.example.messages import LIST_FIELDS

ABSENT = -1


class Column(NamedTuple):
    """One feature of several records."""

    dtype: str | None  # None if no record holds it.
    values: Any  # All of them, end to end: an array, or a list of bytes.
    counts: list[int]  # For each record, or ABSENT.

    def rows(self) -> list[Any]:
        ends = accumulate((max(count, 0) for count in self.counts), initial=0)
        return [self.values[start:stop] for start, stop in pairwise(ends)]


def no_values(dtype: str | None) -> Any:
    import numpy as np

    return [] if dtype in ("bytes", None) else np.empty(0, dtype)


def _dtype_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype))
    return checks.one_of("dtype", name, LIST_FIELDS)


def _check_dtype(key: str, column: Column, dtype: str) -> None:
    if column.dtype not in (dtype, None):
        raise ValueError(f"feature {key!r} holds {column.dtype}, not {dtype}")


def _nested(values: list[Any], shape: Sequence[int]) -> list[Any]:
    if len(shape) == 1:
        return values
    step = math.prod(shape[1:])
    return [_nested(values[i * step : (i + 1) * step], shape[1:]) for i in range(shape[0])]


def shaped(values: Any, shape: Sequence[int]) -> Any:
    return _nested(values, shape) if isinstance(values, list) else values.reshape(shape)


@dataclass(frozen=True)
class FixedLenFeature:
    """A feature with `shape` values in each record. `dtype` is "int64", "float32" or "bytes".

    Numbers come as an array, and bytes as nested lists; a `shape` of `[]` gives the value itself.
    A record without it gets `default`, or is an error if there is none.

    >>> parse = ad.parse_example({"box": ad.FixedLenFeature([2], "int64", default=[0, 0])})
    >>> parse(ad.encode_example({}))
    {'box': array([0, 0])}
    """

    shape: Sequence[int]
    dtype: str
    default: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.shape, list | tuple):
            raise TypeError(f"shape must be a list of sizes, not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(checks.integer("shape", n, 0) for n in self.shape))
        object.__setattr__(self, "dtype", _dtype_name(self.dtype))
        if self.default is not None:
            self._default_values()

    def _default_values(self) -> Any:
        import numpy as np

        try:
            given = np.asarray(self.default, object if self.dtype == "bytes" else None)
            if given.size == math.prod(self.shape):
                given = given.reshape(self.shape)
            flat = np.broadcast_to(given, tuple(self.shape)).ravel()
            if self.dtype != "bytes":
                return flat.astype(self.dtype, casting="same_kind")
            return [v.encode() if isinstance(v, str) else bytes(memoryview(v)) for v in flat]
        except (TypeError, ValueError):
            wanted = f"{self.dtype} of shape {list(self.shape)}"
            raise ValueError(f"default must be {wanted}, not {self.default!r}") from None

    def _batch(self, key: str, column: Column) -> Any:
        import numpy as np

        _check_dtype(key, column, self.dtype)
        size, counts = math.prod(self.shape), column.counts
        values = column.values if column.dtype else no_values(self.dtype)
        if counts.count(size) != len(counts):
            for index, count in enumerate(counts):
                where = f" in record {index} of the batch" if len(counts) > 1 else ""
                if count == ABSENT and self.default is None:
                    raise ValueError(f"feature {key!r} is missing{where}, and has no default")
                if count not in (size, ABSENT):
                    raise ValueError(
                        f"feature {key!r} has {count} values{where}, "
                        f"but shape {list(self.shape)} needs {size}"
                    )
            default = self._default_values()
            rows = [
                default if n == ABSENT else row
                for n, row in zip(counts, column.rows(), strict=True)
            ]
            values = (
                [v for row in rows for v in row] if self.dtype == "bytes" else np.concatenate(rows)
            )
        return shaped(values, (len(counts), *self.shape))


@dataclass(frozen=True)
class VarLenFeature:
    """A feature with any number of values: an array, or a list of bytes; empty if it is missing.

    A batch has a list of those, one for each record.

    >>> ad.parse_example({"ids": ad.VarLenFeature("int64")})(ad.encode_example({"ids": [4, 5, 6]}))
    {'ids': array([4, 5, 6])}
    """

    dtype: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype))

    def _batch(self, key: str, column: Column) -> list[Any]:
        _check_dtype(key, column, self.dtype)
        return (column if column.dtype else column._replace(values=no_values(self.dtype))).rows()


def as_found(column: Column) -> Any:
    """A feature that nobody described: stacked if all records hold equally many values."""
    counts = column.counts
    if counts and counts[0] >= 0 and counts.count(counts[0]) == len(counts):
        return shaped(column.values, (len(counts), counts[0]))
    return column.rows()
