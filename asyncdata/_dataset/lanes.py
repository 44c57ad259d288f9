"""The function `lanes`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

from asyncdata._base import checks
from asyncdata._dataset.dataset import Dataset, checked_index
from asyncdata._ops.lanes.node import Lanes

T = TypeVar("T")


def lanes(
    make: Callable[[int, int], Dataset[T] | Awaitable[Dataset[T]]],
    count: int,
    *,
    global_batch_size: int,
    num_shards: int = 1,
    index: int = 0,
) -> Dataset[T]:
    """This rank's rows of a feed whose global batches are the same on any number of ranks.

    Lane `i` is the dataset `make(count, i)`. A global step is the next `global_batch_size // count`
    rows of each lane in turn, and rank `index` gets its one of `num_shards` equal slices of that.
    A spent lane leaves a gap. A list of all ranks' states, saved after the same step, restores on any
    `num_shards`. Each lane reads up to about 1 MB of rows ahead, and its random stages need seeds.

    >>> def lane(count, index):
    ...     return ad.range(8).partition(count, index)
    >>> list(ad.lanes(lane, 2, global_batch_size=4))
    [0, 1, 4, 5, 2, 3, 6, 7]
    >>> [list(ad.lanes(lane, 2, global_batch_size=4, num_shards=2, index=rank)) for rank in (0, 1)]
    [[0, 1, 2, 3], [4, 5, 6, 7]]
    """
    count = checks.integer("count", count, 1)
    size = checks.integer("global_batch_size", global_batch_size, 1)
    num_shards = checks.integer("num_shards", num_shards, 1)
    index = checked_index(index, "num_shards", num_shards)
    for name, divisor in (("count", count), ("num_shards", num_shards)):
        if size % divisor:
            raise ValueError(f"{name} ({divisor}) must divide global_batch_size ({size})")
    return Dataset(Lanes(checks.function("make", make), count, size, num_shards, index))
