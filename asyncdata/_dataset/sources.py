"""The functions that start a dataset."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, overload

from asyncdata._base import checks
from asyncdata._calls.opener import is_sequence
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.rollouts import refuse_rollout
from asyncdata._elements import arrays, nest, tables
from asyncdata._elements.collate import is_numeric
from asyncdata._ops.indexed import Arrays, Indices, Items, Range
from asyncdata._ops.iterable import FromIterable, check_has_set_epoch, is_iterable
from asyncdata._ops.map import Map
from asyncdata._plan.call_spec import CallSpec, ExecutorName, Retry
from asyncdata._plan.random_arguments import Reseeding

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class RandomAccess(Protocol[T_co]):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> T_co: ...


def range(start: int | None = None, stop: int | None = None, step: int = 1) -> Dataset[int]:
    """The integers of Python's `range(stop)` or `range(start, stop, step)`, in order.

    It takes constant memory, has random access, and never fails.

    >>> list(ad.range(2, 10, 3))
    [2, 5, 8]
    """
    if stop is None:
        start, stop = 0, start
    if type(start) is type(stop) is type(step) is int and step:  # An interleave may make millions.
        return Dataset(Range(builtins.range(start, stop, step)))
    first = 0 if start is None else checks.integer("start", start)
    if checks.integer("step", step) == 0:
        raise ValueError("step must not be 0")
    return Dataset(Range(builtins.range(first, checks.integer("stop", stop), step)))


def from_items(sequence: Sequence[T]) -> Dataset[T]:
    """The items of a sequence, in order and with random access. It never fails.

    A list is copied, but not its items. The items of a DataFrame or an Arrow table are its rows,
    as dicts.

    >>> list(ad.from_items(["a", "b"]))
    ['a', 'b']
    """
    if isinstance(sequence, Mapping) or not _has_random_access(sequence):
        raise TypeError(
            f"sequence must be a list or another sequence, not {type(sequence).__name__}. "
            "Use from_arrays for a dict of arrays, and from_iterable for an iterable"
        )
    copy = isinstance(sequence, list) or not is_sequence(sequence)
    return Dataset(Items(tuple(tables.rows_of(sequence)) if copy else sequence))


def from_arrays(structure: Any) -> Dataset[Any]:
    """The rows of an array, or of dicts, tuples and dataclasses of arrays, in order.

    Rows are views, not copies. A list of numbers counts as an array. Arrays of unequal lengths are
    a `ValueError` at once. pandas and Arrow objects are read by position: a DataFrame's rows are
    arrays, and an Arrow table's are dicts.

    >>> [batch] = ad.from_arrays({"x": np.zeros((3, 8)), "y": np.arange(3)}).batch(3)
    >>> batch["x"].shape, batch["y"].tolist()
    ((3, 8), [0, 1, 2])
    """
    length = nest.common_length(structure, "structure")
    return Dataset(Arrays(nest.map_leaves(_as_array, structure), length))


def _as_array(path: str, leaf: Any) -> Any:
    if tables.is_arrow_table(leaf):
        return tables.TableRows(leaf)
    if isinstance(leaf, list) and not all(map(_is_array_row, leaf)):
        return leaf.copy()
    if hasattr(leaf, "ndim") and not hasattr(leaf, "iloc"):
        return leaf
    try:
        array = arrays.as_array(leaf)
        return array if array.ndim else arrays.as_array(list(leaf))  # A sequence of another type.
    except arrays.RaggedError:
        raise ValueError(f"structure{path} has rows of unequal lengths: use from_items") from None


def _is_array_row(value: Any) -> bool:
    """NumPy cannot hold a tensor that has a gradient, a device or a dtype of its own."""
    item = arrays.first_item(value)
    return not arrays.as_array(item).dtype.hasobject if arrays.is_tensor(item) else is_numeric(item)


@overload
def from_source(
    obj: RandomAccess[Awaitable[T]],
    *,
    concurrency: int | None = None,
    executor: ExecutorName = "auto",
    pure: bool = False,
    seed: int | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
) -> Dataset[T]: ...
@overload
def from_source(
    obj: RandomAccess[T],
    *,
    concurrency: int | None = None,
    executor: ExecutorName = "auto",
    pure: bool = False,
    seed: int | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
) -> Dataset[T]: ...
def from_source(
    obj: RandomAccess[Any],
    *,
    concurrency: int | None = None,
    executor: ExecutorName = "auto",
    pure: bool = False,
    seed: int | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
) -> Dataset[Any]:
    """`obj[i]` for each `i < len(obj)`, in order: a torch or Hugging Face dataset, say.

    `__getitem__` may be async. It is called, buffered and fails as the function of a `map`, but
    only for the indices that a `shard`, `skip`, `take`, `sample` or `split` right after it leaves.
    The length is taken now. A pandas or Arrow object is read by position, and a table's rows are
    dicts. `seed`, `retry` and `timeout` are as in `map`.

    >>> class Squares:
    ...     def __len__(self):
    ...         return 4
    ...     def __getitem__(self, index):
    ...         return index * index
    >>> list(ad.from_source(Squares(), concurrency=2))
    [0, 1, 4, 9]
    """
    if not _has_random_access(obj):
        raise TypeError(f"obj must have __len__ and __getitem__, which {type(obj).__name__} lacks")
    getter = tables.by_position(obj).__getitem__
    call = CallSpec(getter, executor, pure, None, timeout, retry, reseeds=seed is not None)
    concurrency = checks.concurrency(concurrency, call.executor)
    indices = Indices(builtins.range(len(obj)))
    random = Reseeding.of(seed)
    return Dataset(
        Map(indices, call, concurrency, name="from_source", random=random, on_request=True)
    )


def from_iterable(
    obj: Iterable[T] | AsyncIterable[T] | Callable[[], Iterable[T] | AsyncIterable[T]],
    *,
    set_epoch: bool = False,
) -> Dataset[T]:
    """The items of a sync or async iterable, or of the one that a function returns for each pass.

    One thread, or one task, starts, advances and closes it, and reads only on demand. An error
    ends the pass. A second pass over a one-shot iterator, such as a generator, is an error.

    With `set_epoch`, the object's `set_epoch(k)` is called before each pass. `k` is the epoch, and
    under a `repeat` a new number for each pass, the same on every rank and after a restore.

    >>> async def ticks():
    ...     yield "tick"
    ...     yield "tock"
    >>> list(ad.from_iterable(ticks))
    ['tick', 'tock']
    """
    checks.flag("set_epoch", set_epoch)
    if isinstance(obj, Dataset):
        refuse_rollout(obj._node, "from_iterable")
    if callable(obj) and (isinstance(obj, type) or not is_iterable(obj)):
        return Dataset(FromIterable(None, obj, set_epoch=set_epoch))
    if not is_iterable(obj):
        raise TypeError(f"obj must be an iterable or a function, not {type(obj).__name__}")
    if set_epoch:
        check_has_set_epoch(obj)
    return Dataset(FromIterable(obj, set_epoch=set_epoch))


def _has_random_access(value: object) -> bool:
    return hasattr(type(value), "__len__") and hasattr(type(value), "__getitem__")
