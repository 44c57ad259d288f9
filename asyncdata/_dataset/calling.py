"""The methods of `Dataset` that call a function on each element."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from operator import gt
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from asyncdata._dataset.chaining import Chainable
from asyncdata._ops.filter import Filter, RandomFilter
from asyncdata._ops.interleave import Interleave
from asyncdata._ops.keyed import Keyed
from asyncdata._ops.map import Map
from asyncdata._ops.scan import Scan
from asyncdata._ops.take_while import TakeWhile, Verdicts
from asyncdata._ops.unique import Unique
from asyncdata._runtime import checks, limits
from asyncdata._runtime.call_spec import CallSpec, Executor, Retry
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.random_arguments import RandomGenerator, RandomPredicate, RandomUniform
from asyncdata._runtime.randomness import Seed

if TYPE_CHECKING:
    import numpy as np

    from asyncdata._dataset.dataset import Dataset

T = TypeVar("T", covariant=True)
U = TypeVar("U")
S = TypeVar("S")


Inner: TypeAlias = Iterable[U] | AsyncIterable[U]


class MapArguments(TypedDict, total=False):
    concurrency: int | None
    deterministic: bool | None
    buffer_size: int | None
    executor: Executor
    pure: bool
    vectorized: bool | Callable[..., Any]
    random: RandomUniform | None
    resource: Callable[[], Any] | None
    timeout: float | None
    retry: Retry | None
    name: str | None


class Calling(Chainable[T]):
    __slots__ = ()

    @overload
    def map(
        self, fn: Callable[[T], Awaitable[U]], **arguments: Unpack[MapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(self, fn: Callable[[T], U], **arguments: Unpack[MapArguments]) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[[T, Any], Awaitable[U]], **arguments: Unpack[MapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(self, fn: Callable[[T, Any], U], **arguments: Unpack[MapArguments]) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[[T, Any, Any], Awaitable[U]], **arguments: Unpack[MapArguments]
    ) -> Dataset[U]: ...
    @overload
    def map(
        self, fn: Callable[[T, Any, Any], U], **arguments: Unpack[MapArguments]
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
        vectorized: bool | Callable[..., Any] = False,
        random: RandomUniform | None = None,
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
        on the loop, or with `"process"` in workers.
        `pure=True` says that it has no side effects, so it may be moved. `resource`
        returns a context manager, entered once, whose value is `fn`'s last argument. `timeout` is
        seconds for each attempt, not counting time that the loop was blocked. `random` passes a
        fresh draw as the second argument. `vectorized` is True if `fn` also works on a whole
        batch, or else the function that does.
        """
        if not isinstance(vectorized, bool):
            checks.function("vectorized", vectorized)
        return self._then(
            Map(
                self._node,
                CallSpec(fn, executor, pure, resource, timeout, retry),
                checks.concurrency(concurrency, executor),
                checks.optional_tunable("buffer_size", buffer_size),
                checks.optional_instance("deterministic", deterministic, bool),
                checks.optional_instance("name", name, str),
                checks.optional_instance("random", random, RandomUniform),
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
        """
        if map_arguments.get("random") is not None:
            raise TypeError("random cannot be used with random_map, which passes a generator")
        node = cast(Map, self.map(fn, **map_arguments)._node)
        name = node.name or node.call.label("random_map")
        return self._then(replace(node, random=RandomGenerator(Seed.of(seed)), name=name))

    def filter(
        self,
        fn: Callable[[T], object] | RandomPredicate,
        *,
        pure: bool = False,
        executor: Executor = "auto",
    ) -> Dataset[T]:
        """Keeps the elements for which `fn` is true, in order, holding one read of them.

        Calls and errors are as in a `map` with no concurrency.
        """
        if isinstance(fn, RandomPredicate):
            return self._then(
                RandomFilter(self._node, CallSpec(partial(gt, fn.limit), "inline", True), fn)
            )
        return self._then(Filter(self._node, CallSpec(fn, executor, pure)))

    def take_while(self, fn: Callable[[T], object]) -> Dataset[T]:
        """The elements before the first for which `fn` is false, in order. It then closes its input.

        It holds one read. An error takes its element's place, and the stage goes on.
        """
        return self._then(TakeWhile(Verdicts(self._node, CallSpec(fn), "take_while")), 2)

    def unique(self, key: Callable[[T], object] | None = None) -> Dataset[T]:
        """The first of each set of equal elements, or of equal keys, in order.

        It holds every key of the pass. Arrays, lists and dicts compare by their contents; a key
        that cannot be compared is a `TypeError` in its place.
        """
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
        """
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
        """
        name = CallSpec(fn).label("flat_map")
        return self.interleave(fn, 1, name=name)
