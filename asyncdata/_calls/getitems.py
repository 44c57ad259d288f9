"""Whether a source's `__getitems__` can stand in for several calls of its `__getitem__`."""

from __future__ import annotations

from typing import Any

from asyncdata._plan.functions import is_async


def has_getitems(source: Any) -> bool:
    """Not if a subclass has replaced `__getitem__` alone, since the inherited one may bypass that."""
    for base in type(source).__mro__:
        if (method := vars(base).get("__getitems__")) is not None:
            is_sync = not (is_async(method) or is_async(source.__getitem__))
            return is_sync and not _transforms_batches(source)
        if "__getitem__" in vars(base):
            break
    return False


def _transforms_batches(source: Any) -> bool:
    """A Hugging Face transform sees all rows at once, and may pad each to the longest of them."""
    fields = getattr(source, "__dict__", {})
    inner = fields.get("dataset")  # As in torch's `Subset`.
    return fields.get("_format_type") == "custom" or (
        inner is not None and inner is not source and _transforms_batches(inner)
    )
