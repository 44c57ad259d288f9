"""This process's place among the ranks, and agreeing with the others on an epoch's end."""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

_own_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Ranks(NamedTuple):
    world_size: int
    rank: int


def current_ranks() -> Ranks:
    if dist.is_available() and dist.is_initialized():
        return Ranks(dist.get_world_size(), dist.get_rank())
    return Ranks(1, 0)


def check_has_length(uneven: str | None) -> None:
    if uneven is not None and current_ranks().world_size > 1:
        raise TypeError("a loader with uneven has no length: the ranks find the end together")


def ranks_with_a_batch(has_batch: bool) -> int:
    """Every rank has to call it."""
    if current_ranks().world_size == 1:
        return int(has_batch)
    # A group of our own keeps out of the model's collectives, and needs no GPU.
    if (group := _own_groups.get(dist.group.WORLD)) is None:
        group = _own_groups[dist.group.WORLD] = dist.new_group(backend="gloo")
    count = torch.tensor([int(has_batch)], device="cpu")
    dist.all_reduce(count, group=group)
    return int(count)


def set_ranks_in_worker(ranks: Ranks) -> None:
    """Datasets ask torch for their rank, which a worker that was not forked would not know."""
    if ranks.world_size > 1:
        dist.group.WORLD = dist.ProcessGroup(dist.HashStore(), ranks.rank, ranks.world_size)
