"""Telling which named source of a `mix` a node belongs to.

A state lists seeds, files and rewrites in the order of the plan. Named sources may be added or left
out before a restore, so those lists are counted within each owner.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TypeAlias, TypeVar

from asyncdata._plan.node import Node
from asyncdata._plan.randomness import digest

T = TypeVar("T")

# For each named mix around a node, outermost first: its number in its own owner, and the source.
Owner: TypeAlias = tuple[tuple[int, str], ...]


def with_owners(plan: Node, owner: Owner = ()) -> Iterator[tuple[Owner, Node]]:
    """Every node, in the order of `Node.walk`."""
    return _walk(plan, owner, count())


def _walk(node: Node, owner: Owner, mixes: Iterator[int]) -> Iterator[tuple[Owner, Node]]:
    if names := node.input_names:
        number = next(mixes)
        for name, each in zip(names, node.inputs, strict=True):
            yield from with_owners(each, (*owner, (number, name)))
    else:
        for each in node.inputs:
            yield from _walk(each, owner, mixes)
    yield owner, node


def numbered(owned: Iterable[tuple[Owner, T]]) -> Iterator[tuple[int, T]]:
    """Gives each value a number that stays the same when other owners are added or left out.

    Outside named sources the numbers count from 0. Inside one, they are negative hashes.
    """
    seen: Counter[Owner] = Counter()
    for owner, value in owned:
        yield (-1 - digest(owner, seen[owner]) % 2**62 if owner else seen[owner]), value
        seen[owner] += 1


def owned_seeds(plan: Node) -> list[tuple[Owner, int]]:
    """`Node.drawn_seeds`, each with its owner."""
    pairs = ((owner, seed) for owner, node in with_owners(plan) for seed in node.seeds)
    return [(owner, seed.value) for owner, seed in pairs if not seed.given]


def seed_number(plan: Node, seed: int) -> int:
    """A number for a drawn seed, which is the same in any plan that is built the same way."""
    return next(number for number, value in numbered(owned_seeds(plan)) if value == seed)


def matched(saved: Sequence[T], theirs: Sequence[Owner], ours: Iterable[Owner]) -> list[T | None]:
    """For each of `ours`, the next saved value of that owner, or None. `theirs` may be empty."""
    values: defaultdict[Owner, deque[T]] = defaultdict(deque)
    for owner, value in zip(theirs or [()] * len(saved), saved, strict=True):
        values[owner].append(value)
    return [values[owner].popleft() if values[owner] else None for owner in ours]


def in_source(owner: Owner) -> str:
    """The words that name the owner in an error message, or "" outside named sources."""
    return "".join(f" in the source {name!r}" for _, name in reversed(owner))
