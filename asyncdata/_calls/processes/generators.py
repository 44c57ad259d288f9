"""Random generators in worker processes, where copies of one would all give the same draws."""

from __future__ import annotations

import functools
import pickle
import random
import struct
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import shake_128
from importlib.machinery import PathFinder
from itertools import islice
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

# How far to search: objects in all, and parts of one list or dict, which may be a dataset's index.
_FOR_A_WARNING, _FOR_SEEDING = (5000, 64), (100_000, 1024)
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
_LIBRARIES = ("numpy.random", "torch")
_BITS_64, _BITS_128 = 2**64 - 1, 2**128 - 1
_SPREAD = 0x9E3779B97F4A7C15F39CC0605CEDC835  # An odd number of 128 bits.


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


class Reseeder:
    """Seeds the global generators of `random`, NumPy and torch, and those that `obj` holds now.

    Each gets a stream of its own. Users rely on a key's draws never changing.
    """

    def __init__(self, obj: Any) -> None:
        held = [
            generator for _, generator in _held(obj, *_FOR_SEEDING) if not _is_global(generator)
        ]
        self._seeders: dict[int, Callable[[int], object]] = {0: random.seed}
        self._seeders.update(enumerate(map(_seeder, held), 1 + len(_LIBRARIES)))
        self._missing = dict(enumerate(_LIBRARIES, 1))
        self._size = 8 * (1 + len(_LIBRARIES) + len(held))
        self._words = struct.Struct(f"<{self._size // 8}Q").unpack
        self._seeds: tuple[int, ...] = ()
        self._add_imported()

    def seed(self, key: int) -> None:
        """Only the key's lowest 64 bits count. Keys that are close give unrelated draws."""
        data = (key & _BITS_64).to_bytes(8, "little")
        self._seeds = seeds = self._words(shake_128(data).digest(self._size))
        if self._missing:
            _import_watch().latest = weakref.ref(self)
            self._add_imported()
        for stream, seeder in self._seeders.items():
            seeder(seeds[stream])

    def _add_imported(self) -> None:
        for stream, name in list(self._missing.items()):
            if (generator := _global_generator(name)) is not None:
                del self._missing[stream]
                self._seeders[stream] = seeder = _seeder(generator)
                if self._seeds:
                    seeder(self._seeds[stream])


class _ImportWatch:
    """Seeds a library that a call imports, or each worker's first call would be left to chance."""

    def __init__(self) -> None:
        self.latest: Callable[[], Reseeder | None] = lambda: None

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in _LIBRARIES else None
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_seed(module: ModuleType) -> None:
            run(module)
            if (reseeder := self.latest()) is not None:
                reseeder._add_imported()

        spec.loader.exec_module = run_and_seed
        return spec


@functools.cache
def _import_watch() -> _ImportWatch:
    sys.meta_path.insert(0, watch := _ImportWatch())
    return watch


def _global_generator(library: str) -> Any:
    if (module := sys.modules.get(library)) is None:
        return None
    if library == "torch":
        return getattr(module, "default_generator", None)
    return getattr(getattr(module, "mtrand", None), "_rand", None)


def _is_global(generator: Any) -> bool:
    python: Any = random.seed
    return any(generator is each for each in (python.__self__, *map(_global_generator, _LIBRARIES)))


def _seeder(generator: Any) -> Callable[[int], object]:
    """The quickest way to seed it from 64 bits."""
    if isinstance(generator, random.Random):
        return generator.seed
    if _is_a(generator, "torch", "Generator"):
        return generator.manual_seed  # type: ignore[no-any-return]
    is_legacy = _is_a(generator, "numpy.random", "RandomState")
    bits = generator._bit_generator if is_legacy else generator.bit_generator
    name = type(bits).__name__
    if is_legacy and name == "MT19937":
        return lambda seed: generator.seed(seed >> 32)  # An int may have only 32 bits.

    def set_state(seed: int) -> None:
        if name.startswith("PCG64"):  # Making a new one takes ten times as long.
            numbers = {"state": seed * _SPREAD & _BITS_128, "inc": _SPREAD}
            state = {"bit_generator": name, "state": numbers, "has_uint32": 0, "uinteger": 0}
        else:
            state = type(bits)(seed).state
        if is_legacy:
            generator.set_state(state)
        else:
            bits.state = state

    return set_state


def held_generators(function: Any) -> dict[str, str]:
    """The state of each generator that the function can reach, by the path that leads to it."""
    return {path: repr(_state(generator)) for path, generator in _held(function, *_FOR_A_WARNING)}


def _held(function: Any, most_objects: int, most_parts: int) -> list[tuple[str, Any]]:
    found = []
    seen: dict[int, Any] = {}  # Holding a value keeps its id in use.
    queue = deque([(_name(function), function)])
    while queue and len(seen) < most_objects:
        path, value = queue.popleft()
        if type(value) not in _ATOMS and id(value) not in seen:
            seen[id(value)] = value
            with suppress(Exception):  # A proxy may refuse to be looked at.
                if _state(value) is not None:
                    found.append((path, value))
                else:
                    queue += _parts(path, value, most_parts)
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


def _parts(path: str, value: Any, most_parts: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, MethodType | BuiltinMethodType):
        yield path, value.__self__
        yield path, getattr(value, "__func__", None)
    elif isinstance(value, functools.partial):
        yield from ((_name(part), part) for part in (value.func, *value.args))
        yield from value.keywords.items()
    elif isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, dict):
        yield from ((f"{path}[{key!r}]", value[key]) for key in list(islice(value, most_parts)))
    elif isinstance(value, list | tuple):
        yield from ((f"{path}[{at}]", part) for at, part in enumerate(value[:most_parts]))
    elif not isinstance(value, ModuleType | type):
        fields = getattr(value, "__dict__", {})
        yield from ((f"{path}.{name}", part) for name, part in list(fields.items()))
        for base in type(value).__mro__[:-1]:
            if base is not type(value) and _is_library(base) and "__slots__" not in vars(base):
                continue  # Its many methods would use up the search.
            for name, part in vars(base).items():
                is_slot = type(part) is MemberDescriptorType
                yield f"{path}.{name}", getattr(value, name, None) if is_slot else part


def _is_library(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return _is_standard(kind.__module__) or "-packages" in file


def _is_standard(module: str | None) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code, names = function.__code__, function.__globals__
    if (
        "site-packages" in code.co_filename or _is_standard(names.get("__name__"))
    ) and not function.__closure__:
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
