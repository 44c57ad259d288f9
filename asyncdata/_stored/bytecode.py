"""The names that a function's code reads, writes and imports."""

from __future__ import annotations

import dis
import importlib.util
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF")
_ADDING = ("add", "append", "appendleft", "extend", "update")


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def cells_of(function: FunctionType) -> dict[str, Any]:
    """The cells of its closure, by variable name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def globals_read(code: CodeType) -> list[str]:
    steps = (step for each in with_inner(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def attributes_read(code: CodeType) -> list[str]:
    return sorted({name for each in with_inner(code) for name in each.co_names})


def imports(code: CodeType, package: str) -> set[str]:
    """The absolute names of what its import statements might import."""
    found = set()
    for each in with_inner(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError):  # A relative import with no package.
                    module = importlib.util.resolve_name("." * level.argval + step.argval, package)
                    found |= {module, *(f"{module}.{name}" for name in names.argval or ())}
    return found


class Uses:
    """How code uses outer variables and, as `.name`, attributes."""

    def __init__(self) -> None:
        self._kinds: defaultdict[str, set[str]] = defaultdict(set)

    def note(self, code: CodeType) -> None:
        for each in with_inner(code):
            steps = list(dis.get_instructions(each))
            # `a.b[c] += d` and `a.b.append(c)` start, in the source, where the load of `a` does.
            writes = {
                _start(s): "add" for s in steps if s.opname in _ATTRIBUTES and s.argval in _ADDING
            }
            writes |= {_start(s): "store" for s in steps if s.opname in _STORES}
            writes.pop(None, None)
            for step in steps:
                if step.opname in (*_VARIABLES, *_ATTRIBUTES):
                    name = step.argval if step.opname in _VARIABLES else f".{step.argval}"
                    self._kinds[name].add(writes.get(_start(step), "read"))

    def only_writes(self, name: str, value: object) -> bool:
        """Whether it is a counter or a log, which cannot change the output."""
        kinds = self._kinds.get(name, {"read"})
        return "read" not in kinds and (
            "add" not in kinds or isinstance(value, list | set | dict | deque)
        )


def _start(step: dis.Instruction) -> object:
    where = step.positions
    return None if where is None or where.col_offset is None else (where.lineno, where.col_offset)
