"""`Dataset`: each method checks its arguments and adds a node to the plan. `_ops` has the logic.

A method imports an operator that few pipelines use, which keeps `import asyncdata` quick.
"""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from operator import gt
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from asyncdata._base import checks, limits
from asyncdata._base.checks import AUTOTUNE
from asyncdata._dataset.consuming import Consumable
from asyncdata._dataset.rollouts import check_next_stage, refuse_rollout
from asyncdata._elements.collate import collate as default_collate
from asyncdata._elements.padding import Padding, checked_shapes
from asyncdata._ops import concatenate
from asyncdata._ops.batch import Batch
from asyncdata._ops.filter import Filter, RandomFilter
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.indexed import Indices
from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.lookup import insert_before_lookups
from asyncdata._ops.map import Map
from asyncdata._ops.noop import or_noop
from asyncdata._ops.prefetch import Prefetch
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.sample import Sample
from asyncdata._ops.shard import Shard
from asyncdata._ops.shuffle import Shuffle
from asyncdata._ops.skip import Skip
from asyncdata._ops.take import Take
from asyncdata._ops.unbatch import Unbatch
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.call_spec import CallSpec, ExecutorName, Retry, exception_types
from asyncdata._plan.node import INFINITE, UNKNOWN, Node
from asyncdata._plan.options import DEFAULT_OPTIONS, Options, merge
from asyncdata._plan.random_arguments import (
    RandomGenerator,
    RandomPredicate,
    RandomUniform,
    Reseeding,
)
from asyncdata._plan.randomness import Seed
from asyncdata._plan.rate_limit import RateLimit

if TYPE_CHECKING:
    import numpy as np

T = TypeVar("T", covariant=True)
U = TypeVar("U")
S = TypeVar("S")


Inner: TypeAlias = Iterable[U] | AsyncIterable[U]


class MapArguments(TypedDict, total=False):
    concurrency: int | None
    deterministic: bool | None
    buffer_size: int | None
    executor: ExecutorName
    pure: bool
    vectorized: bool | Callable[..., Any]
    random: RandomUniform | None
    resource: Callable[[], Any] | None
    timeout: float | None
    retry: Retry | None
    limit: RateLimit | None
    journal: str | os.PathLike[str] | None
    name: str | None


class SeededMapArguments(MapArguments, total=False):
    seed: int | None


class RolloutArguments(TypedDict, total=False):
    concurrency: int
    late: Literal["wait", "retry", "drop"]
    resource: Callable[[], Any] | None
    retry: Retry | None
    timeout: float | None
    limit: RateLimit | None
    name: str | None


def checked_index(index: Any, name: str, count: int) -> int:
    """The `index` of one of `count` parts. `name` is the argument that gave the count."""
    if (number := checks.integer("index", index, 0)) >= count:
        raise ValueError(f"index must be below {name} ({count}), not {number}")
    return number


def _collated(lists: Node, collate: Callable[[list[Any]], Any]) -> Map:
    call = CallSpec(collate, argument="collate")
    return Map(lists, call, name=call.label("collate"))


