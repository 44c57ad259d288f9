"""What a function's code does, reads and writes."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType

_LOADS = (
    "LOAD_GLOBAL",
    "LOAD_NAME",
    "LOAD_DEREF",
    "LOAD_FAST",
    "LOAD_FAST_CHECK",
    "LOAD_FAST_BORROW",
)
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_STORES_INSIDE = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
_CHANGING = frozenset(
    [
        "add",
        "append",
        "appendleft",
        "clear",
        "discard",
        "extend",
        "insert",
        "pop",
        "popleft",
        "put",
        "put_nowait",
        "remove",
        "setdefault",
        "update",
        "write",
    ]
)


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def globals_read(code: CodeType) -> list[str]:
    steps = (step for each in with_inner(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def attributes_read(code: CodeType) -> list[str]:
    return sorted({name for each in with_inner(code) for name in each.co_names})


def written(code: CodeType) -> set[str]:
    """The variables, and as `self.name` the attributes of self, that the code changes."""
    names: set[str] = set()
    for each in with_inner(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        # `a.b[c] = d` and `a.b.append(c)` start, in the source, where the load of `a` does.
        changed = {
            _start(step)
            for step in steps
            if step.opname in _STORES_INSIDE
            or (step.opname in _ATTRIBUTES and step.argval in _CHANGING)
        }
        for step, following in pairwise(steps):
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") or (
                step.opname in _LOADS and step.argval != "self" and _start(step) in changed
            ):
                names.add(step.argval)
            elif following.opname in (*_ATTRIBUTES, "STORE_ATTR") and _start(following) in changed:
                names.add(f"self.{following.argval}")
    return names


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def operations(code: CodeType) -> list[object]:
    """The code without its layout, comments and docstring."""
    return [
        (step.opname, operations(step.argval) if isinstance(step.argval, CodeType) else step.argval)
        for step in dis.get_instructions(code)
        if step.opname not in ("NOP", "EXTENDED_ARG")
    ]
