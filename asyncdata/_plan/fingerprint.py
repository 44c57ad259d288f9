"""Telling whether a saved state belongs to a plan."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any, TypeAlias

from asyncdata._base.errors import StateError
from asyncdata._base.text import printable, short_hash
from asyncdata._plan.identity import entry_text
from asyncdata._plan.node import Node

Fingerprint: TypeAlias = Sequence[dict[str, Any]]

_SAMPLED = 64


def fingerprint(plan: Node) -> Fingerprint:
    """An entry for each stage that the user wrote, source first."""
    return tuple(node.written.entry() for node in plan.walk() if node.written)


def check_fingerprint(saved: Fingerprint, ours: Fingerprint, whose: str = "pipeline") -> None:
    for number, (theirs, mine) in enumerate(zip_longest(saved, ours), 1):
        if theirs != mine:
            was, now = (printable(entry_text(e)[:200]) if e else "nothing" for e in (theirs, mine))
            if theirs and mine and theirs["stage"] == mine["stage"]:
                names = [name for name in theirs | mine if theirs.get(name) != mine.get(name)]
                now += f". They differ in {' and '.join(names)}"
            raise StateError(
                f"the state is from another {whose}: its stage {number} is {was}, where this one "
                f"has {now}"
            )


def sample_of(items: Sequence[Any]) -> str:
    """Tells most sequences apart, from a few of their plain values."""
    step = max(1, len(items) // _SAMPLED)
    return short_hash([_plain(items[at], 3) for at in range(0, len(items), step)])


def _plain(value: Any, depth: int) -> Any:
    if type(value) in (str, bytes):
        return value[:256]
    if type(value) in (int, float, bool):
        return value
    if depth and type(value) in (list, tuple):
        return [_plain(part, depth - 1) for part in value[:8]]
    if depth and type(value) is dict:
        return [_plain(pair, depth) for pair in islice(value.items(), 8)]
    return None