class Dataset(Consumable[T]):
    """An immutable plan for a stream of elements. Make one with a source such as `from_items`.

    Nothing runs until it is iterated, with `async for`, `for` or `open`. Every function may be
    sync or async. An error reaches the consumer as itself, after the elements before it.

    >>> ds = ad.range(5).map(lambda x: x * 10).batch(2)
    >>> [batch.tolist() for batch in ds]
    [[0, 10], [20, 30], [40]]
    """

    __slots__ = ("_cuts", "_stages")

    def __init__(
        self, node: Node, options: Options = DEFAULT_OPTIONS, depth: int = 1, stages: int = 1
    ) -> None:
        if not isinstance(node, Node):
            raise TypeError("make a Dataset with a source function, such as asyncdata.from_items")
        if depth > limits.DEPTH:
            raise ValueError(f"a pipeline can be at most {limits.DEPTH} stages deep")
        if stages > limits.STAGES:
            raise ValueError(f"a pipeline can have at most {limits.STAGES:,} stages")
        self._node = node
        self._options = options
        self._depth = depth
        self._stages = stages
        self._next_epoch = 0
        self._cuts: frozenset[str] = frozenset()  # Which of take and skip were called on it.

    def _then(self, node: Node, stages: int = 1) -> Dataset[Any]:
        check_next_stage(self._node, node)
        return type(self)(node, self._options, self._depth + stages, self._stages + stages)

    def __repr__(self) -> str:
        return f"<Dataset {' -> '.join(node.label for node in self._node.walk() if node.label)}>"

    # Calling a function on each element.

    @overload
    def map(
        self, fn: Callable[[T], Awaitable[U]], **arguments: Unpack[SeededMapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(self, fn: Callable[[T], U], **arguments: Unpack[SeededMapArguments]) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[[T, Any], Awaitable[U]], **arguments: Unpack[SeededMapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[[T, Any], U], **arguments: Unpack[SeededMapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[[T, Any, Any], Awaitable[U]], **arguments: Unpack[SeededMapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[[T, Any, Any], U], **arguments: Unpack[SeededMapArguments]
    ) -> Dataset[U]: ...
    def map(
        self,
        fn: Callable[..., Any],
        *,
        concurrency: int | None = None,
        deterministic: bool | None = None,
        buffer_size: int | None = None,
        executor: ExecutorName = "auto",
        pure: bool = False,
        vectorized: bool | Callable[..., Any] = False,
        random: RandomUniform | None = None,
        seed: int | None = None,
        resource: Callable[[], Any] | None = None,
        timeout: float | None = None,
        retry: Retry | None = None,
        limit: RateLimit | None = None,
        journal: str | os.PathLike[str] | None = None,
        name: str | None = None,
    ) -> Dataset[Any]:
        """Calls `fn` on each element. An error takes its element's place, and the stage goes on.

        `concurrency` caps the calls in progress: None is one at a time, on demand. Results keep
        their order unless `deterministic=False`. `buffer_size` caps the calls started and not
        yet passed on, and so the memory held: by default at least four times the concurrency.

        An async function runs on the loop, a sync one on threads or, with `executor="inline"`,
        on the loop, or with `"process"` or a `ProcessPool` in workers.
        `pure=True` says that it has no side effects, so it may be moved. `resource`
        returns a context manager, entered once, whose value is `fn`'s last argument. `timeout` is
        seconds for each attempt, not counting time that the loop was blocked. `random` passes a
        fresh draw as the second argument. `vectorized` is True if `fn` also works on a whole
        batch, or else the function that does. `journal` is a local folder that keeps each result
        until a writer has committed it, so that a later run need not pay for it again.
        Every attempt first waits for `limit`, a `RateLimit`.

        With `seed`, calls run in workers. Before each, the global generators of `random`, NumPy and
        torch, and those that `fn` holds, are seeded from the seed, epoch, rank and position.

        >>> async def fetch(key):
        ...     return key.upper()
        >>> list(ad.from_items(["a", "b"]).map(fetch, concurrency=8))
        ['A', 'B']
        """
        if not isinstance(vectorized, bool):
            checks.function("vectorized", vectorized)
        folder = None if journal is None else checks.local_folder("journal", journal)
        call = CallSpec(
            fn,
            executor,
            pure,
            resource,
            timeout,
            retry,
            limit=limit,
            journal=folder,
            reseeds=seed is not None,
        )
        return self._then(
            Map(
                self._node,
                call,
                checks.concurrency(concurrency, call.executor),
                checks.optional_tunable("buffer_size", buffer_size),
                checks.optional_instance("deterministic", deterministic, bool),
                checks.optional_instance("name", name, str),
                Reseeding.of(seed, checks.optional_instance("random", random, RandomUniform)),
                fn if vectorized is True else vectorized or None,
            )
        )

    @overload
    def random_map(
        self,
        fn: Callable[[T, np.random.Generator], Awaitable[U]],
        *,
        seed: int | None = None,
        **map_arguments: Unpack[MapArguments],
    ) -> Dataset[U]: ...
    @overload
    def random_map(
        self,
        fn: Callable[[T, np.random.Generator], U],
        *,
        seed: int | None = None,
        **map_arguments: Unpack[MapArguments],
    ) -> Dataset[U]: ...
    @overload
    def random_map(
        self,
        fn: Callable[[T, np.random.Generator, Any], Awaitable[U]],
        *,
        seed: int | None = None,
        **map_arguments: Unpack[MapArguments],
    ) -> Dataset[U]: ...
    @overload
    def random_map(
        self,
        fn: Callable[[T, np.random.Generator, Any], U],
        *,
        seed: int | None = None,
        **map_arguments: Unpack[MapArguments],
    ) -> Dataset[U]: ...
    def random_map(
        self,
        fn: Callable[..., Any],
        *,
        seed: int | None = None,
        **map_arguments: Unpack[MapArguments],
    ) -> Dataset[Any]:
        """A `map` that calls `fn(element, generator)`, with a NumPy generator for that element.

        The draws depend on the seed, the epoch, the position and the `shard` before it, if any, but
        never on the concurrency. Order, memory and errors are as in `map`.

        >>> rolls = ad.range(3).random_map(lambda x, rng: rng.random(), seed=0)
        >>> list(rolls.open_sync(epoch=0)) == list(rolls.open_sync(epoch=0))
        True
        """
        if map_arguments.get("random") is not None:
            raise TypeError("random cannot be used with random_map, which passes a generator")
        node = cast(Map, self.map(fn, **map_arguments)._node)
        name = node.name or node.call.label("random_map")
        return self._then(replace(node, random=RandomGenerator(Seed.of(seed)), name=name))

    @overload
    def rollout(
        self,
        fn: Callable[[T], Awaitable[U]],
        batch_size: int,
        *,
        max_lag: int,
        keep: Callable[[U], object] | None = None,
        **arguments: Unpack[RolloutArguments],
    ) -> Dataset[list[U]]: ...
    @overload
    def rollout(
        self,
        fn: Callable[[T], U],
        batch_size: int,
        *,
        max_lag: int,
        keep: Callable[[U], object] | None = None,
        **arguments: Unpack[RolloutArguments],
    ) -> Dataset[list[U]]: ...
    @overload
    def rollout(
        self,
        fn: Callable[[T, Any], Awaitable[U]],
        batch_size: int,
        *,
        max_lag: int,
        keep: Callable[[U], object] | None = None,
        **arguments: Unpack[RolloutArguments],
    ) -> Dataset[list[U]]: ...
    @overload
    def rollout(
        self,
        fn: Callable[[T, Any], U],
        batch_size: int,
        *,
        max_lag: int,
        keep: Callable[[U], object] | None = None,
        **arguments: Unpack[RolloutArguments],
    ) -> Dataset[list[U]]: ...
    def rollout(
        self,
        fn: Callable[..., Any],
        batch_size: int,
        *,
        max_lag: int,
        concurrency: int = AUTOTUNE,
        keep: Callable[[Any], object] | None = None,
        late: Literal["wait", "retry", "drop"] = "wait",
        resource: Callable[[], Any] | None = None,
        retry: Retry | None = None,
        timeout: float | None = None,
        limit: RateLimit | None = None,
        name: str | None = None,
    ) -> Dataset[list[Any]]:
        """Lists of `batch_size` results of `fn`, oldest call first, at most `max_lag` updates old.

        Asking for batch `k` says that `k` updates are done. No result in it comes from a call that
        began before batch `k - max_lag` was asked for, so it holds `max_lag + 1` batches at most.
        With `late="wait"`, a batch waits for the slow calls that this needs. Otherwise it goes once
        it is asked for and can be filled, and calls that are then too old are cancelled: `"drop"`
        drops their inputs, and `"retry"` issues them again, and waits for an input's third call.

        Results for which `keep` is false are left out; it runs on the event loop. An error comes
        between two batches, and another call takes its place. The other arguments are as in `map`.
        Only an ordered `map`, `enumerate`, `take`, `ignore_errors`, `prefetch`, `background`,
        `to_torch` and `to_jax` may follow.

        >>> list(ad.range(4).rollout(lambda prompt: -prompt, 2, max_lag=0, concurrency=1))
        [[0, -1], [-2, -3]]
        """
        from asyncdata._ops.rollout import Rollout

        return self._then(
            Rollout(
                self._node,
                CallSpec(fn, resource=resource, timeout=timeout, retry=retry, limit=limit),
                checks.integer("batch_size", batch_size, 1, limits.COUNT),
                checks.integer("max_lag", max_lag, 0, limits.COUNT),
                None if keep is None else checks.function("keep", keep),
                checks.one_of("late", late, ("wait", "retry", "drop")),
                checks.concurrency(concurrency) or 1,
                checks.optional_instance("name", name, str),
            )
        )

    def filter(
        self,
        fn: Callable[[T], object] | RandomPredicate,
        *,
        pure: bool = False,
        executor: ExecutorName = "auto",
    ) -> Dataset[T]:
        """Keeps the elements for which `fn` is true, in order, holding one read of them.

        Calls and errors are as in a `map` with no concurrency.

        >>> list(ad.range(6).filter(lambda x: x % 2))
        [1, 3, 5]
        """
        if isinstance(fn, RandomPredicate):
            return self._then(
                RandomFilter(self._node, CallSpec(partial(gt, fn.limit), "inline", True), fn)
            )
        return self._then(Filter(self._node, CallSpec(fn, executor, pure)))

    def take_while(self, fn: Callable[[T], object]) -> Dataset[T]:
        """The elements before the first for which `fn` is false, in order. It then closes its input.

        It holds one read. An error takes its element's place, and the stage goes on.

        >>> list(ad.from_items([1, 2, 9, 3]).take_while(lambda x: x < 5))
        [1, 2]
        """
        from asyncdata._ops.take_while import Conditions, TakeWhile

        return self._then(TakeWhile(Conditions(self._node, CallSpec(fn), "take_while")), 2)

    def unique(self, key: Callable[[T], object] | None = None) -> Dataset[T]:
        """The first of each set of equal elements, or of equal keys, in order.

        It holds every key of the pass. Arrays, lists and dicts compare by their contents; a key
        that cannot be compared is a `TypeError` in its place.

        >>> list(ad.from_items(["a", "B", "A", "b"]).unique(str.lower))
        ['a', 'B']
        """
        from asyncdata._ops.keyed import Keyed
        from asyncdata._ops.unique import Unique

        if key is None:
            return self._then(Unique(self._node, keyed=False))
        keyed = Keyed(self._node, CallSpec(key, argument="key"), "unique")
        return self._then(Unique(keyed, keyed=True), 2)

    def scan(
        self, initial: S, fn: Callable[[S, T], tuple[S, U] | Awaitable[tuple[S, U]]]
    ) -> Dataset[U]:
        """Calls `state, output = fn(state, element)` in order, and gives the outputs.

        Each pass starts from a copy of `initial`. It holds one read's states and outputs. A call
        that fails is an error in its place, and leaves the state as it was.

        >>> list(ad.range(1, 5).scan(0, lambda total, x: (total + x, total + x)))
        [1, 3, 6, 10]
        """
        from asyncdata._ops.scan import Scan

        return self._then(Scan(self._node, CallSpec(fn), initial))

    def interleave(
        self,
        fn: Callable[Concatenate[T, ...], Inner[U] | Awaitable[Inner[U]]],
        cycle_length: int = 16,
        block_length: int = 1,
        *,
        concurrency: int | None = None,
        deterministic: bool | None = None,
        buffer_output_elements: int = AUTOTUNE,
        prefetch_input_elements: int = AUTOTUNE,
        resource: Callable[[], Any] | None = None,
        name: str | None = None,
    ) -> Dataset[U]:
        """Turns each element into an input, a dataset or an iterable, and mixes their elements.

        `cycle_length` inputs are open at a time and take turns of `block_length` elements, in
        tf.data's order. With `concurrency`, that many are read at once (and the one that the
        consumer waits for), each into a queue of `buffer_output_elements`, while
        `prefetch_input_elements` more are opened ahead of their turn. `deterministic=False` passes
        over inputs that have nothing ready. An input's error comes at its turn; the rest go on.

        >>> "".join(ad.from_items(["abc", "de", "f"]).interleave(list, cycle_length=2))
        'adbecf'
        """
        return self._then(
            Interleave(
                self._node,
                CallSpec(fn, resource=resource),
                checks.integer("cycle_length", cycle_length, 1, limits.CYCLE_LENGTH),
                checks.integer("block_length", block_length, 1, limits.COUNT),
                Seed.of(None),
                checks.concurrency(concurrency),
                checks.optional_instance("deterministic", deterministic, bool),
                checks.tunable("buffer_output_elements", buffer_output_elements),
                checks.tunable("prefetch_input_elements", prefetch_input_elements, 0),
                checks.optional_instance("name", name, str),
            )
        )

    def parallel_interleave(
        self,
        fn: Callable[[T], Inner[U] | Awaitable[Inner[U]]],
        cycle_length: int,
        block_length: int = 1,
        *,
        sloppy: bool = False,
        buffer_output_elements: int = AUTOTUNE,
        prefetch_input_elements: int = AUTOTUNE,
    ) -> Dataset[U]:
        """`interleave` with `concurrency=cycle_length`, and its order, memory and errors.

        `sloppy` is `deterministic=False`.

        >>> "".join(ad.from_items(["abc", "de", "f"]).parallel_interleave(list, 2))
        'adbecf'
        """
        return self.interleave(
            fn,
            cycle_length,
            block_length,
            concurrency=cycle_length,
            deterministic=False if checks.flag("sloppy", sloppy) else None,
            buffer_output_elements=buffer_output_elements,
            prefetch_input_elements=prefetch_input_elements,
        )

    def flat_map(self, fn: Callable[[T], Inner[U] | Awaitable[Inner[U]]]) -> Dataset[U]:
        """The datasets or iterables that `fn` returns, end to end, with one open at a time.

        An input's error comes in its place, and the rest go on.

        >>> list(ad.from_items(["a b", "c"]).flat_map(str.split))
        ['a', 'b', 'c']
        """
        name = CallSpec(fn).label("flat_map")
        return self.interleave(fn, 1, name=name)

    def transform(self, make: Callable[[], Any], *, name: str | None = None) -> Dataset[Any]:
        """Runs a stateful operator of your own. `make()` gives a fresh object for each pass.

        The object's `feed(element)` is called in order, and its `flush()`, if it has one, at the end.
        Each returns or yields any number of outputs, and may be async. It holds one read's outputs.
        An error comes after the outputs that were yielded before it, and the stage goes on. A saved
        state has the object's `state_dict()`, for its `load_state_dict`, or else the pickled object.

        >>> class Differences:
        ...     last = 0
        ...     def feed(self, x):
        ...         yield x - self.last
        ...         self.last = x
        >>> list(ad.from_items([1, 4, 9]).transform(Differences))
        [1, 3, 5]
        """
        from asyncdata._ops.transform import Transform

        name = checks.optional_instance("name", name, str)
        return self._then(Transform(self._node, CallSpec(make, argument="make"), name))

    # Joining elements, and taking them apart.

    @overload
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: None = None,
        max_wait: float | None = None,
    ) -> Dataset[Any]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: Callable[[list[T]], Awaitable[U]],
        max_wait: float | None = None,
    ) -> Dataset[U]: ...
    @overload
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: Callable[[list[T]], U],
        max_wait: float | None = None,
    ) -> Dataset[U]: ...
    def batch(
        self,
        batch_size: int,
        *,
        drop_remainder: bool = False,
        collate: Callable[[list[T]], Any] | None = None,
        max_wait: float | None = None,
    ) -> Dataset[Any]:
        """Stacks runs of `batch_size` elements, holding one partial batch.

        Numbers, lists of numbers and arrays become NumPy arrays, and torch tensors tensors, through
        mappings, tuples and dataclasses. Anything else becomes a list, as do numbers that no dtype
        holds exactly. Masks and mapping types are kept. Unequal shapes are an error that names the
        field. `collate` replaces all that, and `collate=list` keeps the elements as they are. With
        `max_wait`, a partial batch leaves that many seconds after its first element came. An error
        before this stage passes at once, and the partial batch stays.

        >>> rows = ad.from_items([{"x": 0.5, "name": "a"}, {"x": 1.5, "name": "b"}])
        >>> list(rows.batch(2))
        [{'x': array([0.5, 1.5]), 'name': ['a', 'b']}]
        """
        batch = Batch(
            self._node,
            (checks.integer("batch_size", batch_size, 1),),
            checks.flag("drop_remainder", drop_remainder),
            default_collate if collate is None else list,
            None if max_wait is None else checks.non_negative("max_wait", max_wait),
        )
        if collate is None or collate is list:
            return self._then(batch)
        return self._then(batch)._then(_collated(batch, collate))

    def padded_batch(
        self,
        batch_size: int,
        *,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
    ) -> Dataset[Any]:
        """As `batch`, but it first pads each field at its end, by default with zeros to the longest.

        `padded_shapes` and `padding_values` are one value for every field, or a nest like the
        element. A shape is a list: `[128]`, `[None]` for the batch's longest, `[]` for a scalar.
        An element larger than its shape is an error, never cut. So is a padding value that the
        field's dtype would change, though a float may become the nearest float.

        >>> [batch] = ad.from_items([[1], [2, 3]]).padded_batch(2, padding_values=-1)
        >>> batch.tolist()
        [[1, -1], [2, 3]]
        """
        sizes = (checks.integer("batch_size", batch_size, 1),)
        drop_remainder = checks.flag("drop_remainder", drop_remainder)
        padding = Padding(checked_shapes(padded_shapes), padding_values)
        return self._then(Batch(self._node, sizes, drop_remainder, padding, name="padded_batch"))

    def unbatch(self) -> Dataset[Any]:
        """The rows of each element, in order, holding one batch.

        The rows of a DataFrame or an Arrow table are dicts. An element whose first axes differ in
        length is a `ValueError` in its place.

        >>> list(ad.from_items([{"name": ["a", "b"]}]).unbatch())
        [{'name': 'a'}, {'name': 'b'}]
        """
        return self._then(Unbatch(self._node))

    def rebatch(
        self, batch_size: int | Sequence[int], *, drop_remainder: bool = False
    ) -> Dataset[Any]:
        """`unbatch`, then `batch`, with their order, memory and errors.

        A list of sizes is used in rotation.

        >>> [batch.tolist() for batch in ad.range(6).batch(2).rebatch(3)]
        [[0, 1, 2], [3, 4, 5]]
        """
        given = batch_size if isinstance(batch_size, Iterable) else [batch_size]
        if not (sizes := checks.integers("batch_size", given, 1, limits.COUNT)):
            raise ValueError("batch_size must not be empty")
        drop_remainder = checks.flag("drop_remainder", drop_remainder)
        rows = Unbatch(self._node)
        return self._then(Batch(rows, sizes, drop_remainder, default_collate, name="rebatch"), 2)

    def bucket_by_sequence_length(
        self,
        length_fn: Callable[[T], int | Awaitable[int]],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        *,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset[Any]:
        """Padded batches of elements of like length, holding a partial batch for each bucket.

        A length belongs to the bucket numbered by how many boundaries are at or below it. A batch
        leaves when it is full, and the partial ones at the end, shortest first. With
        `pad_to_bucket_boundary` it is padded to its boundary minus 1, and a length at or past the
        last boundary is an error.

        >>> sequences = ad.from_items([[1], [2, 2, 2], [3, 3], [4, 4, 4, 4]])
        >>> [batch.shape for batch in sequences.bucket_by_sequence_length(len, [3], [2, 2])]
        [(2, 2), (2, 4)]
        """
        from asyncdata._ops.group import Buckets, PadBucket
        from asyncdata._ops.keyed import Keyed

        boundaries = checks.integers("bucket_boundaries", bucket_boundaries, 0)
        sizes = checks.integers("bucket_batch_sizes", bucket_batch_sizes, 1)
        if any(earlier > later for earlier, later in pairwise(boundaries)):
            raise ValueError("bucket_boundaries must be in rising order")
        if len(sizes) != len(boundaries) + 1:
            raise ValueError(
                f"bucket_batch_sizes must have {len(boundaries) + 1} entries, one more than the "
                f"boundaries, not {len(sizes)}"
            )
        lengths = Keyed(self._node, CallSpec(length_fn, argument="length_fn"), "length_fn")
        buckets = Buckets(lengths, boundaries, sizes, checks.flag("drop_remainder", drop_remainder))
        fixed = checks.flag("pad_to_bucket_boundary", pad_to_bucket_boundary)
        if fixed:
            if not boundaries:
                raise ValueError("pad_to_bucket_boundary needs at least one of bucket_boundaries")
            checks.integers("bucket_boundaries", boundaries, 0, limits.AXIS)
        pad = CallSpec(PadBucket(padding_values, boundaries if fixed else None))
        return self._then(Map(buckets, pad, name="pad"), 3)

    @overload
    def batch_by_size(
        self,
        max_size: int,
        *,
        size: Callable[[T], int | Awaitable[int]] = ...,
        buffer_size: int = 1,
        collate: None = None,
    ) -> Dataset[Any]: ...
    @overload
    def batch_by_size(
        self,
        max_size: int,
        *,
        size: Callable[[T], int | Awaitable[int]] = ...,
        buffer_size: int = 1,
        collate: Callable[[list[T]], Awaitable[U]],
    ) -> Dataset[U]: ...
    @overload
    def batch_by_size(
        self,
        max_size: int,
        *,
        size: Callable[[T], int | Awaitable[int]] = ...,
        buffer_size: int = 1,
        collate: Callable[[list[T]], U],
    ) -> Dataset[U]: ...
    def batch_by_size(
        self,
        max_size: int,
        *,
        size: Callable[[Any], int | Awaitable[int]] = len,
        buffer_size: int = 1,
        collate: Callable[[list[T]], Any] | None = None,
    ) -> Dataset[Any]:
        """Batches whose count times their largest `size(element)` is at most `max_size`.

        It sorts `buffer_size` elements at a time by size, smallest first, and holds those and one
        partial batch, which the next ones go on to fill. Batches are padded as by `padded_batch`,
        unless `collate` is given. An element over the limit is an error in its place, and the
        others stay. For dicts, give `size`: `len` would count their fields, and is refused.

        >>> documents = ad.from_items([[1, 1, 1], [2], [3, 3, 3], [4]])
        >>> [batch.shape for batch in documents.batch_by_size(6, buffer_size=4)]
        [(2, 1), (2, 3)]
        """
        from asyncdata._ops.batch_by_size import BatchBySize, Sizes

        is_len = size is len  # That is too quick to be worth a thread, and safe to call again.
        measure = CallSpec(size, "inline" if is_len else "auto", is_len, argument="size")
        lists = BatchBySize(
            Sizes(self._node, measure, "size"),
            checks.integer("max_size", max_size, 1),
            checks.integer("buffer_size", buffer_size, 1),
        )
        if collate is list:
            return self._then(lists, 2)
        if collate is None:
            return self._then(Map(lists, CallSpec(Padding(None, None), pure=True), name="pad"), 3)
        return self._then(_collated(lists, collate), 3)

    def group_by_window(self, key_fn: Callable[[T], object], window_size: int) -> Dataset[list[T]]:
        """Lists of `window_size` elements with one key, holding a partial list for each key.

        A list leaves when it is full, and the partial ones at the end, in the order of their keys.
        An error passes at once, and the partial lists stay.

        >>> list(ad.range(6).group_by_window(lambda x: x % 2, 2))
        [[0, 2], [1, 3], [4], [5]]
        """
        from asyncdata._ops.group import Group
        from asyncdata._ops.keyed import Keyed

        keyed = Keyed(self._node, CallSpec(key_fn, argument="key_fn"), "key_fn")
        return self._then(Group(keyed, checks.integer("window_size", window_size, 1)), 2)

    def window(
        self, size: int, shift: int | None = None, stride: int = 1, *, drop_remainder: bool = False
    ) -> Dataset[list[T]]:
        """Lists of `size` elements, `stride` apart, one starting every `shift` (by default `size`).

        It holds one window's span. `drop_remainder` drops the short ones at the end. An earlier
        stage's error passes at once, and takes no place in a window.

        >>> list(ad.range(4).window(2, shift=1, drop_remainder=True))
        [[0, 1], [1, 2], [2, 3]]
        """
        from asyncdata._ops.window import Window

        size = checks.integer("size", size, 1)
        return self._then(
            Window(
                self._node,
                size,
                size if shift is None else checks.integer("shift", shift, 1),
                checks.integer("stride", stride, 1),
                checks.flag("drop_remainder", drop_remainder),
            )
        )

    def pack(
        self,
        length: int,
        *,
        padding_value: float | Mapping[str, float] = 0,
        split: bool = True,
        bins: int = 1,
        truncate: bool = False,
    ) -> Dataset[dict[str, Any]]:
        """Lays documents end to end in rows of `length`, holding up to `bins` partial rows.

        A document is a sequence of numbers, which a row has as `"tokens"`, or a mapping of equally
        long ones. A row also has `"segment_ids"`, from 1 and with 0 for padding, and `"positions"`,
        from 0 in each segment. A dict for `padding_value` goes by field, with 0 for the others.

        A document that does not fit goes on in the next row. With `split=False` it stays whole, and
        one longer than a row is an error, unless `truncate` cuts its end off. Then `bins` may be
        above 1, which changes the order: each document goes to the fullest open row that holds it,
        and when too many are open the fullest leaves, after trading a document for a longer one if
        it can. A bad document is an error in its place, and the partial rows stay.

        >>> [row] = ad.from_items([[7, 8], [9]]).pack(4)
        >>> row["tokens"].tolist(), row["segment_ids"].tolist(), row["positions"].tolist()
        ([7, 8, 9, 0], [1, 1, 2, 0], [0, 1, 0, 0])
        """
        from asyncdata._ops.pack.node import Pack, checked_padding

        padding = checked_padding(padding_value)
        length = checks.integer("length", length, 1, limits.AXIS)
        bins = checks.integer("bins", bins, 1)
        split, truncate = checks.flag("split", split), checks.flag("truncate", truncate)
        if split and bins > 1:
            raise ValueError("bins needs split=False: splitting documents already fills every row")
        if split and truncate:
            raise ValueError("truncate needs split=False: no document is too long to be split")
        return self._then(Pack(self._node, length, padding, split, bins, truncate))

    # Picking and ordering elements by position.

    def _by_position(self, kind: Callable[..., UnaryNode], *arguments: Any) -> Dataset[T]:
        return self._then(
            insert_before_lookups(self._node, lambda node: or_noop(kind(node, *arguments)))
        )

    def shuffle(
        self, buffer_size: int, *, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset[T]:
        """Draws each element at random from a buffer of the next `buffer_size`, which it holds.

        The order depends on the seed and, unless `reshuffle_each_iteration=False`, on the epoch and
        the pass of a later `repeat`. An earlier stage's error passes as soon as it is read.

        >>> list(ad.range(6).shuffle(3, seed=0))
        [1, 3, 0, 4, 2, 5]
        """
        size = checks.integer("buffer_size", buffer_size, 1)
        reshuffle = checks.flag("reshuffle_each_iteration", reshuffle_each_iteration)
        return self._by_position(Shuffle, size, Seed.of(seed), reshuffle)

    def global_shuffle(
        self, *, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset[T]:
        """Every element once, in a random order, in constant memory.

        It permutes indices, so it needs a source with random access and no stage such as `filter`
        before it. Earlier maps then see the elements in the new order, and only those that a
        `shard`, `skip` or `take` right after it leaves. A look-up that fails is an error in its place.

        >>> list(ad.range(10**12).global_shuffle(seed=0).take(2))
        [265872201637, 144364468988]
        """
        reshuffle = checks.flag("reshuffle_each_iteration", reshuffle_each_iteration)
        length = self._node.cardinality()
        count = length if isinstance(length, int) else 0
        order = Permute(Indices(range(count)), count, Seed.of(seed), reshuffle)
        node = self._node.at_indices(order)
        if not isinstance(length, int) or length > limits.PERMUTED:
            raise ValueError(f"global_shuffle needs at most 2**62 elements, not {length!r}")
        return self._then(node, 2)

    def shuffle_blocks(
        self, *, seed: int | None = None, window: int = 4, block_bytes: int = 4 * 2**20
    ) -> Dataset[T]:
        r"""Shuffles a file reader's records with no index or conversion, anew in each epoch and pass.

        It cuts the files into blocks of about `block_bytes`, permutes those, and permutes the records
        of each `window` blocks. It holds one window, and the next if the RAM budget allows. Its state
        is a position. A bad record is an error in its place; a failure of storage ends the iterator.

        >>> _ = Path("a.txt").write_text("a\nb\nc\nd\ne\n")
        >>> list(ad.read_text("a.txt").shuffle_blocks(seed=0))
        ['d', 'a', 'b', 'c', 'e']
        """
        window = checks.integer("window", window, 1)
        block_bytes = checks.integer("block_bytes", block_bytes, 1)
        return self._then(self._node.with_shuffled_blocks(Seed.of(seed), window, block_bytes))

    def take(self, count: int) -> Dataset[T]:
        """The first `count` elements, or all for -1. It asks for no more, and then closes its input.

        It holds nothing. Earlier stages' errors are raised again. Only those of a pure `map` directly
        before this count toward `count`.

        >>> list(ad.range(10).take(3))
        [0, 1, 2]
        """
        self._warn_if_parts_overlap("take", checks.integer("count", count, -1))
        return self._by_position(Take, int(count))

    def skip(self, count: int) -> Dataset[T]:
        """All but the first `count` elements, or none for -1, in order. It holds nothing.

        Errors among the skipped elements are raised, except those of a pure `map` directly before
        this. Where the plan is addressed by index and its functions are pure, it jumps at once.

        >>> list(ad.range(5).skip(3))
        [3, 4]
        """
        self._warn_if_parts_overlap("skip", checks.integer("count", count, -1))
        return self._by_position(Skip, int(count))

    def _warn_if_parts_overlap(self, cut: str, count: int) -> None:
        if count <= 0 or cut in self._cuts:
            return
        self._cuts |= {cut}
        if len(self._cuts) == 2 and self._node.cardinality() is not INFINITE:
            for node in self._node.walk():
                if node.redraws:
                    warnings.warn(
                        f"take and skip cut this dataset after {node.label}, which draws anew in "
                        "each epoch, so the two parts will overlap. Use split",
                        stacklevel=3,
                    )
                    return

    def split(self, fractions: Sequence[float], *, seed: int = 0) -> tuple[Dataset[T], ...]:
        """Disjoint datasets that hold every element between them, and the same ones in each epoch.

        `fractions` add up to 1. Membership depends on the seed and on an element's position before
        any shuffle, and the order is kept. Sizes are exact where the cardinality is known. Each
        part reads the whole input, with all its errors, unless that has random access. It holds nothing.

        >>> train, held_out = ad.range(100).split([0.8, 0.2])
        >>> len(train), len(held_out)
        (80, 20)
        """
        from asyncdata._ops.stable_split import insert_split

        shares = checks.weights("fractions", fractions)
        if not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(f"fractions must add up to 1, not {sum(shares):g}")
        seed = checks.integer("seed", seed)
        if isinstance(length := self._node.cardinality(), int) and length > limits.PERMUTED:
            raise ValueError(f"split needs at most 2**62 elements, not {length}")
        ends = list(accumulate(shares, initial=0.0))
        return tuple(
            self._then(insert_split(self._node, low / ends[-1], high / ends[-1], seed))
            for low, high in pairwise(ends)
        )

    def sample(self, rate: float, *, seed: int | None = None) -> Dataset[T]:
        """Keeps each element with the probability `rate`, in order, drawing anew in each epoch.

        It holds nothing, and errors pass.

        >>> list(ad.range(20).sample(0.25, seed=0))
        [2, 3, 5, 6, 13, 14]
        """
        if checks.non_negative("rate", rate) > 1:
            raise ValueError(f"rate must be from 0 to 1, not {rate}")
        return self._by_position(Sample, float(rate), Seed.of(seed))

    def repeat(self, count: int | None = None) -> Dataset[T]:
        """`count` passes, each from a fresh start. None or -1 repeats until a pass is empty.

        It holds nothing, and passes never mix. An error passes, and its pass goes on.

        >>> list(ad.range(2).repeat(3))
        [0, 1, 0, 1, 0, 1]
        """
        count = checks.optional_integer("count", count, -1)
        return self._by_position(Repeat, None if count == -1 else count)

    def shard(self, num_shards: int, index: int, *, drop_remainder: bool = False) -> Dataset[T]:
        """The elements at positions `index`, `index + num_shards`, and so on, holding one at most.

        `drop_remainder` drops a last round that does not reach every shard, so that all are equally
        long. Every rank has to see one order: the stages before this stay deterministic, and a
        random one with no seed is refused. A call that failed in a `map` just before keeps its
        position.

        >>> list(ad.range(10).shard(4, 1))
        [1, 5, 9]
        """
        from asyncdata._ops.stable_split import refuse_unseeded

        num_shards = checks.integer("num_shards", num_shards, 1)
        index = checked_index(index, "num_shards", num_shards)
        if num_shards > 1:
            refuse_unseeded(self._node)
        drop_remainder = checks.flag("drop_remainder", drop_remainder)
        return self._by_position(Shard, num_shards, index, drop_remainder)

    def partition(self, count: int, index: int) -> Dataset[T]:
        """One of `count` parts of about equal bytes. Only that is fetched; together they hold it all.

        It follows a file reader, `shuffle_blocks` or a source with random access, whose parts are
        equally long runs. After `shuffle_blocks`, which then needs a seed, each pass deals the parts
        anew. Before it, the part stays the same, which suits a `FileCache`.

        >>> list(ad.range(9).partition(3, 1))
        [3, 4, 5]
        """
        from asyncdata._ops.partition import partitioned

        count = checks.integer("count", count, 1)
        index = checked_index(index, "count", count)
        return self._then(partitioned(self._node, count, index))

    @overload
    def pad_to(self, count: int) -> Dataset[T | None]: ...
    @overload
    def pad_to(self, count: int, value: U) -> Dataset[T | U]: ...
    def pad_to(self, count: int, value: Any = None) -> Dataset[Any]:
        """Appends `value` until there are `count` elements, as ranks need for equal step counts.

        It holds nothing. An input with more is a `ValueError` after the first `count`. Statistics
        count the padding.

        >>> list(ad.range(2).pad_to(4))
        [0, 1, None, None]
        """
        from asyncdata._ops.pad_to import PadTo

        return self._then(PadTo(self._node, checks.integer("count", count, 0), value))

    def assert_cardinality(self, count: int) -> Dataset[T]:
        """Declares the number of elements, for `len`. A pass with more or fewer is a `ValueError`.

        It is raised where the difference shows, or at once if the plan tells another number.

        >>> len(ad.range(10).filter(lambda x: x % 2).assert_cardinality(5))
        5
        """
        from asyncdata._ops.assert_cardinality import AssertCardinality

        count, known = checks.integer("count", count, 0), self.cardinality()
        if known is not UNKNOWN and known != count:
            raise ValueError(f"assert_cardinality({count}) follows a cardinality of {known!r}")
        return self._then(AssertCardinality(self._node, count))

    # Buffers, caches, devices and options.

    def prefetch(self, buffer_size: int = AUTOTUNE) -> Dataset[T]:
        """Keeps up to `buffer_size` elements ready, in order, while the consumer awaits something.

        A consumer that blocks the loop stops it too: use `background` then. It reads no further
        than an error until that was delivered.

        >>> await ad.range(3).prefetch(2).to_list()
        [0, 1, 2]
        """
        return self._then(
            or_noop(Prefetch(self._node, checks.tunable("buffer_size", buffer_size, 0)))
        )

    def background(self, buffer_size: int = AUTOTUNE) -> Dataset[T]:
        """As `prefetch`, but all before it runs on a private loop, so a blocking step stops nothing.

        A client that belongs to one event loop has to be opened there, through `resource=`.

        >>> await ad.range(3).background().to_list()
        [0, 1, 2]
        """
        from asyncdata._ops.background import Background

        return self._then(Background(self._node, checks.tunable("buffer_size", buffer_size)))

    def concatenate(self, other: Dataset[U]) -> Dataset[T | U]:
        """This dataset's elements and then `other`'s, which is not started before its turn.

        It holds nothing, and errors pass in their places.

        >>> list(ad.range(2).concatenate(ad.from_items("ab")))
        [0, 1, 'a', 'b']
        """
        checks.instance("other", other, Dataset)
        for each in (self, other):
            refuse_rollout(each._node, "concatenate")
        node = concatenate.Concatenate.of(self._node, other._node)
        depths = [d._depth - isinstance(d._node, concatenate.Concatenate) for d in (self, other)]
        options = merge(self._options, other._options)
        return Dataset(node, options, max(depths) + 1, self._stages + other._stages)

    def enumerate(self, start: int = 0) -> Dataset[tuple[int, T]]:
        """Pairs `(number, element)`, in order, from `start` in each pass.

        It holds nothing. An error passes, and uses up a number.

        >>> list(ad.from_items("ab").enumerate(1))
        [(1, 'a'), (2, 'b')]
        """
        from asyncdata._ops.enumerate import Enumerate

        return self._then(Enumerate(self._node, checks.integer("start", start)))

    def cache(
        self, path: str | os.PathLike[str] | None = None, *, key: str | None = None
    ) -> Dataset[T]:
        """Keeps the first complete pass, in memory or in the folder `path`, and replays it after that.

        The stages before it run as epoch 0, in order, so shuffle and augment afterwards. A pass
        that is cut short, or meets an error, is not kept. On disk, a change to the stages, the code
        that they reach or the files that they name starts a new cache. With `key`, that string alone
        names the cache, and you change it yourself. Objects other than arrays and plain values are
        pickled there.

        >>> calls = []
        >>> ds = ad.range(3).map(calls.append).cache()
        >>> len(list(ds) + list(ds)), len(calls)
        (6, 3)
        """
        from asyncdata._ops.cache import Cache
        from asyncdata._ops.cache.memory import MemoryStore

        if checks.optional_instance("key", key, str) is not None and not (key and path):
            raise ValueError("key must not be empty, and needs a path: it names a cache on disk")
        if path is None:
            return self._then(Cache(self._node, MemoryStore()))
        from asyncdata._ops.cache.disk import DiskStore  # Late, to keep our import quick.

        store = DiskStore(checks.local_folder("path", path), self._node, key)
        return self._then(Cache(self._node, store, key))

    def ignore_errors(
        self,
        *types: type[BaseException],
        max_errors: int | None = None,
        on_error: Callable[[Any, Any], object] | None = None,
    ) -> Dataset[T]:
        """Drops earlier stages' errors of these types, by default any `Exception`, and counts them.

        A failed generator or file is finished, and counts as truncated. After `max_errors` in a
        pass, errors are raised again. The order stays, and it holds nothing.

        `on_error(error, element)` gets each dropped error, with the input of the stage that failed,
        or None for a source. It runs on the event loop, and an error of its own is raised.

        >>> list(ad.from_items(["1", "two", "3"]).map(int).ignore_errors(ValueError))
        [1, 3]
        """
        from asyncdata._ops.ignore_errors import IgnoreErrors

        kinds = exception_types("types", types or Exception)
        limit = checks.optional_integer("max_errors", max_errors, 0)
        if on_error is not None:
            checks.function("on_error", on_error)
        return self._then(IgnoreErrors(self._node, kinds, limit, on_error))

    def throttle(self, per_second: float) -> Dataset[T]:
        """The same elements and errors, evenly paced at no more than `per_second`.

        It holds a millisecond's worth of elements. Idle time is not saved up as credit.

        >>> list(ad.range(3).throttle(100))
        [0, 1, 2]
        """
        from asyncdata._ops.throttle import Throttle

        return self._then(Throttle(self._node, checks.positive("per_second", per_second)))

    def to_torch(self, device: Any = None) -> Dataset[Any]:
        """Turns the numeric arrays of each element into torch tensors on `device`, in order.

        On the CPU they share the arrays' memory, unless those are read-only. For CUDA, two elements
        ahead are copied from pinned memory on a stream of their own. Other values stay as they are,
        and mappings keep their type. An array with masked values is an error in its element's place.

        >>> list(ad.range(2).batch(2).to_torch())
        [tensor([0, 1])]
        """
        from asyncdata._ops.devices import ToTorch

        convert = ToTorch(device)
        return self._converted(convert, "to_torch", on_cpu=convert.device.type == "cpu")

    def to_jax(self, device: Any = None) -> Dataset[Any]:
        """As `to_torch`, for a JAX device, sharding or platform name.

        On the CPU, JAX shares an array's memory if that is aligned to 64 bytes. It narrows 64-bit
        types unless `jax_enable_x64` is set; a number that would overflow is an `OverflowError`.
        With a sharding that spans hosts, each host's element is its part of the global array.
        Mappings become plain dicts.

        >>> list(ad.range(2).batch(2).to_jax())
        [Array([0, 1], dtype=int32)]
        """
        from asyncdata._ops.devices import ToJax, library

        convert = ToJax(device)
        platform = (
            library("jax").default_backend()
            if device is None
            else getattr(convert.device, "platform", "")
        )
        return self._converted(convert, "to_jax", on_cpu=platform == "cpu")

    def _converted(self, convert: Callable[[Any], Any], name: str, on_cpu: bool) -> Dataset[Any]:
        if on_cpu:
            return self.map(convert, name=name)
        # Its thread goes on copying while a step blocks the loop.
        return self.map(
            convert, concurrency=1, buffer_size=2, deterministic=True, executor="thread", name=name
        )

    def apply(self, fn: Callable[[Dataset[T]], U]) -> U:
        """`fn(self)`, so that a function of your own reads as part of the chain.

        >>> def evens(ds):
        ...     return ds.filter(lambda x: x % 2 == 0)
        >>> list(ad.range(5).apply(evens))
        [0, 2, 4]
        """
        return checks.function("fn", fn)(self)

    def explain(self) -> str:
        """The plan as written and as it will run, and the rewrites between, by their options' names.

        >>> "noop_elimination" in ad.range(3).repeat(1).explain()
        True
        """
        from asyncdata._optimizer.explain import explanation

        return explanation(self._node, self._options)

    def with_options(self, options: Options) -> Dataset[T]:
        """Sets options for the whole pipeline. Calls merge, field by field, and later ones win.

        >>> list(ad.range(3).with_options(ad.Options(max_read_ahead=1)))
        [0, 1, 2]
        """
        merged = merge(self._options, checks.instance("options", options, Options))
        return Dataset(self._node, merged, self._depth, self._stages)
