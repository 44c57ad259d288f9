"""The methods of `Dataset` that pick and order elements, without looking at them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, TypeVar, overload

from asyncdata._dataset.chaining import Chainable
from asyncdata._ops.filter import Filter
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.indexed import Indices
from asyncdata._ops.interleave import Interleave
from asyncdata._ops.keyed import Keyed
from asyncdata._ops.lookup import looked_up, narrowed
from asyncdata._ops.map import Map
from asyncdata._ops.noop import or_noop
from asyncdata._ops.pad_to import PadTo
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.sample import Sample
from asyncdata._ops.shard import Shard
from asyncdata._ops.shuffle import Shuffle
from asyncdata._ops.skip import Skip
from asyncdata._ops.stable_split import beneath_reordering
from asyncdata._ops.take import Take
from asyncdata._runtime import checks, limits
from asyncdata._runtime.node import INFINITE, Node, UnaryNode
from asyncdata._runtime.randomness import UNSEEDED_BEFORE_SHARD, Seed

if TYPE_CHECKING:
    from asyncdata._dataset.dataset import Dataset

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Selecting(Chainable[T]):
    __slots__ = ()

    def _by_position(self, kind: Callable[..., UnaryNode], *arguments: Any) -> Dataset[T]:
        return self._then(narrowed(self._node, lambda node: or_noop(kind(node, *arguments))))

    def shuffle(
        self, buffer_size: int, *, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset[T]:
        """Draws each element at random from a buffer of the next `buffer_size`, which it holds.

        The order depends on the seed and, unless `reshuffle_each_iteration=False`, on the epoch and
        the pass of a later `repeat`. An earlier stage's error passes as soon as it is read.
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
        """
        reshuffle = checks.flag("reshuffle_each_iteration", reshuffle_each_iteration)
        length = self._node.cardinality()
        count = length if isinstance(length, int) else 0
        order = Permute(Indices(range(count)), count, Seed.of(seed), reshuffle)
        node = looked_up(self._node, order)
        if not isinstance(length, int) or length > limits.PERMUTED:
            raise ValueError(f"global_shuffle needs at most 2**62 elements, not {length!r}")
        return self._then(node, 2)

    def take(self, count: int) -> Dataset[T]:
        """The first `count` elements, or all for -1. It asks for no more, and then closes its input.

        It holds nothing. An error passes, and counts only if it is a pure `map`'s just before.
        """
        self._note_cut("take", checks.integer("count", count, -1))
        return self._by_position(Take, int(count))

    def skip(self, count: int) -> Dataset[T]:
        """All but the first `count` elements, or none for -1, in order. It holds nothing.

        Errors among those are raised, unless they are a pure `map`'s just before. Where the plan is
        addressed by index and its functions are pure, it jumps there at once.
        """
        self._note_cut("skip", checks.integer("count", count, -1))
        return self._by_position(Skip, int(count))

    def _note_cut(self, cut: str, count: int) -> None:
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
        """
        shares = checks.weights("fractions", fractions)
        if not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(f"fractions must add up to 1, not {sum(shares):g}")
        seed = checks.integer("seed", seed)
        if isinstance(length := self._node.cardinality(), int) and length > limits.PERMUTED:
            raise ValueError(f"split needs at most 2**62 elements, not {length}")
        ends = list(accumulate(shares, initial=0.0))
        return tuple(
            self._then(beneath_reordering(self._node, low / ends[-1], high / ends[-1], seed))
            for low, high in pairwise(ends)
        )

    def sample(self, rate: float, *, seed: int | None = None) -> Dataset[T]:
        """Keeps each element with the probability `rate`, in order, drawing anew in each epoch.

        It holds nothing, and errors pass.
        """
        if checks.non_negative("rate", rate) > 1:
            raise ValueError(f"rate must be from 0 to 1, not {rate}")
        return self._by_position(Sample, float(rate), Seed.of(seed))

    def repeat(self, count: int | None = None) -> Dataset[T]:
        """`count` passes, each from a fresh start. None or -1 repeats until a pass is empty.

        It holds nothing, and passes never mix. An error passes, and its pass goes on.
        """
        count = checks.optional_integer("count", count, -1)
        return self._by_position(Repeat, None if count == -1 else count)

    def shard(self, num_shards: int, index: int, *, drop_remainder: bool = False) -> Dataset[T]:
        """The elements at positions `index`, `index + num_shards`, and so on, holding one at most.

        `drop_remainder` drops a last round that does not reach every shard, so that all are equally
        long. Every rank has to see one order: the stages before this stay deterministic, and a
        random one with no seed is refused. A call that failed in a `map` just before keeps its
        position.
        """
        num_shards = checks.integer("num_shards", num_shards, 1)
        if checks.integer("index", index, 0) >= num_shards:
            raise ValueError(f"index must be below num_shards ({num_shards}), not {index}")
        if num_shards > 1:
            _refuse_unseeded(self._node)
        drop_remainder = checks.flag("drop_remainder", drop_remainder)
        return self._by_position(Shard, num_shards, int(index), drop_remainder)

    @overload
    def pad_to(self, count: int) -> Dataset[T | None]: ...
    @overload
    def pad_to(self, count: int, value: U) -> Dataset[T | U]: ...
    def pad_to(self, count: int, value: Any = None) -> Dataset[Any]:
        """Appends `value` until there are `count` elements, as ranks need for equal step counts.

        It holds nothing. An input with more is a `ValueError` after the first `count`. Statistics
        count the padding.
        """
        return self._then(PadTo(self._node, checks.integer("count", count, 0), value))


def _refuse_unseeded(plan: Node) -> None:
    for node in plan.walk():
        if node.unseeded:
            raise ValueError(UNSEEDED_BEFORE_SHARD.format(node.label))
        if isinstance(node, Filter | Keyed | Interleave):  # These can select by a map's draws.
            for each in node.walk():
                if isinstance(each, Map) and not all(seed.given for seed in each.seeds):
                    raise ValueError(UNSEEDED_BEFORE_SHARD.format(each.label))
