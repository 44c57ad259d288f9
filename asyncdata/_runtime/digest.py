"""A digest of all that decides a plan's or a function's output.

Disk caches that users have stored are found by it, so for the same plan it must never change.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import importlib.util
import inspect
import io
import os
import pickle
import sys
import sysconfig
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from stat import S_ISREG
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from asyncdata._runtime import bytecode
from asyncdata._runtime.node import Node, Plan
from asyncdata._runtime.pickling import dumps

_ATOMS = frozenset({type(None), bool, int, float, complex, bytes, range, type(...)})
_DEEPEST = 60
_LONGEST_PATH = 4096


def deep_digest(value: Any) -> str:
    digest = _Digest()
    digest.add(value)
    return digest.hash.hexdigest()[:32]


def _is_library(module: str | None) -> bool:
    """Installed code counts by its name, and the user's own by what it does."""
    if (module or "").partition(".")[0] in ("asyncdata", *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    installed = "site-packages" in file or file.startswith(sysconfig.get_path("purelib"))
    return installed and module != "__main__"


def _methods(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        if not _is_library(base.__module__):
            for name, member in sorted(vars(base).items()):
                yield name, getattr(member, "__func__", None) or getattr(member, "fget", member)


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._open: list[int] = []
        self._code_seen: dict[int, Any] = {}
        self._uses = bytecode.Uses()
        self._sources: list[Any] = []

    def _word(self, *parts: object) -> None:
        self.hash.update(ascii(parts).encode())

    def add(self, value: Any) -> None:
        if type(value) in _ATOMS:
            self._word(value)
        elif isinstance(value, str | os.PathLike):
            self._text(str(os.fspath(value)))
        elif id(value) in self._open or len(self._open) > _DEEPEST:
            self._word("again")
        else:
            self._open.append(id(value))
            self._compound(value)
            self._open.pop()

    def _all(self, label: str, values: Any) -> None:
        values = list(values)
        self._word(label, len(values))
        if _ATOMS.issuperset(map(type, values)):
            self._word(values)
        else:
            for value in values:
                self.add(value)

    def _text(self, text: str) -> None:
        """A string that names a file stands for that file's size and time too."""
        self._word(text)
        if len(text) < _LONGEST_PATH and ("." in text or os.sep in text):
            with suppress(OSError, ValueError):
                if S_ISREG((status := os.stat(text)).st_mode):
                    self._word(status.st_size, status.st_mtime_ns)

    def _compound(self, value: Any) -> None:
        if isinstance(value, Plan):
            self.add(value._node)
        elif isinstance(value, Node):
            self._sources.append(getattr(value, "source", None))
            if value.signature:
                self._all(value.signature, value.contents)
            for each in value.inputs:
                self.add(each)
        elif isinstance(value, list | tuple):
            self._all("list" if isinstance(value, list) else "tuple", value)
        elif isinstance(value, dict):
            self._all("dict", value.items())
        elif isinstance(value, set | frozenset):  # Their order differs between processes.
            self._word("set", sorted(map(deep_digest, value)))
        elif isinstance(value, enum.Enum):
            self._all(type(value).__qualname__, [value.value])
        elif isinstance(value, functools.partial):
            self._all("partial", [value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            self._all("method", [value.__func__, value.__self__])
        elif isinstance(value, FunctionType | type | ModuleType):
            self._code(value)
        elif inspect.isbuiltin(value):
            self._all(value.__qualname__, [value.__self__])
        elif hasattr(type(value), "__array__") and hasattr(value, "dtype"):
            self._array(value)
        else:
            self._object(value)

    def _array(self, value: Any) -> None:
        import numpy as np

        try:
            array = np.asarray(value)
        except Exception:  # A tensor on a device, say.
            array = np.asarray(value.tolist())
        self._word(str(array.dtype), array.shape)
        if array.dtype.hasobject or array.dtype.kind == "U":
            self._all("array", array.ravel().tolist())
        elif array.nbytes:
            self.hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _code(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            self._word(value.__name__)
            return
        library = _is_library(value.__module__)
        self._word(value.__qualname__ if library else value.__name__)
        if id(value) in self._code_seen:
            return
        self._code_seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._function(value, library and "__wrapped__" not in vars(value))
        elif not library:
            members = list(_methods(value))
            for name, member in members:
                if isinstance(member, FunctionType) and name != "__init__":
                    self._uses.note(member.__code__)
            for name, member in members:
                data = not (name.startswith(("__", "_abc_")) or hasattr(member, "__get__"))
                if isinstance(member, FunctionType) or (data and self._counts(name, member)):
                    self._all(name, [member])

    def _counts(self, attribute: str, value: Any) -> bool:
        return not self._uses.only_writes(f".{attribute}", value)

    def _function(self, function: FunctionType, library: bool) -> None:
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # An empty cell.
                cells[name] = cell.cell_contents
        if library:
            self._all("closure", cells.values())
        else:
            self._all("defaults", [function.__defaults__, function.__kwdefaults__])
            self._user_code(code, cells, function.__globals__)

    def _user_code(self, code: CodeType, outer: dict[str, Any], names: dict[str, Any]) -> None:
        self._all("code", bytecode.operations(code))
        self._all("imports", map(_own_file, bytecode.imports(code)))
        outer = {**{n: names[n] for n in bytecode.globals_read(code) if n in names}, **outer}
        here = bytecode.Uses()
        here.note(code)
        if code.co_name != "__init__":
            self._uses.note(code)
        for name, value in sorted(outer.items()):
            if not here.only_writes(name, value):
                self._all(name, [value])
            if isinstance(value, ModuleType) and not _is_library(value.__name__):
                used = [n for n in bytecode.attributes_read(code) if n in vars(value)]
                self._all(
                    "module", [vars(value)[n] for n in used if self._counts(n, vars(value)[n])]
                )

    def _object(self, value: Any) -> None:
        kind = type(value)
        if kind.__module__.startswith("asyncdata"):
            self._all("own", getattr(value, "contents", None) or _fields(value).values())
            return
        self.add(kind)
        if not _is_library(kind.__module__):
            self._all(
                "object", [pair for pair in sorted(_fields(value).items()) if self._counts(*pair)]
            )
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            self.add(value.__wrapped__)
        elif isinstance(value, Mapping) or dataclasses.is_dataclass(value):
            self._all("dict", (value if isinstance(value, Mapping) else _fields(value)).items())
        elif isinstance(value, Iterator | AsyncIterator):
            self._iterator(value)
        else:
            with suppress(Exception):  # A lock or a client counts by its type alone.
                self.hash.update(_pickled(value))

    def _iterator(self, value: Any) -> None:
        if frame := getattr(value, "gi_frame", None) or getattr(value, "ag_frame", None):
            self._user_code(frame.f_code, dict(frame.f_locals), frame.f_globals)
        elif isinstance(getattr(value, "name", None), str):
            self.add(value.name)
        elif type(value).__module__ == "builtins" and "__reduce__" in vars(type(value)):
            self.add(value.__reduce__()[1:])
        elif any(value is source for source in self._sources):
            raise ValueError(
                f"a disk cache cannot tell one {type(value).__name__} from another: give "
                "from_iterable a function that returns it"
            )


def _own_file(module: str) -> str | None:
    """For a module that a function imports when it runs."""
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top := module.partition(".")[0])
        if (
            spec
            and spec.origin
            and top not in sys.stdlib_module_names
            and "site-packages" not in spec.origin
        ):
            return None if top == "asyncdata" else spec.origin
    return None


def _fields(value: Any) -> dict[str, Any]:
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return {**found, **getattr(value, "__dict__", {})}


def _pickled(value: Any) -> bytes:
    try:
        pickler = pickle.Pickler(buffer := io.BytesIO(), 5)
        pickler.fast = True  # No memo, which would make the bytes depend on object identities.
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError, ValueError, RecursionError):
        return dumps(value)
    return buffer.getvalue()
