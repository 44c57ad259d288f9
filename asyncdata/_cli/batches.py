"""Telling whether a user's pipeline delivers batches, and how many examples each holds."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._elements import nest
from asyncdata._ops.batch import Batch

_BATCHING = ("batch", "padded_batch", "batch_by_size", "rebatch", "bucket_by_sequence_length")


async def delivers_batches(ds: Dataset[Any]) -> bool:
    names = [n.label if isinstance(n, Batch) else n.kind for n in ds._node.walk()]
    if _last(names, "interleave") == "interleave":  # Only a run shows its inner datasets.
        async with ds.take(1).open(epoch=0) as elements:
            await anext(elements, None)
        names = [stage.name for stage in elements.stats().stages]
    return _last(names) in _BATCHING


def _last(names: list[str], *also: str) -> str | None:
    return next((name for name in names[::-1] if name in (*_BATCHING, "unbatch", *also)), None)


def declared_sizes(ds: Dataset[Any]) -> set[int]:
    return {size for node in ds._node.walk() if isinstance(node, Batch) for size in node.sizes}


def rows_in(sizes: Collection[int], batch: Any) -> int:
    # torch collates a batch's fields into a list. One whose length is a batch size holds examples.
    fields = type(batch) is list and len(batch) not in sizes
    if fields and batch and all(hasattr(field, "ndim") for field in batch):
        with suppress(ValueError):
            return nest.common_length(tuple(batch), "")
    leaves = (leaf for _, leaf in nest.leaves(batch))
    return next(map(len, filter(_has_rows, leaves)), 1)


def _has_rows(leaf: Any) -> bool:
    return isinstance(leaf, list) or bool(getattr(leaf, "shape", ()))
