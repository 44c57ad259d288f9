"""Loading a user's pipeline from `module:function` or `file.py:function`."""

from __future__ import annotations

import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from asyncdata._cli.arguments import UsageError
from asyncdata._dataset.dataset import Dataset

Target: TypeAlias = Callable[..., Any] | Dataset[Any]


def load(target: str) -> Target:
    place, _, name = target.rpartition(":")
    if not place or not name or (place.startswith(".") and not place.endswith(".py")):
        raise UsageError(f"{target!r} is not like module:function or file.py:function")
    if place.endswith(".py"):
        if not os.path.isfile(place):
            raise UsageError(f"there is no file {place!r}")
        sys.path.insert(0, os.path.dirname(os.path.abspath(place)))
        # Under a name that cannot be imported, so that its functions reach workers by value.
        names = runpy.run_path(place, run_name="<pipeline>")
    else:
        sys.path.insert(0, os.getcwd())
        try:
            names = vars(importlib.import_module(place))
        except ModuleNotFoundError as error:
            raise UsageError(f"cannot import {place!r}: {error}") from None
    found = names.get(name)
    if not callable(found) and not isinstance(found, Dataset):
        raise UsageError(f"{place} has no function {name!r}")
    return found  # type: ignore[no-any-return]


def takes(found: Target, name: str) -> bool:
    if isinstance(found, Dataset):
        return False
    parameters = inspect.signature(found).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def arguments_for(found: Target, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the settings that the function has parameters for."""
    if isinstance(found, Dataset):
        return {}
    given = {name: value for name, value in settings.items() if takes(found, name)}
    try:
        inspect.signature(found).bind(**given)
    except TypeError as error:
        raise UsageError(f"cannot call the pipeline's function: {error}") from None
    return given


async def build(found: Target, settings: Mapping[str, Any]) -> Dataset[Any]:
    if isinstance(found, Dataset):
        return found
    made = found(**arguments_for(found, settings))
    ds = await made if inspect.isawaitable(made) else made
    if not isinstance(ds, Dataset):
        raise UsageError(f"the function must return a Dataset, not {type(ds).__name__}")
    return ds
