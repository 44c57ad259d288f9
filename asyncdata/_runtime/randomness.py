"""Random draws that depend on the seed and the position in the run, and on nothing else."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from asyncdata._runtime import checks

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from asyncdata._runtime.context import Context

_BLOCK = 1024  # A call into NumPy costs as much as this many draws.
_LARGEST_BLOCK = 16_384

UNSEEDED_BEFORE_SHARD = (
    "{} has no seed and comes before shard: each rank would see another order, and their shares "
    "would overlap. Give it a seed, or shard first"
)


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

    def resolve(self, ctx: Context) -> int:
        if self.given:
            return self.value
        return ctx.run.drawn_seeds.get(self.value, self.value)

    def key(self, ctx: Context, purpose: str, *, each_iteration: bool = True) -> int:
        """The key of one stage's stream of draws."""
        if ctx.sharded and not self.given:
            raise ValueError(UNSEEDED_BEFORE_SHARD.format(purpose))
        seed = self.resolve(ctx)
        if not each_iteration:
            return digest(purpose, seed)
        if not self.given and ctx.inner_seed is not None:
            # Inner nodes are built anew after a restore, so their own drawn seeds would not last.
            seed = ctx.inner_seed
        path = list(ctx.path)
        while path and not path[-1]:  # So a first pass equals the dataset without its repeat.
            path.pop()
        return digest(purpose, seed, ctx.run.epoch, path)


class Draws:
    """Uniform floats in [0, 1), addressed by position.

    They come from PCG64's raw output, which NumPy, unlike its distributions, never changes.
    """

    def __init__(self, key: int) -> None:
        self._key = key
        self._start = 0
        self._block: NDArray[np.float64] | None = None
        self._generator: np.random.PCG64 | None = None

    def at(self, position: int, count: int) -> NDArray[np.float64]:
        offset = position - self._start
        if self._block is None or offset < 0 or offset + count > len(self._block):
            self._block, self._start, offset = self._draw(position, count), position, 0
        return self._block[offset : offset + count]

    def _draw(self, position: int, count: int) -> NDArray[np.float64]:
        import numpy as np

        if self._generator is None or self._block is None:
            self._generator = np.random.PCG64(self._key)
            self._generator.advance(position)
        else:
            self._generator.advance((position - self._start - len(self._block)) % 2**128)
        raw = self._generator.random_raw(max(count, _BLOCK, min(position, _LARGEST_BLOCK)))
        return (raw >> np.uint64(11)).astype(np.float64) * 2.0**-53
