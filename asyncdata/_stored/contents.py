"""A digest of a value and of all that it holds or reads by name.

Users' disk caches are found by it, so it must stay the same for the same value.
"""

from __future__ import annotations

import copyreg
import enum
import hashlib
import inspect
import io
import marshal
import os
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import partial
from itertools import chain
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from asyncdata._elements.arrays import is_tensor
from asyncdata._plan.identity import arguments_of
from asyncdata._plan.node import Node, Plan
from asyncdata._stored import bytecode
from asyncdata._stored.modules import is_installed, is_users
from asyncdata._stored.tags import tag_of

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
_MARSHAL_VERSION = 2  # Its bytes depend on values alone, not on which objects are shared.
# Objects of these modules coordinate or report. They do not decide what a function returns.
_INERT = ("_thread", "asyncio", "concurrent", "logging", "os", "threading", "tqdm")
_RUNS_UNSEEN_CODE = frozenset({"__import__", "eval", "exec", "import_module", "run_path"})


class _Named(NamedTuple):
    name: str  # Of a variable or, after a dot, of an attribute.
    value: Any


class _UsedModule(NamedTuple):
    module: ModuleType
    names: tuple[str, ...]  # The attributes that a function mentions.


def digest_of_values(value: Any) -> str:
    return Digester(lambda _: None).digest(value)


