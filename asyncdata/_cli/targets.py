"""Loading a user's pipeline from `module:function` or `file.py:function`."""

from __future__ import annotations

import importlib
import inspect
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from typing import Any

from asyncdata._cli.arguments import UsageError
from asyncdata._dataset.dataset import Dataset


def load(target: str) -> Callable[..., Any] | Dataset[Any]:
    place, _, name = target.rpartition(":")
    if not place or not name:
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


def takes(found: Callable[..., Any] | Dataset[Any], name: str) -> bool:
    return not isinstance(found, Dataset) and name in inspect.signature(found).parameters


async def build(
    found: Callable[..., Any] | Dataset[Any], settings: Mapping[str, Any]
) -> Dataset[Any]:
    """The function gets those of the settings that it has parameters for."""
    if isinstance(found, Dataset):
        return found
    signature = inspect.signature(found)
    given = {name: value for name, value in settings.items() if name in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise UsageError(f"cannot call the pipeline's function: {error}") from None
    made = found(**given)
    ds = await made if inspect.isawaitable(made) else made
    if not isinstance(ds, Dataset):
        raise UsageError(f"the function must return a Dataset, not {type(ds).__name__}")
    return ds
