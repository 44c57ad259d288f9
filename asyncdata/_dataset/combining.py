"""The functions that make one dataset of several."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Literal, TypeAlias, TypeVar, overload

from asyncdata._base import checks
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_items
from asyncdata._ops.choose import ChooseFrom, Mix
from asyncdata._ops.zip import Zip
from asyncdata._plan.node import Node
from asyncdata._plan.options import merge
from asyncdata._plan.randomness import Seed

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

Stop: TypeAlias = Literal["all", "first"]


def _checked(datasets: Iterable[Dataset[Any]]) -> list[Dataset[Any]]:
    if isinstance(datasets, Dataset) or not isinstance(datasets, Iterable):
        raise TypeError(f"datasets must be a list of datasets, not {type(datasets).__name__}")
    if not (found := [checks.instance("each of datasets", each, Dataset) for each in datasets]):
        raise ValueError("datasets must not be empty")
    return found


def _joined(
    datasets: list[Dataset[Any]], kind: Callable[..., Node], *arguments: Any
) -> Dataset[Any]:
    node = kind(tuple(each._node for each in datasets), *arguments)
    options = reduce(merge, (each._options for each in datasets))
    depth = max(each._depth for each in datasets) + 2  # With the stage that gathers its reads.
    return Dataset(node, options, depth, sum(each._stages for each in datasets) + 1)


@overload
def zip(first: Dataset[T], second: Dataset[U], /) -> Dataset[tuple[T, U]]: ...
@overload
def zip(first: Dataset[T], second: Dataset[U], third: Dataset[V], /) -> Dataset[tuple[T, U, V]]: ...
@overload
def zip(*datasets: Dataset[Any]) -> Dataset[tuple[Any, ...]]: ...
def zip(*datasets: Dataset[Any]) -> Dataset[Any]:
    """Tuples of one element from each, in order, until the shortest ends.

    It holds at most one read of each. An error takes the place of its whole tuple, so later
    elements stay paired.
    """
    return _joined(_checked(datasets), Zip)


def mix(
    datasets: Sequence[Dataset[T]],
    weights: Sequence[float] | None = None,
    *,
    seed: int | None = None,
    stop: Stop = "all",
) -> Dataset[T]:
    """Takes each next element from a dataset drawn by `weights`, which are equal by default.

    Each keeps its own order, and is read on demand. When one has ended the others go on, or with
    `stop="first"` the mix ends. One of weight 0 is never read. An error comes at its turn.
    It holds at most one read of each.
    """
    parts = _checked(datasets)
    shares = (1.0,) * len(parts) if weights is None else checks.weights("weights", weights)
    if len(shares) != len(parts):
        raise ValueError(f"weights must have {len(parts)} entries, not {len(shares)}")
    return _joined(parts, Mix, shares, Seed.of(seed), checks.one_of("stop", stop, ("all", "first")))


def choose_from(
    datasets: Sequence[Dataset[T]], choices: Dataset[int] | Sequence[int], *, stop: Stop = "first"
) -> Dataset[T]:
    """For each index in `choices`, the next element of that dataset, read on demand.

    Choosing one that has ended ends the stream, or with `stop="all"` is passed over. An index out
    of range is a `ValueError` in its place. It holds at most one read of each.
    """
    if not isinstance(choices, Dataset):
        choices = from_items(checks.integers("choices", choices))
    stop = checks.one_of("stop", stop, ("all", "first"))
    return _joined([*_checked(datasets), choices], ChooseFrom, stop)
