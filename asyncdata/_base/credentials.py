"""Recognising the secrets among storage options."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_SECRET = re.compile("key|secret|token|password|sas|authorization|account(?!_name)", re.IGNORECASE)

# Each secret that a reader in this process was given, with its option's name.
given: dict[str, str] = {}


def secrets_in(options: Mapping[Any, Any]) -> dict[str, str]:
    """Each secret, with its option's name."""
    found: dict[str, str] = {}
    for name, value in options.items():
        if isinstance(value, Mapping):
            found |= secrets_in(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET.search(str(name)):
            found[value] = str(name)
    return found
