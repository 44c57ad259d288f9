"""`Dataset`: each operator checks its arguments and adds a node to the plan."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

from asyncdata._dataset.batching import Batching
from asyncdata._dataset.calling import Calling
from asyncdata._dataset.selecting import Selecting
from asyncdata._ops import concatenate
from asyncdata._ops.background import Background
from asyncdata._ops.cache import Cache
from asyncdata._ops.cache.memory import MemoryStore
from asyncdata._ops.devices import ToJax, ToTorch, library
from asyncdata._ops.enumerate import Enumerate
from asyncdata._ops.ignore_errors import IgnoreErrors
from asyncdata._ops.noop import or_noop
from asyncdata._ops.prefetch import Prefetch
from asyncdata._ops.throttle import Throttle
from asyncdata._optimizer.explain import explanation
from asyncdata._runtime import checks
from asyncdata._runtime.call_spec import exception_types
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.options import Options, merge

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Dataset(Calling[T], Batching[T], Selecting[T]):
    """An immutable plan for a stream of elements. Make one with a source such as `from_items`.

    Nothing runs until it is iterated, with `async for`, `for` or `open`. Every function may be
    sync or async. An error reaches the consumer as itself, after the elements before it.
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<Dataset {' -> '.join(node.label for node in self._node.walk() if node.label)}>"

    def prefetch(self, buffer_size: int = AUTOTUNE) -> Dataset[T]:
        """Keeps up to `buffer_size` elements ready, in order, while the consumer awaits something.

        A consumer that blocks the loop stops it too: use `background` then. It reads no further
        than an error until that was delivered.
        """
        return self._then(
            or_noop(Prefetch(self._node, checks.tunable("buffer_size", buffer_size, 0)))
        )

    def background(self, buffer_size: int = AUTOTUNE) -> Dataset[T]:
        """As `prefetch`, but all before it runs on a private loop, so a blocking step stops nothing.

        A client that belongs to one event loop has to be opened there, through `resource=`.
        """
        return self._then(Background(self._node, checks.tunable("buffer_size", buffer_size)))

    def concatenate(self, other: Dataset[U]) -> Dataset[T | U]:
        """This dataset's elements and then `other`'s, which is not started before its turn.

        It holds nothing, and errors pass in their places.
        """
        checks.instance("other", other, Dataset)
        node = concatenate.Concatenate.of(self._node, other._node)
        depths = [d._depth - isinstance(d._node, concatenate.Concatenate) for d in (self, other)]
        options = merge(self._options, other._options)
        return Dataset(node, options, max(depths) + 1, self._stages + other._stages)

    def enumerate(self, start: int = 0) -> Dataset[tuple[int, T]]:
        """Pairs `(number, element)`, in order, from `start` in each pass.

        It holds nothing. An error passes, and uses up a number.
        """
        return self._then(Enumerate(self._node, checks.integer("start", start)))

    def cache(self, path: str | os.PathLike[str] | None = None) -> Dataset[T]:
        """Keeps the first complete pass, in memory or in the folder `path`, and replays it after that.

        The stages before it run as epoch 0, in order, so shuffle and augment afterwards. A pass
        that is cut short, or meets an error, is not kept. On disk, a change to the stages, their
        functions or the files they list starts a new cache. Objects other than arrays and plain
        values are pickled there.
        """
        if path is None:
            return self._then(Cache(self._node, MemoryStore()))
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be a path, not {type(path).__name__}")
        if not (folder := os.fspath(path)) or "://" in folder:
            raise ValueError(f"path must be a local folder, not {folder!r}")
        from asyncdata._ops.cache.disk import DiskStore  # Late, to keep our import quick.

        store = DiskStore(os.path.abspath(os.path.expanduser(folder)), self._node)
        return self._then(Cache(self._node, store))

    def ignore_errors(
        self, *types: type[BaseException], max_errors: int | None = None
    ) -> Dataset[T]:
        """Drops earlier stages' errors of these types, by default any `Exception`, and counts them.

        A failed generator or file is finished, and counts as truncated. After `max_errors` in a
        pass, errors are raised again. The order stays, and it holds nothing.
        """
        kinds = exception_types("types", types or Exception)
        limit = checks.optional_integer("max_errors", max_errors, 0)
        return self._then(IgnoreErrors(self._node, kinds, limit))

    def throttle(self, per_second: float) -> Dataset[T]:
        """The same elements and errors, evenly paced at no more than `per_second`.

        It holds a millisecond's worth, and a pause earns no burst.
        """
        return self._then(Throttle(self._node, checks.positive("per_second", per_second)))

    def to_torch(self, device: Any = None) -> Dataset[Any]:
        """Turns the numeric arrays of each element into torch tensors on `device`, in order.

        On the CPU they share the arrays' memory, unless those are read-only. For CUDA, two elements
        ahead are copied from pinned memory on a stream of their own. Other values stay as they are,
        and mappings keep their type. An array with masked values is an error in its element's place.
        """
        convert = ToTorch(device)
        return self._converted(convert, "to_torch", on_cpu=convert.device.type == "cpu")

    def to_jax(self, device: Any = None) -> Dataset[Any]:
        """As `to_torch`, for a JAX device, sharding or platform name.

        On the CPU, JAX shares an array's memory if that is aligned to 64 bytes. It narrows 64-bit
        types unless `jax_enable_x64` is set; a number that would overflow is an `OverflowError`.
        With a sharding that spans hosts, each host's element is its part of the global array.
        Mappings become plain dicts.
        """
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
        """`fn(self)`, so that a function of your own reads as part of the chain."""
        return checks.function("fn", fn)(self)

    def explain(self) -> str:
        """The plan as written and as it will run, and the rewrites between, by their options' names."""
        return explanation(self._node, self._options)

    def with_options(self, options: Options) -> Dataset[T]:
        """Sets options for the whole pipeline. Calls merge, field by field, and later ones win."""
        merged = merge(self._options, checks.instance("options", options, Options))
        return Dataset(self._node, merged, self._depth, self._stages)
