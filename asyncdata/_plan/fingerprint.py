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
_Nested: TypeAlias = tuple[dict[str, Any], dict[str, Fingerprint]]

# In the entry of a named mix: for each source, how many of the entries before it are that source's.
SOURCES = "named_sources"

# In the entry of `distribute`, this and a number name the entry of each stage inside it.
INNER_STAGE = "inner stage"

_SAMPLED = 64


def fingerprint(plan: Node) -> Fingerprint:
    """An entry for each stage that the user wrote, source first."""
    return tuple(node.written.entry() for node in plan.walk() if node.written)


def check_fingerprint(saved: Fingerprint, ours: Fingerprint, whose: str = "pipeline") -> None:
    """Named sources that only one of the two has are passed over."""
    nothing: _Nested = ({}, {})
    pairs = zip_longest(_nested(saved), _nested(ours), fillvalue=nothing)
    for number, ((theirs, their_sources), (mine, my_sources)) in enumerate(pairs, 1):
        for name in sorted(their_sources.keys() & my_sources.keys()):
            changed = f"{whose}, whose source {name!r} differs"
            check_fingerprint(their_sources[name], my_sources[name], changed)
        if theirs != mine:
            was, now = _short_text(theirs), _short_text(mine)
            if theirs and mine and theirs["stage"] == mine["stage"]:
                inside = f"{whose} inside {mine['stage']}"
                check_fingerprint(_inner_stages(theirs), _inner_stages(mine), inside)
                names = [name for name in theirs | mine if theirs.get(name) != mine.get(name)]
                now += f". They differ in {' and '.join(names)}"
            raise StateError(
                f"the state is from another {whose}: its stage {number} is {was}, where this one "
                f"has {now}"
            )


def _inner_stages(entry: dict[str, Any]) -> Fingerprint:
    count = sum(name.startswith(INNER_STAGE) for name in entry)
    return [entry[f"{INNER_STAGE} {at}"] for at in range(1, count + 1)]


def _short_text(entry: dict[str, Any]) -> str:
    own = {name: value for name, value in entry.items() if not name.startswith(INNER_STAGE)}
    return printable(entry_text(own)[:200]) if own else "nothing"


def with_sources_of(ours: Fingerprint, saved: Fingerprint) -> Fingerprint:
    """`saved`, as if its named mixes had had the sources of `ours`. Those in both stay as saved."""
    entries: list[dict[str, Any]] = []
    mixes = (sources for _, sources in _nested(ours) if sources)
    for entry, theirs in _nested(saved):
        if not theirs:
            entries.append(entry)
            continue
        sources = {
            name: with_sources_of(mine, theirs[name]) if name in theirs else mine
            for name, mine in next(mixes, theirs).items()
        }
        for source in sources.values():
            entries += source
        entries.append({**entry, SOURCES: {name: len(each) for name, each in sources.items()}})
    return tuple(entries)


def _nested(entries: Fingerprint) -> list[_Nested]:
    """The entries outside named sources, each with the entries of its own sources, if it has any."""
    found = []
    end = len(entries)
    while end > 0:
        entry, end = entries[end - 1], end - 1
        sources: dict[str, Fingerprint] = {}
        for name, length in sorted(entry.get(SOURCES, {}).items(), reverse=True):
            sources[name], end = entries[end - length : end], end - length
        if sources:
            entry = {**entry, SOURCES: "by name"}
        found.append((entry, dict(reversed(sources.items()))))
    return found[::-1]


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
