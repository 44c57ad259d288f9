"""Argument checks, run when a pipeline is built. Each message names the argument."""

from __future__ import annotations

import math
import numbers
import operator
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final, TypeVar

from asyncdata._base import limits

T = TypeVar("T")

AUTOTUNE: Final = -1


def integer(name: str, value: Any, minimum: int | None = None, maximum: int | None = None) -> int:
    if type(value) is int:
        number = value
    elif type(value) is not bool and hasattr(value, "__index__"):
        number = operator.index(value)
    else:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    if maximum is not None and number > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, not {number:,}")
    return number


def optional_integer(name: str, value: Any, minimum: int | None = None) -> int | None:
    return None if value is None else integer(name, value, minimum)


def tunable(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    number = integer(name, value, None, maximum)
    if number < minimum and number != AUTOTUNE:
        raise ValueError(f"{name} must be AUTOTUNE or at least {minimum}, not {number}")
    return number


def optional_tunable(name: str, value: Any) -> int | None:
    return None if value is None else tunable(name, value)


def concurrency(value: Any, executor: object = "auto") -> int | None:
    most = limits.CONCURRENCY if executor in ("auto", "inline", "thread") else limits.PROCESSES
    return None if value is None else tunable("concurrency", value, 1, most)


def integers(
    name: str, value: Any, minimum: int | None = None, maximum: int | None = None
) -> tuple[int, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes):
        raise TypeError(f"{name} must be a list of integers, not {type(value).__name__}")
    return tuple(integer(name, each, minimum, maximum) for each in value)


def names(name: str, value: Any) -> tuple[str, ...]:
    """One or more strings, in an order that matters."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | set | frozenset):
        raise TypeError(f"{name} must be a list of strings, not {type(value).__name__}")
    if not (found := tuple(str(instance(f"each of {name}", each, str)) for each in value)):
        raise ValueError(f"{name} must not be empty")
    return found


def in_fixed_order(value: Any) -> Any:
    """Sorts a set, whose order differs between processes. Ranks and saved states must agree on it."""
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value


def weights(name: str, value: Any) -> tuple[float, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        raise TypeError(f"{name} must be a list of numbers, not {type(value).__name__}")
    found = tuple(non_negative(name, each) for each in value)
    if not any(found):
        raise ValueError(f"{name} must hold a positive number")
    if math.isinf(sum(found)):
        raise ValueError(f"{name} are too large to add up: scale them down")
    return found


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if (number := real(name, value)) < 0:
        raise ValueError(f"{name} must not be negative, not {value}")
    return number


def positive(name: str, value: Any) -> float:
    if (number := real(name, value)) <= 0:
        raise ValueError(f"{name} must be positive, not {value}")
    return number


def instance(name: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def optional_instance(name: str, value: Any, kind: type[T]) -> T | None:
    return None if value is None else instance(name, value, kind)


def flag(name: str, value: Any) -> bool:
    return instance(name, value, bool)


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")
    return value


def local_folder(name: str, value: Any) -> str:
    """Its absolute path."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a local folder, not {type(value).__name__}")
    if "://" in (path := os.fspath(value)) or not path:
        raise ValueError(f"{name} must be a local folder")
    return os.path.abspath(os.path.expanduser(path))


def one_of(name: str, value: T, choices: Collection[Any]) -> T:
    if not any(value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
