"""The key by which a journal finds the kept result of an input in a later process.

Journals store it, so it must stay the same for the same value. Values that compare equal but that a
function can tell apart, such as 1 and 1.0 or `Decimal("1")` and `Decimal("1.0")`, have different keys:
a missed result costs a call, and a wrong one spoils the output.
"""

from __future__ import annotations

import copyreg
import datetime
import enum
import marshal
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from hashlib import sha256
from types import BuiltinFunctionType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from asyncdata._stored import array_parts
from asyncdata._stored.modules import is_users

_SCALARS = frozenset({type(None), bool, int, float, complex, type(...)})
_ONLY_STR = frozenset({str})
_MARSHAL_VERSION = 2  # Its bytes depend on values alone, not on which objects are shared.
_LONG = 1 << 16  # Longer strings are hashed in pieces of this size, and never copied whole.
_MOST_REPEATS = 20_000


class _NoKeyError(TypeError):
    pass


def value_key(value: Any) -> bytes:
    """16 bytes. Object sharing, the order of dicts and sets, and memory layout do not count."""
    try:
        return _hash(_Encoder().encode(value))
    except RecursionError:
        raise TypeError("cannot make a key for a value that is nested this deeply") from None


def _hash(encoded: Any) -> bytes:
    return sha256(marshal.dumps(encoded, _MARSHAL_VERSION)).digest()[:16]


class _Encoder:
    """Turns a value into a scalar, or else a tuple that starts with what kind of value it is."""

    __slots__ = ("_cyclic", "_done", "_open", "_references", "_repeats")

    def __init__(self) -> None:
        self._open: dict[int, int] = {}  # The depth of each object that is being encoded.
        # These two hold their objects, which keeps the ids in use.
        self._done: dict[int, tuple[Any, Any]] = {}
        self._cyclic: dict[int, Any] = {}
        self._references = self._repeats = 0

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is str or kind is bytes:
            return value if len(value) <= _LONG else _long(value)
        at, opened = id(value), self._open
        if not opened:  # The outermost value cannot have been seen, and is hashed by the caller.
            opened[at] = 0
            return self._parts(value)
        if at in self._done:
            return self._done[at][0]
        if at in opened:
            self._references += 1
            return "cycle", len(opened) - opened[at]
        opened[at], references = len(opened), self._references
        encoded = "hash", _hash(self._parts(value))
        del opened[at]
        if references == self._references:
            self._done[at] = encoded, value
        else:  # It is in a cycle, so its encoding depends on the path to it and is not reused.
            self._repeats += at in self._cyclic
            self._cyclic[at] = value
            if self._repeats > _MOST_REPEATS:
                raise _NoKeyError("cannot make a key for a value with this many cycles")
        return encoded

    def _parts(self, value: Any) -> tuple[Any, ...]:
        kind: type = type(value)
        if kind is dict:
            return "dict", self._pairs(value)
        if kind is list or kind is tuple:
            plain = _SCALARS.issuperset(map(type, value))
            return kind.__name__, list(value if plain else map(self.encode, value))
        if kind is set or kind is frozenset:
            return kind.__name__, sorted([_hash(self.encode(item)) for item in value])
        if kind is array_parts.Buffer:
            return "buffer", sha256(value.data).digest()
        try:
            name, parts_of = _reader(kind)
            return "object", name, list(map(self.encode, parts_of(value)))
        except (_NoKeyError, RecursionError):
            raise
        except Exception as error:
            raise _NoKeyError(
                f"cannot make a key for a value of type {kind.__qualname__}: {error}"
            ) from error

    def _pairs(self, items: dict[Any, Any]) -> list[Any]:
        encode = self.encode
        if _ONLY_STR.issuperset(map(type, items)):
            return [(key, encode(items[key])) for key in sorted(items)]
        return sorted([_hash((encode(key), encode(part))) for key, part in items.items()])


def _long(text: Any) -> tuple[str, bytes]:
    if type(text) is bytes:
        return "bytes", sha256(text).digest()
    digest = sha256()
    for start in range(0, len(text), _LONG):
        digest.update(text[start : start + _LONG].encode("utf-8", "surrogatepass"))
    return "str", digest.digest()


