"""Telling whether a saved state belongs to a plan."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any

from asyncdata._runtime.errors import StateError
from asyncdata._runtime.node import Node
from asyncdata._runtime.text import printable

_LONGEST = 120
_SAMPLED = 64


def fingerprint(plan: Node) -> list[str]:
    """A line for each stage, source first."""
    return [_shortened(node.signature) for node in plan.walk() if node.signature]


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 20]}... {short_hash(line)})"


def short_hash(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=6).hexdigest()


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


def check_fingerprint(saved: Sequence[str], ours: Sequence[str], whose: str = "pipeline") -> None:
    for number, (theirs, mine) in enumerate(zip_longest(saved, ours, fillvalue="nothing"), 1):
        if theirs != mine:
            raise StateError(
                f"the state is from another {whose}: its stage {number} is "
                f"{printable(theirs)}, where this one has {printable(mine)}"
            )
