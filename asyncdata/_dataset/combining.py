"""The functions that make one dataset of several."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, TypeAlias, TypeVar, overload

from asyncdata._base import checks
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.rollouts import refuse_rollout
from asyncdata._dataset.sources import from_items
from asyncdata._ops.choose import ChooseFrom, Mix
from asyncdata._ops.zip import Zip
from asyncdata._plan.bases import CallNode
from asyncdata._plan.call_spec import CallSpec
from asyncdata._plan.node import Node
from asyncdata._plan.options import merge
from asyncdata._plan.randomness import Seed

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

Stop: TypeAlias = Literal["all", "first"]
Schedule: TypeAlias = Callable[[Any], T | Awaitable[T]]  # From the amount given so far.


def _checked(datasets: Iterable[Dataset[Any]], function: str) -> list[Dataset[Any]]:
    if isinstance(datasets, Dataset) or not isinstance(datasets, Iterable):
        raise TypeError(f"datasets must be a list of datasets, not {type(datasets).__name__}")
    if not (found := [checks.instance("each of datasets", each, Dataset) for each in datasets]):
        raise ValueError("datasets must not be empty")
    for each in found:
        refuse_rollout(each._node, function)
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

    >>> list(ad.zip(ad.range(3), ad.from_items("ab")))
    [(0, 'a'), (1, 'b')]
    """
    return _joined(_checked(datasets, "zip"), Zip)


@overload
def mix(
    datasets: Mapping[str, Dataset[T]],
    weights: Mapping[str, float] | Schedule[Mapping[str, float]] | None = None,
    *,
    seed: int | None = None,
    stop: Stop = "all",
    by: Callable[[T], float | Awaitable[float]] | None = None,
) -> Dataset[T]: ...
@overload
def mix(
    datasets: Sequence[Dataset[T]],
    weights: Sequence[float] | Schedule[Sequence[float]] | None = None,
    *,
    seed: int | None = None,
    stop: Stop = "all",
    by: Callable[[T], float | Awaitable[float]] | None = None,
) -> Dataset[T]: ...
def mix(
    datasets: Any,
    weights: Any = None,
    *,
    seed: int | None = None,
    stop: Stop = "all",
    by: Callable[[Any], Any] | None = None,
) -> Dataset[Any]:
    """Takes each next element from a dataset drawn by `weights`, which are equal by default.

    `datasets` and `weights` are both lists, or both dicts by name. A state of a mix by name restores
    under other weights, and with datasets added or left out.

    With `by`, weights are shares of the sum of `by(element)`, such as tokens: the dataset furthest
    behind goes next, and nothing is drawn. `weights` may be a function of the amount given so far
    in this pass, by `by` or in elements. That is called on the event loop before each element, and
    its error ends the mix. Both functions may be async, and may be called again for the same input.

    Each dataset keeps its own order, and is read on demand. When one has ended the others go on, or
    with `stop="first"` the mix ends. One of weight 0 is never read. An error comes at its turn.
    It holds at most one read of each.

    >>> sources = {"a": ad.from_items("a").repeat(), "b": ad.from_items("b").repeat()}
    >>> "".join(ad.mix(sources, {"a": 0.75, "b": 0.25}, by=len).take(8))
    'abaaabaa'
    """
    from asyncdata._ops.mix import Sized, SourceMix
    from asyncdata._ops.mix.node import checked_weights

    keys: tuple[str, ...] = ()
    if isinstance(datasets, Mapping):
        keys = tuple(sorted(checks.instance("each name in datasets", k, str) for k in datasets))
        datasets, keys = [datasets[name] for name in keys], tuple(map(str.__str__, keys))
    parts = _checked(datasets, "mix")
    if weights is None:
        weights = (1.0,) * len(parts)
    elif not callable(weights):
        weights = checked_weights(weights, keys, len(parts))
    drawn, stop = Seed.of(seed), checks.one_of("stop", stop, ("all", "first"))
    if not keys and by is None and not callable(weights):
        return _joined(parts, Mix, weights, drawn, stop)
    if keys:
        parts = [each._then(_with_own_calls(each._node, {}), 0) for each in parts]
    if by is not None:
        call = CallSpec(by, "inline" if by is len else "auto", pure=True, argument="by")
        parts = [each._then(Sized(each._node, call, "mix")) for each in parts]
    return _joined(parts, SourceMix, keys, weights, by, drawn if by is None else None, stop)


def _with_own_calls(node: Node, copies: dict[CallSpec, CallSpec]) -> Node:
    """A state knows a rewrite by its call, so two named sources must not share one."""
    node = node.with_inputs(tuple(_with_own_calls(each, copies) for each in node.inputs))
    if isinstance(node, CallNode):
        return replace(node, call=copies.setdefault(node.call, copy(node.call)))
    return node


def choose_from(
    datasets: Sequence[Dataset[T]], choices: Dataset[int] | Sequence[int], *, stop: Stop = "first"
) -> Dataset[T]:
    """For each index in `choices`, the next element of that dataset, read on demand.

    Choosing one that has ended ends the stream, or with `stop="all"` is passed over. An index out
    of range is a `ValueError` in its place. It holds at most one read of each.

    >>> list(ad.choose_from([ad.from_items("ab"), ad.range(2)], ad.from_items([0, 1, 1, 0])))
    ['a', 0, 1, 'b']
    """
    if not isinstance(choices, Dataset):
        choices = from_items(checks.integers("choices", choices))
    stop = checks.one_of("stop", stop, ("all", "first"))
    refuse_rollout(choices._node, "choose_from")
    return _joined([*_checked(datasets, "choose_from"), choices], ChooseFrom, stop)
