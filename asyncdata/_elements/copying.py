"""Copies of elements that are handed out more than once.

Otherwise a later stage that works in place would change the next epoch's data. `copy.deepcopy`
will not do: it copies a model that an element refers to, and refuses an element that holds a lock.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
from array import array
from collections import UserDict, UserList, deque
from functools import lru_cache
from io import BytesIO, StringIO
from operator import is_
from types import MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from asyncdata._elements import tables
from asyncdata._elements.arrays import is_tensor

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
_CONTAINERS = (dict, list, set, deque, bytearray, array, UserDict, UserList, SimpleNamespace)
# Apart from the containers and arrays, these packages' objects are immutable, or are not data.
_SHARED = sys.stdlib_module_names | {"asyncdata", "jax", "jaxlib", "numpy", "pyarrow", "torch"}
_NEUTRAL_BASES = frozenset({"abc", "collections.abc", "typing"})
_TOOL_METHODS = ("__call__", "__next__", "__anext__", "__enter__", "__aenter__", "__del__", "close")

_TAKING_SNAPSHOTS = 0  # A flag that is kept in `_Seen`, under a key that no id can be.
_Seen = dict[int, Any]  # The copies made so far within one element, by the original's id.


class _Snapshot(NamedTuple):
    """Stands for an object that is compared by identity, such as a label, and holds only scalars."""

    original: Any
    copy: Any


def copies(values: list[Any]) -> list[Any]:
    if _IMMUTABLE.issuperset(map(type, values)):
        return values.copy()
    return [_copy(value, {}) for value in values]


def snapshots(values: list[Any]) -> list[Any]:
    """As `copies`, but the `copies` of these give back the user's own object while it is unchanged."""
    if _IMMUTABLE.issuperset(map(type, values)):
        return values.copy()
    return [_copy(value, {_TAKING_SNAPSHOTS: True}) for value in values]


def _copy(value: Any, seen: _Seen) -> Any:
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if (other := seen.get(id(value))) is not None:
        return other
    if kind is dict:
        other = seen[id(value)] = {}
        for key, part in value.items():
            other[key] = part if type(part) in _IMMUTABLE else _copy(part, seen)
    elif kind.__name__ == "ndarray" and not value.dtype.hasobject:
        other = seen[id(value)] = value.copy()
    elif kind is list:
        other = seen[id(value)] = value.copy()
        if not _IMMUTABLE.issuperset(map(type, value)):
            other[:] = [_copy(part, seen) for part in value]
    else:
        try:
            other = _copy_other(value, seen)
        except MemoryError:
            raise
        except Exception:  # What cannot be copied is shared.
            other = value
        seen[id(value)] = other
    return other


def _copy_other(value: Any, seen: _Seen) -> Any:
    kind: Any = type(value)
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, (numpy.ndarray, numpy.void)):
        other = value.copy()
        if value.dtype.hasobject:
            _copy_objects_in(numpy.asarray(other), seen)
        return other
    if kind is _Snapshot:
        return value.original if vars(value.original) == vars(value.copy) else copy.copy(value.copy)
    if isinstance(value, tuple):
        parts = [_copy(part, seen) for part in value]
        return tuple(parts) if kind is tuple else _copy_tuple_subclass(value, parts, seen)
    if is_tensor(value):
        is_parameter = isinstance(value, sys.modules["torch"].nn.Parameter)  # `clone` drops that.
        return kind(value.detach().clone(), value.requires_grad) if is_parameter else value.clone()
    if tables.is_pandas(value):
        return _copy_pandas(value, seen)
    if isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ())):
        return _copy_image(value)
    if kind is MappingProxyType:
        return MappingProxyType({key: _copy(part, seen) for key, part in value.items()})
    if kind in (BytesIO, StringIO):
        return copy.copy(value)
    if isinstance(value, _CONTAINERS) or dataclasses.is_dataclass(kind):
        return _copy_object(value, seen)
    if _is_shared(kind):
        return value
    if hasattr(kind, "__deepcopy__"):
        return copy.deepcopy(value)
    # With no attributes, it is a marker that is compared by identity, or an extension's object.
    has_state = getattr(value, "__dict__", None) or _slots(kind)
    if not has_state or _is_tool(kind):
        return value
    by_identity = _TAKING_SNAPSHOTS in seen and kind.__eq__ is object.__eq__ and not _slots(kind)
    if by_identity and _IMMUTABLE.issuperset(map(type, vars(value).values())):
        return _Snapshot(value, copy.copy(value))
    return _copy_object(value, seen)


