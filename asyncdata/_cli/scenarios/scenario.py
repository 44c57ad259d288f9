"""What a benchmark runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asyncdata._dataset.dataset import Dataset


@dataclass(frozen=True)
class Settings:
    batch_size: int
    length: int = 0
    synthetic: bool = False
    files: tuple[str, Dataset[Any]] | None = None  # The user's own: their format and their reader.


@dataclass(frozen=True)
class Scenario:
    """A step is one batch or, if the pipeline makes none, `batch_size` elements."""

    name: str
    build: Callable[[Settings], Dataset[Any]]
    batch_size: int
    iterations: int = 200
    warmup_iterations: int = 20
    batched: bool = True
    reads_files: bool = False
    length: int | None = None  # For text.
