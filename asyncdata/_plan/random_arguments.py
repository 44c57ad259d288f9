"""The randomness that a function can be handed along with each element."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from asyncdata._base import checks, limits
from asyncdata._plan.node import Node
from asyncdata._plan.randomness import DrawContext, Seed, digest, draw, draws


class RandomArgument:
    _purpose: ClassVar[str]
    _seed: Seed

    def _key(self, node: Node, ctx: DrawContext) -> int:
        """The key of a map's draws. It includes the shard, or all ranks would augment alike."""
        key, shares = self._seed.key(ctx, self._purpose, selects=False), ctx.shares + node.shares()
        return digest(key, shares) if shares else key

    def _draw(self, key: int, position: int) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class RandomGenerator(RandomArgument):
    _purpose = "random_map"
    _seed: Seed

    def __repr__(self) -> str:
        return repr(self._seed)

    def _draw(self, key: int, position: int) -> Any:
        import numpy as np

        return np.random.Generator(np.random.PCG64(key << 64 | position))


@dataclass(frozen=True)
class RandomUniform(RandomArgument):
    """Draws from `[low, high)`: a float or, with a `shape`, an array of float64.

    `map(fn, random=RandomUniform())` passes a fresh one as `fn`'s second argument, and
    `RandomUniform() < 0.1` is a predicate for `filter`. A draw depends on the seed, the epoch and
    the element's position, never on the concurrency. After a `shard`, each rank's `map` has its own.

    >>> jittered = ad.range(3).map(lambda x, u: x + u, random=ad.RandomUniform(0, 0.5, seed=0))
    >>> [round(x, 2) for x in jittered]
    [0.31, 1.15, 2.09]
    """

    _purpose = "uniform"
    low: float = 0.0
    high: float = 1.0
    shape: tuple[int, ...] = ()
    seed: int | None = None
    _seed: Seed = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            object.__setattr__(self, name, checks.real(name, getattr(self, name)))
        if self.high < self.low:
            raise ValueError(f"high must be at least low ({self.low}), not {self.high}")
        shape = (self.shape,) if isinstance(self.shape, int) else self.shape
        object.__setattr__(self, "shape", checks.integers("shape", shape, 0, limits.AXIS))
        object.__setattr__(self, "_seed", Seed.of(self.seed))
        object.__setattr__(self, "seed", checks.optional_integer("seed", self.seed))

    def __lt__(self, limit: float) -> RandomPredicate:
        if self.shape:
            raise ValueError(f"a predicate needs shape (), not {self.shape}")
        return RandomPredicate(self, checks.real("the limit", limit))

    def _draw(self, key: int, position: int) -> Any:
        if not self.shape:
            return self.low + (self.high - self.low) * draw(key, position)
        return self._draws(key, position, 1)[0]

    def _draws(self, key: int, position: int, count: int) -> Any:
        size = math.prod(self.shape)
        uniform = draws(key, position * size, count * size).reshape(count, *self.shape)
        return self.low + (self.high - self.low) * uniform


@dataclass(frozen=True)
class Reseeding(RandomArgument):
    """`seed=`: a worker seeds the generators that the function uses, before each call."""

    _purpose = "seed"
    _seed: Seed
    passed: RandomUniform | None = None  # The map's `random=`.

    @classmethod
    def of(cls, seed: Any, passed: RandomUniform | None = None) -> RandomArgument | None:
        return passed if seed is None else cls(Seed.of(seed), passed)

    def _outline(self) -> dict[str, Any]:
        return {"seed": self._seed} | ({} if self.passed is None else {"random": self.passed})


@dataclass(frozen=True)
class RandomPredicate:
    random: RandomUniform
    limit: float

    def __bool__(self) -> bool:
        raise TypeError("give `RandomUniform(...) < rate` itself to filter, not inside a function")
