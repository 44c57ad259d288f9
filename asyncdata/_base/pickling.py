"""Pickling what users make: their functions, elements and exceptions."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from functools import cache
from typing import Any

from asyncdata._base.reducers import reduce_element

_CLASS_SETSTATE = "_class_setstate"  # cloudpickle's function that sets a class's attributes.


def dumps(value: Any) -> bytes:
    import cloudpickle

    data: bytes = cloudpickle.dumps(value, 5)
    return data


@cache
def element_pickler() -> Any:
    """The pickler's class. It is made on first use, since importing cloudpickle is slow."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = reduce_element(value)
            return super().reducer_override(value) if reduced is NotImplemented else reduced

    return Pickler


def dump_element(value: Any) -> bytes:
    element_pickler()(file := io.BytesIO(), 5).dump(value)
    return file.getvalue()


class Unpickler(pickle.Unpickler):
    """Leaves a class that already exists in this process as it is.

    cloudpickle would replace the methods of a script's class with copies that lack its globals.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != _CLASS_SETSTATE:
            return found

        def fill(kind: type, state: Any) -> Any:
            exists = state[0].keys() - {"__slotnames__"} <= vars(kind).keys()  # Pickling adds that.
            return kind if exists else found(kind, state)

        return fill


def loads(data: bytes, buffers: list[Any] | None = None) -> Any:
    if _CLASS_SETSTATE.encode() not in data:
        return pickle.loads(data, buffers=buffers)
    return Unpickler(io.BytesIO(data), buffers=buffers).load()


def survives(value: Any) -> bool:
    """Whether it can be pickled and unpickled."""
    with suppress(Exception):
        loads(dumps(value))
        return True
    return False


def rebuild_error(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    object.__setattr__(error, "args", args)
    vars(error).update(attributes)
    return error


class _Rebuilt:
    """Unpickles as an error, without its constructor."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild_error, self._parts


def _without_constructor(kind: type[BaseException], error: BaseException) -> _Rebuilt:
    args = error.args if survives(error.args) else (str(error),)
    if kind is not type(error):
        args = (f"{type(error).__qualname__}: {error}",)
    attributes = {name: value for name, value in vars(error).items() if survives(value)}
    return _Rebuilt(kind, args, attributes)


def without_attributes(error: BaseException, message: str) -> Any:
    """What to pickle so as to get back an error with that message alone, of its type if possible."""
    with suppress(Exception):
        if message in str(loads(dumps(bare := _Rebuilt(type(error), (message,), {})))):
            return bare
    return _Rebuilt(RuntimeError, (f"{type(error).__qualname__}: {message}",), {})


def portable(error: BaseException) -> Any:
    """What to pickle so as to get this error back: its message, and its type where possible.

    Pickle calls the constructor with `args`, which fails or garbles the message for many classes.
    """
    for candidate in (error, _without_constructor(type(error), error)):
        with suppress(Exception):
            copy = loads(dumps(candidate))
            if _outline(copy) == _outline(error):
                return candidate
    return _without_constructor(RuntimeError, error)


def _outline(error: BaseException) -> tuple[Any, ...]:
    return type(error), str(error), getattr(error, "__notes__", None)