class Digester:
    """Its attributes say what else the digested values depend on. `on_text` sees every string."""

    def __init__(self, on_text: Callable[[str], object]) -> None:
        self.files: dict[str, str] = {}  # The user's modules that define something reached.
        self.imported: set[str] = set()  # Modules that are reached as a whole.
        self.opaque: set[str] = set()  # What could not be seen into.
        self._on_text = on_text
        self._uses = bytecode.Uses()
        self._only_written: list[_Named] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._open_sets: set[int] = set()

    def digest(self, value: Any) -> str:
        digest, stack = hashlib.sha256(), [value]  # No recursion, so no limit on the depth.
        while stack or (stack := self._read_by_later_code()):
            header, parts = self._open(stack.pop())
            digest.update(marshal.dumps((header, len(parts)), _MARSHAL_VERSION))
            if len(parts) == 1 and type(parts[0]) is memoryview:
                digest.update(parts[0] if parts[0].contiguous else parts[0].tobytes())
            elif _SCALARS.issuperset(map(type, parts)):
                digest.update(marshal.dumps(list(parts), _MARSHAL_VERSION))
                for text in parts:
                    if type(text) is str:
                        self._on_text(text)
            else:
                stack += reversed(parts)
        return digest.hexdigest()[:32]

    def _read_by_later_code(self) -> list[Any]:
        """The variables that seemed to be only written to, but that later code reads."""
        waiting, self._only_written = self._only_written, []
        self._only_written = [each for each in waiting if self._uses.only_writes(*each)]
        return [each for each in waiting if not self._uses.only_writes(*each)]

    def _open(self, value: Any) -> tuple[Any, Sequence[Any]]:
        """What to write for the value itself, and the parts that follow."""
        kind = type(value)
        if kind in _SCALARS or kind is memoryview:
            return "", [value]
        if kind is tuple:
            return "tuple", value
        if kind is _Named:
            if self._uses.only_writes(*value):  # Such as a counter of calls.
                self._only_written.append(value)
                return value.name, []
            return value.name, [value.value]
        if kind is _UsedModule:
            return "module", self._attributes_used(*value)
        if id(value) in self._seen:
            return self._seen[id(value)][0], []
        self._seen[id(value)] = (len(self._seen), value)  # Holding it keeps its id in use.
        try:
            return self._open_object(value)
        except Exception:
            self.opaque.add(f"a {kind.__module__}.{kind.__qualname__}")
            return kind.__qualname__, []

    def _open_object(self, value: Any) -> tuple[Any, Sequence[Any]]:
        kind = type(value)
        if isinstance(value, Plan):
            return "dataset", [value._node]
        if isinstance(value, Node):
            return "stage", [stage_values(value), *value.inputs]
        if isinstance(value, ModuleType):
            self.imported.add(value.__name__)
            self._note_file(vars(value))
            return value.__name__, []
        if isinstance(value, type):
            return self._class(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is CodeType:
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames)
            names = (value.co_names, value.co_freevars, value.co_exceptiontable)
            return (value.co_code, arguments, names), value.co_consts
        if kind.__module__.startswith("asyncdata."):
            own = arguments_of(value) if is_dataclass(value) else _attributes(value)
            return tag_of(kind), [getattr(value, "contents", own)]
        users = is_users(kind.__module__)
        more = [kind, *(_Named(f".{k}", v) for k, v in _attributes(value).items())] if users else []
        if (data := self._data(value)) is not None:
            return kind.__name__, [*data, *more] if more else data
        return ("object", more) if users else ("installed", [kind, *self._installed(value)])

    def _data(self, value: Any) -> Sequence[Any] | None:
        """The parts of a container or an array. None for any other object."""
        if isinstance(value, enum.Enum):
            return [value.name, value.value]
        if isinstance(value, dict):
            return [
                *chain.from_iterable(dict.items(value)),
                getattr(value, "default_factory", None),
            ]
        if isinstance(value, list | tuple | deque):
            return list(value)
        if isinstance(value, set | frozenset):  # Their order differs between processes.
            return [] if id(value) in self._open_sets else self._set_digests(value)
        if is_tensor(value):
            flat = value.detach().cpu().resolve_conj().contiguous().reshape(-1)
            return [
                str(value.dtype),
                tuple(value.shape),
                flat.view(sys.modules["torch"].uint8).numpy(),
            ]
        numpy: Any = sys.modules.get("numpy")
        if numpy is not None and isinstance(value, numpy.ndarray | numpy.generic):
            flat = numpy.ascontiguousarray(value).reshape(-1)
            is_raw = flat.nbytes and not flat.dtype.hasobject and flat.dtype.kind not in "UT"
            data = flat.view(numpy.uint8).data if is_raw else flat.tolist()
            return [str(value.dtype), value.shape, data, getattr(value, "mask", None)]
        for base in (str, bytes, int, float):
            if isinstance(value, base):
                return list(base.__getnewargs__(value))  # type: ignore[arg-type]
        return None

    def _set_digests(self, items: Any) -> list[Any]:
        self._open_sets.add(id(items))
        digests, seen = [], self._seen
        for item in items:
            self._seen = {}
            digests.append(self.digest(item).encode())
        self._seen = seen
        self._open_sets.remove(id(items))
        return sorted(digests)

    def _installed(self, value: Any) -> Sequence[Any]:
        """The parts of an object of an installed class: mostly, what pickle would store."""
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if inspect.isbuiltin(value):
            return [value.__qualname__, value.__self__]
        if isinstance(value, os.PathLike):
            return [os.fspath(value)]
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, ContextVar):
            return [value.name, value.get(None)]
        if isinstance(value, types.MappingProxyType):
            return [dict(value)]
        if isinstance(value, MemberDescriptorType | GetSetDescriptorType):
            return []
        for name in ("__wrapped__", "fget", "func"):  # Decorators that keep the user's function.
            if not isinstance(value, partial) and callable(wrapped := getattr(value, name, None)):
                return [wrapped]
        if frame := getattr(value, "gi_frame", None) or getattr(value, "ag_frame", None):
            return [frame.f_lasti, *self._code(frame.f_code, dict(frame.f_locals), frame.f_globals)]
        if type(value).__module__.partition(".")[0] in _INERT or any(
            value is s for s in (sys.stdout, sys.stderr)
        ):
            return []
        if isinstance(value, io.IOBase) and isinstance(path := getattr(value, "name", None), str):
            return [path]
        if type(value).__module__ == "itertools":  # Python 3.12 warns of their pickling.
            raise TypeError
        reduced = copyreg.dispatch_table.get(type(value), lambda it: it.__reduce_ex__(4))(value)
        if isinstance(reduced, str):
            return [getattr(value, "__module__", None), reduced]
        return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]

    def _class(self, kind: type) -> tuple[Any, Sequence[Any]]:
        if not is_users(kind.__module__):
            return self._installed_name(kind, kind.__module__), []
        self._note_file(getattr(sys.modules.get(kind.__module__), "__dict__", {}))
        members = sorted(vars(kind).items())
        for name, member in members:
            if isinstance(member, FunctionType) and name != "__init__":
                self._uses.note(member.__code__)
        used = [
            _Named(f".{name}", member)
            for name, member in members
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        ]
        return kind.__name__, [*kind.__bases__, *used]

    def _installed_name(self, value: Any, module: str) -> tuple[str, str]:
        package = module.partition(".")[0]
        self.imported.add(package)
        return package, tag_of(value) or value.__qualname__

    def _function(self, function: FunctionType) -> tuple[Any, Sequence[Any]]:
        code, cells = function.__code__, {}
        for name, cell in bytecode.cells_of(function).items():
            with suppress(ValueError):  # An empty cell.
                cells[name] = cell.cell_contents
        if not is_installed(code.co_filename):
            defaults = (function.__defaults__, function.__kwdefaults__, vars(function))
            return "function", [*self._code(code, cells, function.__globals__), *defaults]
        module = function.__module__ or ""
        is_fixed = "<locals>" not in function.__qualname__ and not is_users(module)
        known = self._installed_name(
            function, module if is_fixed else function.__globals__["__name__"]
        )
        return (module * (known[0] != "asyncdata"), known), [] if is_fixed else list(cells.values())

    def _code(self, code: CodeType, cells: dict[str, Any], names: dict[str, Any]) -> list[Any]:
        self._note_file(names)
        self.imported |= bytecode.imports(code, names.get("__package__") or "")
        if code.co_name != "__init__":
            self._uses.note(code)
        mentioned, read = tuple(bytecode.attributes_read(code)), bytecode.globals_read(code)
        for name in _RUNS_UNSEEN_CODE & {*read, *(set(mentioned) - {"eval", "exec"})}:
            self.opaque.add(f"the code that {code.co_name} runs through {name}")
        variables = {**{name: names[name] for name in read if name in names}, **cells}
        parts: list[Any] = [code, *(_Named(*pair) for pair in sorted(variables.items()))]
        parts += [
            _UsedModule(v, mentioned) for v in variables.values() if isinstance(v, ModuleType)
        ]
        if {"environ", "getenv"}.intersection(mentioned):
            texts = [*(c for inner in bytecode.with_inner(code) for c in inner.co_consts)]
            texts += variables.values()
            parts += [os.environ.get(text) for text in texts if type(text) is str]
        return parts

    def _attributes_used(self, module: ModuleType, names: tuple[str, ...]) -> list[Any]:
        """As in `package.module.function`. A module's source does not show values set later."""
        parts: list[Any] = []
        for name in names if is_users(module.__name__) else ():
            if isinstance(value := vars(module).get(name), ModuleType):
                parts += [value, _UsedModule(value, tuple(n for n in names if n != name))]
            elif name in vars(module):
                parts.append(_Named(f".{name}", value))
        return parts

    def _note_file(self, names: dict[str, Any]) -> None:
        if isinstance(file := names.get("__file__"), str) and not is_installed(file):
            self.files[names["__name__"]] = file


def stage_values(node: Node) -> tuple[Any, ...]:
    """What decides a stage's output, apart from its inputs."""
    written = node.written
    return () if written is None else (written.kind, *sorted(written.arguments().items()))


def _attributes(value: Any) -> dict[str, Any]:
    slots = [
        m
        for base in type(value).__mro__
        for m in vars(base).values()
        if type(m) is MemberDescriptorType
    ]
    found = {slot.__name__: getattr(value, slot.__name__, None) for slot in slots}
    return {
        name: part
        for name, part in sorted((found | getattr(value, "__dict__", {})).items())
        if not name.startswith("__")
    }
