"""Settings that apply to a whole pipeline."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

from asyncdata._base import checks

T = TypeVar("T")


def _check_flags(options: Any) -> None:
    for field in fields(options):
        if field.type == "bool | None":
            checks.optional_instance(field.name, getattr(options, field.name), bool)


@dataclass(frozen=True, kw_only=True)
class MapVectorizationOptions:
    """`enabled` turns `map(f).batch(n)` into `batch(n).map(f)`, where `f` can take a batch.

    With `use_choose_fastest`, both forms are timed on the first batches, and the faster is kept.

    >>> rewrites = ad.OptimizationOptions(map_vectorization=ad.MapVectorizationOptions(enabled=True))
    >>> ds = ad.range(8).map(np.sqrt).batch(4).with_options(ad.Options(optimization=rewrites))
    >>> "map_vectorization" in ds.explain()
    True
    """

    enabled: bool | None = None
    use_choose_fastest: bool | None = None

    def __post_init__(self) -> None:
        _check_flags(self)


@dataclass(frozen=True, kw_only=True)
class OptimizationOptions:
    """How a pipeline is rewritten and tuned. `None` means the default. Nothing here changes the output.

    Each rewrite has a field, and `Dataset.explain` shows which apply. On by default are
    `noop_elimination`, `map_and_batch_fusion`, `shuffle_and_repeat_fusion` and
    `reorder_data_discarding_ops`; `apply_default_optimizations=False` leaves only those set to True.

    With `autotune`, which is on by default, each `AUTOTUNE` follows the measured latencies by hill
    climbing; off, it means a fixed value. `autotune_buffers` tunes concurrency and buffers together,
    by gradient descent, and puts a prefetch after each concurrent stage with no `buffer_size`.

    `autotune_cpu_budget` is the cores that tuned calls may really use, and `autotune_ram_budget` the
    bytes that all buffers may hold, though one element always passes. By default they are this
    process's cores and half of the available memory, shared among the ranks on this machine.

    >>> budget = ad.OptimizationOptions(autotune_ram_budget=2 * 2**30)
    >>> ds = ad.range(100).prefetch().with_options(ad.Options(optimization=budget))
    """

    apply_default_optimizations: bool | None = None
    autotune: bool | None = None
    autotune_buffers: bool | None = None
    autotune_cpu_budget: float | None = None
    autotune_ram_budget: int | None = None
    filter_fusion: bool | None = None
    filter_with_random_uniform_fusion: bool | None = None
    hoist_random_uniform: bool | None = None
    map_and_batch_fusion: bool | None = None
    map_and_filter_fusion: bool | None = None
    map_fusion: bool | None = None
    map_parallelization: bool | None = None
    map_vectorization: MapVectorizationOptions = MapVectorizationOptions()
    noop_elimination: bool | None = None
    parallel_batch: bool | None = None
    reorder_data_discarding_ops: bool | None = None
    shuffle_and_repeat_fusion: bool | None = None

    def __post_init__(self) -> None:
        checks.optional_integer("autotune_ram_budget", self.autotune_ram_budget, 1)
        if self.autotune_cpu_budget is not None:
            checks.positive("autotune_cpu_budget", self.autotune_cpu_budget)
        checks.instance("map_vectorization", self.map_vectorization, MapVectorizationOptions)
        _check_flags(self)


@dataclass(frozen=True)
class FileCache:
    """Keeps the fetched byte ranges of remote files in the local folder `path`, up to `max_bytes`.

    Give it to `Options`. All processes that name the folder share it. An object's version is checked
    each time that it is opened. Of data that does not fit, the same part stays from epoch to epoch.

    >>> options = ad.Options(file_cache=ad.FileCache("file-cache", max_bytes=200 * 2**30))
    >>> lines = ad.read_text("s3://bucket/corpus/").with_options(options)
    """

    path: str | os.PathLike[str]
    max_bytes: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", checks.local_folder("path", self.path))
        object.__setattr__(self, "max_bytes", checks.integer("max_bytes", self.max_bytes, 1))


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings for a whole pipeline, given to `Dataset.with_options`. `None` means the default.

    `deterministic=False` lets concurrent stages deliver whatever is ready first, unless a stage
    says otherwise. `max_read_ahead` (1,024 by default) caps the elements that an iterator reads
    ahead of a fast consumer; 1 is strictly lazy. With `check_replay=False`, a restore goes on even if
    an iterable that it opens again starts with other elements than it gave before the save.
    With a `file_cache`, readers keep what they fetch from stores on a local disk.

    >>> ds = ad.range(3).map(str, concurrency=3).with_options(ad.Options(deterministic=False))
    >>> sorted(ds)
    ['0', '1', '2']
    """

    deterministic: bool | None = None
    max_read_ahead: int | None = None
    optimization: OptimizationOptions = OptimizationOptions()
    check_replay: bool | None = None
    file_cache: FileCache | None = None

    def __post_init__(self) -> None:
        checks.optional_instance("file_cache", self.file_cache, FileCache)
        _check_flags(self)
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
