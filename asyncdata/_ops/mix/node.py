"""The node of a `mix` that has names, `by` or a function for its weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from itertools import compress
from math import inf
from typing import Any

from asyncdata._base import checks
from asyncdata._plan.bases import MultiInputNode
from asyncdata._plan.fingerprint import SOURCES, fingerprint
from asyncdata._plan.identity import entry_text, plain
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, plan_node, total
from asyncdata._plan.randomness import Seed

_NUMBERS = frozenset((int, float))


@plan_node
class SourceMix(MultiInputNode):
    kind = "mix"
    keys: tuple[str, ...]  # The sources' names, sorted. Empty for a list.
    weights: tuple[float, ...] | Callable[[Any], Any]
    by: Callable[[Any], Any] | None  # With it, each part ends in a `Sized`.
    seed: Seed | None  # None with `by`, which draws nothing.
    stop: str

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.keys

    @property
    def place_key(self) -> Hashable:
        return (self.kind, self.keys or len(self.parts))

    @property
    def has_effects(self) -> bool:
        return callable(self.weights)

    def cardinality(self) -> Cardinality:
        counts = [part.cardinality() for part in self.parts]
        if not callable(self.weights):
            counts = list(compress(counts, self.weights))
            if self.stop == "all":
                return total(counts)
        return INFINITE if all(count is INFINITE for count in counts) else UNKNOWN

    def outline(self) -> dict[str, Any]:
        if not self.keys:
            return self.arguments()
        lengths = [len(fingerprint(part)) for part in self.parts]
        sources = dict(zip(self.keys, lengths, strict=True))
        return {SOURCES: sources, "by": self.by, "seed": self.seed, "stop": self.stop}

    @property
    def description(self) -> str:
        shown = {"names": self.keys, "weights": self.weights, "by": self.by, "seed": self.seed}
        given = {name: value for name, value in shown.items() if value}
        return entry_text({"stage": self.kind, **plain(given), "stop": self.stop})


def _quickly_checked(given: Any, keys: tuple[str, ...], count: int) -> tuple[float, ...] | None:
    """The weights if they are plain, valid numbers, or else None.

    A function's weights are checked for each element, and the full check takes 7 us.
    """
    if type(given) not in ((dict,) if keys else (list, tuple)) or len(given) != count:
        return None
    values = list(map(given.get, keys)) if keys else given
    if _NUMBERS.issuperset(map(type, values)) and min(values) >= 0 and 0 < sum(values) < inf:
        return tuple(map(float, values))
    return None


def checked_weights(given: Any, keys: tuple[str, ...], count: int) -> tuple[float, ...]:
    """One weight for each of `count` sources, in their order."""
    if (weights := _quickly_checked(given, keys, count)) is not None:
        return weights
    if keys:
        if not isinstance(given, Mapping):
            raise TypeError(
                f"weights must be a dict by name, as datasets is, not {type(given).__name__}"
            )
        if missing := [name for name in keys if name not in given]:
            raise ValueError(f"weights has no entry for the dataset {missing[0]!r}")
        if len(given) > count:
            extra = next(name for name in given if name not in keys)
            raise ValueError(f"weights has an entry for {extra!r}, and datasets has none")
        given = [given[name] for name in keys]
    weights = checks.weights("weights", given)
    if len(weights) != count:
        raise ValueError(f"weights must have {count} entries, not {len(weights)}")
    return weights
