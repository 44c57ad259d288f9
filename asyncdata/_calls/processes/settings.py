"""Settings outside a function that change its results, and that a fresh process would lack."""

from __future__ import annotations

import importlib
import locale
import os
import sys
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any


def current_settings() -> dict[str, Any]:
    """Those that a worker takes over, as the calling thread has them."""
    found: dict[str, Any] = {"locale": locale.setlocale(locale.LC_ALL)}
    with suppress(OSError):  # It has been removed.
        found["folder"] = os.getcwd()
    if (decimal := sys.modules.get("decimal")) is not None:
        found["decimal"] = decimal.getcontext().copy()
    if hasattr(numpy := sys.modules.get("numpy"), "geterr"):
        found["numpy"] = numpy.geterr()  # type: ignore[union-attr]
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "float32") and torch.get_default_dtype() != torch.float32:
        found["torch"] = torch.get_default_dtype()
    return found


def apply_settings(settings: dict[str, Any], before: dict[str, Any]) -> None:
    """`before` is what an earlier iterator had this worker apply."""
    locale.setlocale(locale.LC_ALL, settings["locale"])
    if before and settings.get("folder") not in (None, before.get("folder")):
        os.chdir(settings["folder"])
    if "decimal" in settings:
        importlib.import_module("decimal").setcontext(settings["decimal"])
    if "raise" in [*settings.get("numpy", {}).values(), *before.get("numpy", {}).values()]:
        importlib.import_module("numpy").seterr(**settings["numpy"])
    if "torch" in settings or "torch" in before:
        torch = importlib.import_module("torch")
        torch.set_default_dtype(settings.get("torch", torch.float32))


def has_context_variables() -> bool:
    """Whether a function on this thread can read any of the user's, which a worker would not have."""
    unclaimed = set(copy_context())
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        if "-packages" in file or name.partition(".")[0] in sys.stdlib_module_names:
            unclaimed -= {each for each in list(vars(module).values()) if type(each) is ContextVar}
    return any(not each.name.startswith(("decimal", "numpy")) for each in unclaimed)
