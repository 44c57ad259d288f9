"""`Dataset`: each operator checks its arguments and adds a node to the plan."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any, Concatenate, TypeAlias, TypedDict, TypeVar, Unpack, overload

from asyncdata._dataset.consuming import Consumable
from asyncdata._ops import concatenate
from asyncdata._ops.background import Background
from asyncdata._ops.batch import Batch
from asyncdata._ops.filter import Filter
from asyncdata._ops.interleave import Interleave
from asyncdata._ops.map import Map
from asyncdata._ops.prefetch import Prefetch
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.shard import Shard
from asyncdata._ops.shuffle import Shuffle
from asyncdata._ops.skip import Skip
from asyncdata._ops.take import Take
from asyncdata._runtime import checks
from asyncdata._runtime.call_spec import CallSpec, Executor, Retry
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.collate import collate as default_collate
from asyncdata._runtime.node import Node
from asyncdata._runtime.options import DEFAULT_OPTIONS, Options, merge
from asyncdata._runtime.randomness import UNSEEDED_BEFORE_SHARD, Seed

T = TypeVar("T")
U = TypeVar("U")

MAX_DEPTH = 150  # Each stage is a few Python frames deep, of 1,000.
MAX_CYCLE_LENGTH = 100_000

Inner: TypeAlias = Iterable[U] | AsyncIterable[U]


class MapArguments(TypedDict, total=False):
    concurrency: int | None
    deterministic: bool | None
    buffer_size: int | None
    executor: Executor
    pure: bool
    resource: Callable[[], Any] | None
    timeout: float | None
    retry: Retry | None
    name: str | None


class Dataset(Consumable[T]):
    """An immutable plan for a stream of elements. Make one with a source such as `from_items`.

    Nothing runs until it is iterated, with `async for`, `for` or `open`. Every function may be
    sync or async. An error reaches the consumer as itself, after the elements before it.
    """

    __slots__ = ("_depth",)

    def __init__(self, node: Node, options: Options = DEFAULT_OPTIONS, depth: int = 1) -> None:
        if not isinstance(node, Node):
            raise TypeError("make a Dataset with a source function, such as asyncdata.from_items")
        if depth > MAX_DEPTH:
            raise ValueError(f"a pipeline can be at most {MAX_DEPTH} stages deep")
        self._node = node
        self._options = options
        self._depth = depth
        self._next_epoch = 0

    def _then(self, node: Node) -> Dataset[Any]:
        return Dataset(node, self._options, self._depth + 1)

    def __repr__(self) -> str:
        return f"<Dataset {' -> '.join(node.label for node in self._node.walk() if node.label)}>"

    @overload
    def map(
        self, fn: Callable[Concatenate[T, ...], Awaitable[U]], **arguments: Unpack[MapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[Concatenate[T, ...], U], **arguments: Unpack[MapArguments]
    ) -> Dataset[U]: ...
    def map(
        self,
        fn: Callable[..., Any],
        *,
        concurrency: int | None = None,
        deterministic: bool | None = None,
        buffer_size: int | None = None,
        executor: Executor = "auto",
        pure: bool = False,
        resource: Callable[[], Any] | None = None,
        timeout: float | None = None,
        retry: Retry | None = None,
        name: str | None = None,
    ) -> Dataset[Any]:
        """Calls `fn` on each element. An error takes its element's place, and the stage goes on.

        `concurrency` caps the calls in progress: None is one at a time, on demand. Results keep
        their order unless `deterministic=False`. `buffer_size` caps the calls started and not
        yet passed on, and so the memory held: by default at least four times the concurrency.

        An async function runs on the loop, a sync one on threads or, with `executor="inline"`,
        on the loop. `pure=True` says that it has no side effects, so it may be moved. `resource`
        returns a context manager, entered once, whose value is `fn`'s last argument. `timeout` is
        seconds for each attempt, not counting time that the loop was blocked.
        """
        return self._then(
            Map(
                self._node,
                CallSpec(fn, executor, pure, resource, timeout, retry),
                checks.optional_tunable("concurrency", concurrency),
                checks.optional_tunable("buffer_size", buffer_size),
                checks.optional_instance("deterministic", deterministic, bool),
                checks.optional_instance("name", name, str),
            )
        )

    def filter(
        self, fn: Callable[[T], object], *, pure: bool = False, executor: Executor = "auto"
    ) -> Dataset[T]:
        """Keeps the elements for which `fn` is true, in order. Calls and errors are as in `map`."""
        return self._then(Filter(self._node, CallSpec(fn, executor, pure)))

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
        """
        if checks.integer("cycle_length", cycle_length, 1) > MAX_CYCLE_LENGTH:
            raise ValueError(f"cycle_length must be at most {MAX_CYCLE_LENGTH:,}")
        return self._then(
            Interleave(
                self._node,
                CallSpec(fn, resource=resource),
                int(cycle_length),
                checks.integer("block_length", block_length, 1),
                Seed.of(None),
                checks.optional_tunable("concurrency", concurrency),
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
        """`interleave` with `concurrency=cycle_length`. `sloppy` is `deterministic=False`."""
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
        """The datasets or iterables that `fn` returns, end to end: an `interleave` of one."""
        name = CallSpec(fn).label("flat_map")
        return self.interleave(fn, 1, name=name)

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
        dicts, tuples and dataclasses; anything else becomes a list. Unequal shapes are an error
        that names the field. `collate` replaces all that, and `collate=list` keeps the elements as
        they are. With `max_wait`, a partial batch leaves that many seconds after its first element
        came. An error before this stage passes at once, and the partial batch stays.
        """
        batch = Batch(
            self._node,
            checks.integer("batch_size", batch_size, 1),
            checks.flag("drop_remainder", drop_remainder),
            default_collate if collate is None else list,
            None if max_wait is None else checks.non_negative("max_wait", max_wait),
        )
        if collate is None or collate is list:
            return self._then(batch)
        call = CallSpec(collate, argument="collate")
        return self._then(batch)._then(Map(batch, call, name=call.label("collate")))

    def shuffle(
        self, buffer_size: int, *, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset[T]:
        """Draws each element at random from a buffer of the next `buffer_size`, which it holds.

        The order depends on the seed and, unless `reshuffle_each_iteration=False`, on the epoch and
        the pass of a later `repeat`. An earlier stage's error passes as soon as it is read.
        """
        return self._then(
            Shuffle(
                self._node,
                checks.integer("buffer_size", buffer_size, 1),
                Seed.of(seed),
                checks.flag("reshuffle_each_iteration", reshuffle_each_iteration),
            )
        )

    def prefetch(self, buffer_size: int = AUTOTUNE) -> Dataset[T]:
        """Keeps up to `buffer_size` elements ready, in order, while the consumer awaits something.

        A consumer that blocks the loop stops it too: use `background` then. It reads no further
        than an error until that was delivered.
        """
        return self._then(Prefetch(self._node, checks.tunable("buffer_size", buffer_size, 0)))

    def background(self, buffer_size: int = AUTOTUNE) -> Dataset[T]:
        """As `prefetch`, but all before it runs on a private loop, so a blocking step stops nothing.

        A client that belongs to one event loop has to be opened there, through `resource=`.
        """
        return self._then(Background(self._node, checks.tunable("buffer_size", buffer_size)))

    def take(self, count: int) -> Dataset[T]:
        """The first `count` elements, or all for -1. It asks for no more, and then closes its input."""
        return self._then(Take(self._node, checks.integer("count", count, -1)))

    def skip(self, count: int) -> Dataset[T]:
        """All but the first `count` elements, or none for -1. Errors among those are raised."""
        return self._then(Skip(self._node, checks.integer("count", count, -1)))

    def repeat(self, count: int | None = None) -> Dataset[T]:
        """`count` passes, each from a fresh start. None or -1 repeats until a pass is empty."""
        count = checks.optional_integer("count", count, -1)
        return self._then(Repeat(self._node, None if count == -1 else count))

    def concatenate(self, other: Dataset[U]) -> Dataset[T | U]:
        """This dataset's elements and then `other`'s, which is not started before its turn."""
        checks.instance("other", other, Dataset)
        node = concatenate.Concatenate.of(self._node, other._node)
        depths = [d._depth - isinstance(d._node, concatenate.Concatenate) for d in (self, other)]
        return Dataset(node, merge(self._options, other._options), max(depths) + 1)

    def shard(self, num_shards: int, index: int, *, drop_remainder: bool = False) -> Dataset[T]:
        """The elements at positions `index`, `index + num_shards`, and so on.

        `drop_remainder` drops a last round that does not reach every shard, so that all are equally
        long. Every rank has to see one order: the stages before this stay deterministic, and a
        random one with no seed is refused. A call that failed in a `map` just before keeps its position.
        """
        num_shards = checks.integer("num_shards", num_shards, 1)
        if checks.integer("index", index, 0) >= num_shards:
            raise ValueError(f"index must be below num_shards ({num_shards}), not {index}")
        for node in self._node.walk():
            if node.unseeded and num_shards > 1:
                raise ValueError(UNSEEDED_BEFORE_SHARD.format(node.label))
        drop_remainder = checks.flag("drop_remainder", drop_remainder)
        return self._then(Shard(self._node, num_shards, int(index), drop_remainder))

    def with_options(self, options: Options) -> Dataset[T]:
        """Sets options for the whole pipeline. Calls merge, field by field, and later ones win."""
        merged = merge(self._options, checks.instance("options", options, Options))
        return Dataset(self._node, merged, self._depth)
