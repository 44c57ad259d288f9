"""Random draws that depend on the seed and the position in the run, and on nothing else."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asyncdata._base import checks

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


_BLOCK = 1024  # A call into NumPy costs as much as this many draws.
_LARGEST_BLOCK = 8192
_MASK = 2**64 - 1
_STEP = 0x9E3779B97F4A7C15

UNSEEDED_BEFORE_SHARD = (
    "{} has no seed and comes before shard, partition or split: each process would see another "
    "order, and the parts would overlap. Give it a seed, or put it afterwards"
)
UNSEEDED_IN_LANE = (
    "{} has no seed and is inside lanes: a lane has to give the same rows in every process. "
    "Give it a seed; each lane still draws differently"
)


class DrawContext:
    """Where in a run a stage is, as far as its random draws depend on that."""

    epoch: int
    # The pass of each repeat and the position in each interleave around the stage, outermost first.
    path: tuple[int, ...] = ()
    sharded = False  # A `shard` comes later, so every rank must draw the same.
    lane: int | None = None  # The lane of `lanes` that it is in.
    shares: tuple[tuple[int, int], ...] = ()  # The shards of the datasets around an inner one.
    # For an inner dataset: a seed to use where it has none, and `seed_number` for its plan.
    inner: tuple[int, Callable[[int], int]] | None = None
    restored_seeds: dict[int, int]  # For each seed drawn by this process, that of the saved run.


def digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=16).digest())


@dataclass(frozen=True, slots=True)
class Seed:
    """The user's seed, or one drawn when the node was built."""

    value: int
    given: bool

    @classmethod
    def of(cls, seed: Any) -> Seed:
        if seed is None:
            return cls(int.from_bytes(os.urandom(16)), given=False)
        return cls(checks.integer("seed", seed), given=True)

    def __repr__(self) -> str:
        return f"seed={self.value if self.given else None}"

    def _outline(self) -> int | None:
        return self.value if self.given else None

    @property
    def contents(self) -> tuple[object, ...]:
        return (self._outline(),)

    def resolve(self, ctx: DrawContext) -> int:
        if self.given:
            return self.value
        return ctx.restored_seeds.get(self.value, self.value)

    def key(
        self, ctx: DrawContext, purpose: str, *, each_iteration: bool = True, selects: bool = True
    ) -> int:
        """The key of one stage's draws. With `selects`, they pick or order the elements."""
        if selects and ctx.sharded and not self.given:
            raise ValueError(UNSEEDED_BEFORE_SHARD.format(purpose))
        if selects and ctx.lane is not None and not self.given:
            raise ValueError(UNSEEDED_IN_LANE.format(purpose))
        seed = self.resolve(ctx)
        if not each_iteration:
            return digest(purpose, seed)
        if not self.given and ctx.inner is not None:
            # Inner nodes are built anew after a restore, so their own drawn seeds would not last.
            outer_seed, seed_number = ctx.inner
            seed = digest(outer_seed, seed_number(self.value))
        path = list(ctx.path)
        while path and not path[-1]:  # So a first pass equals the dataset without its repeat.
            path.pop()
        # Before a shard, the lanes have to agree on one order, of which each takes its share.
        lane = () if ctx.lane is None or ctx.sharded else (ctx.lane,)
        return digest(purpose, seed, ctx.epoch, path, *lane)


def scramble(z: Any) -> Any:
    """SplitMix64's output function, for an int or an array of unsigned 64-bit ints."""
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _MASK
    return z ^ z >> 31


def draw(key: int, position: int) -> float:
    """A uniform float in [0, 1). Saved states rely on these values never changing."""
    bits: int = scramble(key + position * _STEP & _MASK)
    return (bits >> 11) * 2.0**-53


def draws(key: int, position: int, count: int) -> NDArray[np.float64]:
    """`draw` for `count` positions."""
    import numpy as np

    steps = np.arange(count, dtype=np.uint64) * np.uint64(_STEP)
    bits = scramble(steps + np.uint64(key + position * _STEP & _MASK))
    uniform: NDArray[np.float64] = (bits >> 11).astype(np.float64) * 2.0**-53
    return uniform


class Draws:
    """`draws`, made a block at a time for a stage that takes them in order."""

    def __init__(self, key: int) -> None:
        self._key = key
        self._start = 0
        self._block: NDArray[np.float64] | None = None

    def at(self, position: int, count: int) -> NDArray[np.float64]:
        offset = position - self._start
        if self._block is None or offset < 0 or offset + count > len(self._block):
            size = max(count, _BLOCK, min(position, _LARGEST_BLOCK))
            self._block, self._start, offset = draws(self._key, position, size), position, 0
        return self._block[offset : offset + count]