def _name(named: Any) -> str:
    """The user's module may be `__main__` in one run only, and packages move their classes."""
    module = getattr(named, "__module__", None) or "builtins"
    package = "" if is_users(module) else module.partition(".")[0].lstrip("_")
    return f"{package}:{getattr(named, '__qualname__', None) or named.__name__}"


@lru_cache(maxsize=1024)
def _reader(kind: type) -> tuple[str, Callable[[Any], Iterable[Any]]]:
    """The name of a type in keys, and the function that gives the parts of its values."""
    if found := array_parts.reader(kind):
        return found
    if issubclass(kind, type):
        return "type", lambda value: [_name(value)]
    if issubclass(kind, getattr(sys.modules.get("pathlib"), "PurePath", ())):
        return "path", lambda value: [os.fspath(value)]
    for module, name, parts_of in _KNOWN:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return _name(kind), parts_of
    members = {name: each for base in reversed(kind.__mro__) for name, each in vars(base).items()}
    cached = {name for name, each in members.items() if isinstance(each, cached_property)}
    if "__pydantic_fields_set__" in members:
        return _name(kind), partial(_model_parts, cached)
    if "__dataclass_fields__" in members and not issubclass(kind, dict | list | BaseException):
        return _name(kind), partial(_dataclass_parts, cached)
    return _name(kind), _BUILT_IN.get(kind) or partial(_reduced_parts, cached)


def _without(names: set[str], attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in attributes.items() if name not in names}


def _dataclass_parts(cached: set[str], value: Any) -> list[Any]:
    """Also the fields that `==` passes over, since a function may well read them."""
    names = [name for name in value.__dataclass_fields__ if hasattr(value, name)]
    others = _without(cached | {"__orig_class__"}, getattr(value, "__dict__", {}))
    return [others | {name: getattr(value, name) for name in names}]


def _model_parts(cached: set[str], model: Any) -> list[Any]:
    return [_without(cached, vars(model)), model.__pydantic_extra__, model.__pydantic_private__]


def _reduced_parts(cached: set[str], value: Any) -> list[Any]:
    """What pickle would store."""
    reduce = copyreg.dispatch_table.get(type(value))
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced]
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if cached and type(state) is dict:
        state = _without(cached, state) or None
    pairs = list(pairs or ()) if isinstance(value, OrderedDict) else dict(pairs or ())
    maker = make.__name__ if isinstance(make, FunctionType) else make
    return [maker, arguments, state, list(items or ()), pairs]


def _function_parts(function: Any) -> list[Any]:
    if "<" in function.__qualname__:
        raise TypeError(f"{function.__qualname__} has no name that tells it from others like it")
    owner = getattr(function, "__self__", None)
    return [_name(function), None if isinstance(owner, ModuleType) else owner]


def _time_parts(value: Any) -> list[Any]:
    zone = getattr(value, "tzinfo", None)
    return [value.isoformat(), getattr(zone, "key", None) or getattr(zone, "zone", None)]


def _attributes(value: Any) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


# These pickle in an order, or in a form, that differs between processes or versions of Python.
_KNOWN: list[tuple[str, str, Callable[[Any], Iterable[Any]]]] = [
    ("enum", "Enum", lambda it: [it.value if isinstance(it, enum.Flag) else it.name]),
    ("datetime", "date", _time_parts),
    ("datetime", "time", _time_parts),
    ("decimal", "Decimal", lambda it: [str(it)]),
    ("fractions", "Fraction", lambda it: [it.numerator, it.denominator]),
    ("uuid", "UUID", lambda it: [it.int]),
    ("collections", "defaultdict", lambda it: [dict(it), _attributes(it)]),
    ("builtins", "set", lambda it: [set(it), _attributes(it)]),
    ("builtins", "frozenset", lambda it: [set(it), _attributes(it)]),
]
_BUILT_IN: dict[type, Callable[[Any], Iterable[Any]]] = {
    bytearray: lambda it: [array_parts.Buffer(it)],
    memoryview: lambda it: [it.format, it.shape, it.tobytes()],
    datetime.timedelta: lambda it: [it.days, it.seconds, it.microseconds],
    MappingProxyType: lambda it: [dict(it)],
    FunctionType: _function_parts,
    BuiltinFunctionType: _function_parts,
}
