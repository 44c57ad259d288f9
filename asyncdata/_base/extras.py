"""Libraries that come with an extra."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any


def _missing(module: str, extra: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(
        f"this needs {module}: pip install 'asyncdata[{extra}]'", name=module
    )


def check_installed(module: str, extra: str) -> None:
    """For building a pipeline: importing can take long, so that is left to a thread."""
    if sys.modules.get(module) is None and importlib.util.find_spec(module) is None:
        raise _missing(module, extra)


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(module.partition(".")[0], extra) from error
