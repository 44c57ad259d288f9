"""Making a mapping of a user's own type, with other values in it."""

from __future__ import annotations

from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

_PLAIN_VALUES = (type(None), int, float, str, bytes, type)


def converted(original: Any, data: dict[Any, Any]) -> Any:
    """A mapping like the original, for the same rows in another form. It keeps all attributes."""
    return _with_items(original, data, _attributes(original))


def regrouped(originals: Sequence[Any], data: dict[Any, Any]) -> Any:
    """A mapping like the originals, for a batch of them or for a row of one.

    It gets only the attributes that are plain values, and equal in all the originals. Any other may
    describe one original's rows, as a tokenizer's encodings do.
    """
    first = originals[0]
    if any(type(original) is not type(first) for original in originals):
        return data
    others = [getattr(original, "__dict__", {}) for original in originals[1:]]
    shared = {
        name: value
        for name, value in _attributes(first).items()
        if isinstance(value, _PLAIN_VALUES)
        and all(type(each.get(name)) is type(value) and each.get(name) == value for each in others)
    }
    return _with_items(first, data, shared)


def _attributes(original: Any) -> dict[str, Any]:
    """The attributes that do not store its items. Only a dict's or a UserDict's can be told."""
    if not isinstance(original, dict | UserDict):
        return {}
    stores = {*original, "data"} if isinstance(original, UserDict) else set(original)
    return {k: v for k, v in getattr(original, "__dict__", {}).items() if k not in stores}


def _with_items(original: Any, data: dict[Any, Any], attributes: dict[str, Any]) -> Any:
    """A plain dict, if there is no way to make the original's type hold exactly this data."""
    kind = type(original)
    if isinstance(original, WeakValueDictionary):  # It would drop the new values.
        return data
    first = (original.default_factory,) if isinstance(original, defaultdict) else ()
    ways: list[Callable[[], Any]] = [lambda: kind(*first, dict(data)), lambda: kind(**data)]
    if isinstance(original, dict | UserDict) and len(attributes) == len(_attributes(original)):
        ways.append(lambda: _without_constructor(original, data))
    for way in ways:
        with suppress(Exception):  # A constructor may take anything, and may change its values.
            made = way()
            if len(made) == len(data) and all(k in made and made[k] is v for k, v in data.items()):
                if attributes:
                    vars(made).update(attributes)
                return made
    return data


def _without_constructor(original: Any, data: dict[Any, Any]) -> Any:
    kind: Any = type(original)
    made = kind.__new__(kind)
    if isinstance(original, UserDict):
        vars(made)["data"] = dict(data)
        return made
    if isinstance(original, defaultdict):
        made.default_factory = original.default_factory
    base: Any = OrderedDict if isinstance(original, OrderedDict) else dict
    for key, value in data.items():
        base.__setitem__(made, key, value)
        if key in getattr(original, "__dict__", ()):  # The type mirrors its items as attributes.
            vars(made)[key] = value
    return made
