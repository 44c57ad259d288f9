"""Telling `sniffio` which async library runs. anyio asks it whenever it is installed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import Context, copy_context


def neutral_context() -> Context:
    """The caller's context variables, without its async library: our threads run another, or none."""
    context = copy_context()
    library = getattr(sys.modules.get("sniffio"), "current_async_library_cvar", None)
    if library is not None and library.get() is not None:
        context.run(library.set, None)
    return context


def call_as_asyncio(function: Callable[[], object]) -> None:
    """For anyio calls from a loop callback: sniffio recognises asyncio only inside a task."""
    local = getattr(sys.modules.get("sniffio"), "thread_local", None)
    if local is None:
        function()
        return
    before, local.name = local.name, "asyncio"
    try:
        function()
    finally:
        local.name = before
