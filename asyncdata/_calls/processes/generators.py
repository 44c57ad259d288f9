"""Random generators in worker processes, where copies of one would all give the same draws."""

from __future__ import annotations

import functools
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_MOST_OBJECTS = 5000
_MOST_PARTS = 64  # Of one list or dict, which may be a dataset's index.
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})


def _global_generators() -> dict[str, tuple[Any, Any]]:
    """For each library that is imported: the functions that get the state, and seed it afresh."""
    found: dict[str, tuple[Any, Any]] = {"random": (random.getstate, random.seed)}
    numpy: Any = sys.modules.get("numpy.random")
    torch: Any = sys.modules.get("torch")
    if hasattr(numpy, "seed"):
        found["numpy"] = (lambda: pickle.dumps(numpy.get_state(legacy=False)), numpy.seed)
    if hasattr(torch, "default_generator"):
        found["torch"] = (torch.initial_seed, torch.default_generator.seed)
    return found


class GlobalSeeds:
    """Undoes the seeds that modules set as they are imported, and keeps those that a resource sets."""

    def __init__(self) -> None:
        self._modules = 0
        self._kept: set[str] = set()

    def after_imports(self) -> None:
        if len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            for name, (_, seed) in _global_generators().items():
                if name not in self._kept:
                    seed()

    def states(self) -> dict[str, object]:
        return {name: state() for name, (state, _) in _global_generators().items()}

    def keep_changes_since(self, before: dict[str, object]) -> None:
        self._kept = {name for name, now in self.states().items() if before.get(name) != now}


def held_generators(function: Any) -> dict[str, str]:
    """The state of each generator that the function can reach, by the path that leads to it."""
    found: dict[str, str] = {}
    seen: set[int] = set()
    queue = deque([(_name(function), function)])
    while queue and len(seen) < _MOST_OBJECTS:
        path, value = queue.popleft()
        if type(value) not in _ATOMS and id(value) not in seen:
            seen.add(id(value))
            with suppress(Exception):  # A proxy may refuse to be looked at.
                if (state := _state(value)) is not None:
                    found[path] = repr(state)
                else:
                    queue += _parts(path, value)
    return found


def _name(function: Any) -> str:
    owner = getattr(function, "__self__", function)
    return owner.__name__ if isinstance(owner, FunctionType) else type(owner).__name__


def _state(value: Any) -> Any:
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if _is_a(value, "numpy.random", "Generator"):
        return value.bit_generator.state
    if _is_a(value, "numpy.random", "RandomState"):
        return value.get_state(legacy=False)
    return value.get_state().tolist() if _is_a(value, "torch", "Generator") else None


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, MethodType | BuiltinMethodType):
        yield path, value.__self__
        yield path, getattr(value, "__func__", None)
    elif isinstance(value, functools.partial):
        yield from ((_name(part), part) for part in (value.func, *value.args))
        yield from value.keywords.items()
    elif isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, dict):
        yield from ((f"{path}[{key!r}]", value[key]) for key in list(islice(value, _MOST_PARTS)))
    elif isinstance(value, list | tuple):
        yield from ((f"{path}[{at}]", part) for at, part in enumerate(value[:_MOST_PARTS]))
    elif not isinstance(value, ModuleType | type):
        fields = getattr(value, "__dict__", {})
        yield from ((f"{path}.{name}", part) for name, part in list(fields.items()))
        yield from ((f"{path}.{name}", part) for name, part in vars(type(value)).items())


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code, names = function.__code__, function.__globals__
    if "site-packages" in code.co_filename and not function.__closure__:
        return  # A library's own generators, as for names of temporary files, are not the data's.
    mentioned = _names_in(code)
    for name, value in ((name, names[name]) for name in mentioned if name in names):
        yield name, value
        file = isinstance(value, ModuleType) and vars(value).get("__file__")
        if file and not file.startswith((sys.prefix, sys.base_prefix)):  # As in `module.function`.
            yield from ((f"{name}.{n}", vars(value)[n]) for n in mentioned if n in vars(value))
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    yield from ((f"a default of {code.co_name}", each) for each in defaults)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # An empty cell.
            yield name, cell.cell_contents
