"""Making a mapping of a user's own type, with other values in it."""

from __future__ import annotations

from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

_SETTINGS = (type(None), int, float, str, bytes, type)


def converted(model: Any, data: dict[Any, Any]) -> Any:
    """For the same rows in another form, so the model's attributes all stay true."""
    return _made(model, data, _attributes(model))


def regrouped(models: Sequence[Any], data: dict[Any, Any]) -> Any:
    """For a batch of the models, or a row of one.

    It gets only the attributes that are plain values, and equal in all the models. Any other may
    describe one model's rows, as a tokenizer's encodings do.
    """
    first = models[0]
    if any(type(model) is not type(first) for model in models):
        return data
    others = [getattr(model, "__dict__", {}) for model in models[1:]]
    shared = {
        name: value
        for name, value in _attributes(first).items()
        if isinstance(value, _SETTINGS)
        and all(type(each.get(name)) is type(value) and each.get(name) == value for each in others)
    }
    return _made(first, data, shared)


def _attributes(model: Any) -> dict[str, Any]:
    """Those that do not store its items. For other mappings than these, that cannot be told."""
    if not isinstance(model, dict | UserDict):
        return {}
    stores = {*model, "data"} if isinstance(model, UserDict) else set(model)
    return {k: v for k, v in getattr(model, "__dict__", {}).items() if k not in stores}


def _made(model: Any, data: dict[Any, Any], attributes: dict[str, Any]) -> Any:
    """A plain dict, if there is no way to make the model's type hold exactly this data."""
    kind = type(model)
    if isinstance(model, WeakValueDictionary):  # It would drop the new values.
        return data
    first = (model.default_factory,) if isinstance(model, defaultdict) else ()
    ways: list[Callable[[], Any]] = [lambda: kind(*first, dict(data)), lambda: kind(**data)]
    if isinstance(model, dict | UserDict) and len(attributes) == len(_attributes(model)):
        ways.append(lambda: _without_constructor(model, data))
    for way in ways:
        with suppress(Exception):  # A constructor may take anything, and may change its values.
            made = way()
            if len(made) == len(data) and all(k in made and made[k] is v for k, v in data.items()):
                if attributes:
                    vars(made).update(attributes)
                return made
    return data


def _without_constructor(model: Any, data: dict[Any, Any]) -> Any:
    kind: Any = type(model)
    made = kind.__new__(kind)
    if isinstance(model, UserDict):
        vars(made)["data"] = dict(data)
        return made
    if isinstance(model, defaultdict):
        made.default_factory = model.default_factory
    base: Any = OrderedDict if isinstance(model, OrderedDict) else dict
    for key, value in data.items():
        base.__setitem__(made, key, value)
        if key in getattr(model, "__dict__", ()):  # The type mirrors its items as attributes.
            vars(made)[key] = value
    return made
