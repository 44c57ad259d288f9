"""Looking at objects without running their code: a lazy proxy may connect when it is touched."""

from __future__ import annotations

import builtins
import enum
import importlib.util
import numbers
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from asyncdata._stored.code.uses import Import
from asyncdata._stored.modules import is_installed_spec, is_users

MISSING: Any = object()
_GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)
_AS_PLAIN: list[tuple[type, Callable[[Any], object]]] = [
    (str, str.__str__),
    (bytes, bytes),
    (numbers.Integral, int),
    (float, float),
    (numbers.Number, str),
]


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance` would ask the object for its `__class__`."""
    return issubclass(type(value), kinds)


def is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] == "asyncdata"


def own_attributes(value: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            slots = (each for each in vars(base).values() if type(each) is MemberDescriptorType)
            found |= {slot.__name__: attribute(value, slot.__name__) for slot in slots}
            found |= {name: attribute(value, name) for name in vars(base).get("_fields", ())}
    held = attribute(value, "__dict__")
    return found | held if is_a(held, dict) else found


def attribute(value: object, name: str) -> Any:
    """Never asks a `__getattr__`."""
    try:
        return object.__getattribute__(value, name)
    except Exception:
        return MISSING


def member(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(base)[name] for base in classes if name in vars(base)), MISSING)


def constant(value: Any) -> Any:
    """A string or a number as a plain value, whatever its class. MISSING for other objects."""
    if type(value) in (str, bytes, int, float, bool):
        return value
    if is_a(value, enum.Enum):
        return value._name_, None if (plain := constant(value._value_)) is MISSING else plain
    if is_a(value, getattr(sys.modules.get("numpy"), "bool_", ())):
        return bool(value)
    if type(value) in _GETTERS:
        return repr(value) if " at 0x" not in repr(value) else MISSING
    for kind, convert in _AS_PLAIN:
        if is_a(value, kind):
            with suppress(TypeError):  # NumPy's durations pass for integers.
                return convert(value)
    return MISSING


def imported(statement: Import, names: dict[str, Any]) -> Any:
    """What an import statement gives, if the module is the user's.

    The digest has to be the same before and after the function's first call, so this imports it.
    """
    top = statement.module.partition(".")[0]
    with suppress(Exception, SystemExit):  # The function itself will report it, if it gets there.
        if statement.level or _is_users_package(top):
            module, level, wanted, _ = statement
            return builtins.__import__(module, names, None, wanted, level)
    return MISSING


def _is_users_package(name: str) -> bool:
    if name in sys.modules:
        return is_users(name)
    spec = importlib.util.find_spec(name)
    return spec is not None and not is_installed_spec(spec)
