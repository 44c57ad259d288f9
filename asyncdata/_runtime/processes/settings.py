"""Settings outside a function that change its results, and that a fresh process would lack."""

from __future__ import annotations

import importlib
import locale
import sys
from contextvars import copy_context
from typing import Any

_HARMLESS_VARIABLES = ("decimal_context", "current_async_library_cvar")


def current_settings() -> dict[str, Any]:
    """Those that a worker takes over, as the calling thread has them."""
    found: dict[str, Any] = {"locale": locale.setlocale(locale.LC_ALL)}
    if (decimal := sys.modules.get("decimal")) is not None:
        found["decimal"] = decimal.getcontext().copy()
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "float32") and torch.get_default_dtype() != torch.float32:
        found["torch"] = torch.get_default_dtype()
    return found


def apply_settings(settings: dict[str, Any]) -> None:
    locale.setlocale(locale.LC_ALL, settings["locale"])
    if "decimal" in settings:
        importlib.import_module("decimal").setcontext(settings["decimal"])
    if "torch" in settings:
        importlib.import_module("torch").set_default_dtype(settings["torch"])


def has_context_variables() -> bool:
    """Whether a function on this thread can read any that a worker would not have."""
    return any(variable.name not in _HARMLESS_VARIABLES for variable in copy_context())