@lru_cache(1024)
def _is_shared(kind: type) -> bool:
    modules = {base.__module__ for base in kind.__mro__[:-1]} - _NEUTRAL_BASES
    return any(module.partition(".")[0] in _SHARED for module in modules)


@lru_cache(1024)
def _is_tool(kind: type) -> bool:
    """Whether it is not data, but such a thing as a model, a tokenizer, a client or a file."""
    return any(name in vars(base) for base in kind.__mro__ for name in _TOOL_METHODS)


@lru_cache(1024)
def _slots(kind: type) -> list[Any]:
    declaring = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [m for base in declaring for m in vars(base).values() if type(m) is MemberDescriptorType]


def _copy_tuple_subclass(value: Any, parts: list[Any], seen: _Seen) -> Any:
    """It avoids the class's constructor, which may take anything but a list of the parts."""
    try:
        other = seen[id(value)] = tuple.__new__(type(value), parts)
    except (
        TypeError
    ):  # A type written in C. It may have fields beyond its items, as `os.stat`'s has.
        return value if all(map(is_, parts, value)) else type(value)(parts)
    for name, part in getattr(value, "__dict__", {}).items():
        vars(other)[name] = _copy(part, seen)
    return other


def _copy_object(value: Any, seen: _Seen) -> Any:
    other = seen[id(value)] = copy.copy(value)
    if other is value:
        return value
    if isinstance(value, dict):
        for key, part in dict.items(value):
            dict.__setitem__(other, key, _copy(part, seen))
    elif isinstance(value, list | deque):
        for at, part in enumerate(value):
            other[at] = _copy(part, seen)
    if (attributes := getattr(value, "__dict__", None)) is not None:
        if attributes is value:  # A dict whose items are its attributes.
            object.__setattr__(other, "__dict__", other)
        else:
            vars(other).update({name: _copy(part, seen) for name, part in attributes.items()})
    for slot in _slots(value.__class__):
        if hasattr(value, slot.__name__):
            slot.__set__(other, _copy(slot.__get__(value), seen))
    return other


def _copy_objects_in(values: Any, seen: _Seen) -> None:
    for name in values.dtype.names or ():
        _copy_objects_in(values[name], seen)
    if values.dtype.kind == "O":
        for at in sys.modules["numpy"].ndindex(values.shape):
            values[at] = _copy(values[at], seen)


def _copy_pandas(value: Any, seen: _Seen) -> Any:
    """A deep copy by pandas still shares the Python objects in its cells."""
    other = value.copy()
    if tables.is_frame(value):
        for at, dtype in enumerate(value.dtypes):
            if dtype == "object":
                other.isetitem(at, _copy_pandas(value.iloc[:, at], seen))
    elif value.dtype == "object":
        for at, part in enumerate(value):
            other.array[at : at + 1] = sys.modules["numpy"].fromiter([_copy(part, seen)], object)
    return other


def _copy_image(image: Any) -> Any:
    """`Image.copy` would change its class, and drop its format and file name."""
    if getattr(image, "is_animated", False):  # A copy would have only the current frame.
        return image
    other = copy.deepcopy(image)
    for name, part in vars(image).items():
        if name not in ("fp", "_fp"):
            vars(other).setdefault(name, part)
    return other
