"""Settings that apply to a whole pipeline."""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

from asyncdata._runtime import checks

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class OptimizationOptions:
    """Budgets for a pipeline. `None` means the default.

    `autotune_ram_budget` is the bytes that all buffers may hold together: by default half of the
    available memory. One element always passes, however large.
    """

    autotune_ram_budget: int | None = None

    def __post_init__(self) -> None:
        checks.optional_integer("autotune_ram_budget", self.autotune_ram_budget, 1)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings for a whole pipeline, given to `Dataset.with_options`. `None` means the default.

    `deterministic=False` lets concurrent stages deliver whatever is ready first, unless a stage
    says otherwise. `max_read_ahead` (1,024 by default) caps the elements that an iterator reads
    ahead of a fast consumer; 1 is strictly lazy.
    """

    deterministic: bool | None = None
    max_read_ahead: int | None = None
    optimization: OptimizationOptions = OptimizationOptions()

    def __post_init__(self) -> None:
        checks.optional_instance("deterministic", self.deterministic, bool)
        checks.optional_integer("max_read_ahead", self.max_read_ahead, 1)
        checks.instance("optimization", self.optimization, OptimizationOptions)


DEFAULT_OPTIONS = Options()


def merge(earlier: T, later: T) -> T:
    """Field by field, `later` wins wherever it is not None."""
    if later is None or later is DEFAULT_OPTIONS:
        return earlier
    if earlier is DEFAULT_OPTIONS or not is_dataclass(earlier):
        return later
    base: Any = earlier
    names = [field.name for field in fields(base)]
    merged: T = replace(base, **{n: merge(getattr(base, n), getattr(later, n)) for n in names})
    return merged
