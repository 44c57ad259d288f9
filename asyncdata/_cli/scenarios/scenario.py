"""What a benchmark runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asyncdata._dataset.dataset import Dataset


@dataclass(frozen=True)
class Scenario:
    """A timed step opens the pipeline afresh and reads `elements` of it with `async for`."""

    name: str
    build: Callable[[], Dataset[Any]]
    elements: int
