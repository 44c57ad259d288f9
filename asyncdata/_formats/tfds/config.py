"""`ReadConfig` and `InputContext`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from asyncdata._base import checks
from asyncdata._plan.options import Options

SortPieces: TypeAlias = Callable[[list[dict[str, Any]]], list[dict[str, Any]]]


class Default(int):
    """A number that the user did not give."""


_DEFAULT_CYCLE = Default(16)


@dataclass(frozen=True)
class InputContext:
    """Which of several input pipelines this is. Each reads its own subset of the files.

    >>> config = ad.ReadConfig(input_context=ad.InputContext(num_input_pipelines=8, input_pipeline_id=3))
    """

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0

    def __post_init__(self) -> None:
        count = checks.integer("num_input_pipelines", self.num_input_pipelines, 1)
        if checks.integer("input_pipeline_id", self.input_pipeline_id, 0) >= count:
            raise ValueError(
                f"input_pipeline_id must be below {count}, not {self.input_pipeline_id}"
            )


def _warn_of_old_name() -> None:
    message = "interleave_parallel_reads is deprecated: use interleave_cycle_length"
    warnings.warn(message, DeprecationWarning, stacklevel=3)


@dataclass(init=False, slots=True)
class ReadConfig:
    """How `read_tfds` reads. It may be changed afterwards: a reader takes its values at once.

    `options` are applied over the defaults. `try_autocache` keeps a split of up to 250 MB in memory,
    if its files are not shuffled. The two `shuffle_` fields govern `shuffle_files`. The interleave
    lengths set the order. `input_context` picks this worker's files, after
    `experimental_interleave_sort_fn` has rearranged the list of `{"file", "skip", "take"}`.

    >>> config = ad.ReadConfig(shuffle_seed=0, interleave_cycle_length=4)
    """

    options: Options | None
    try_autocache: bool
    shuffle_seed: int | None
    shuffle_reshuffle_each_iteration: bool | None
    interleave_cycle_length: int
    interleave_block_length: int
    input_context: InputContext | None
    experimental_interleave_sort_fn: SortPieces | None

    def __init__(
        self,
        options: Options | None = None,
        try_autocache: bool = True,
        shuffle_seed: int | None = None,
        shuffle_reshuffle_each_iteration: bool | None = None,
        interleave_cycle_length: int = _DEFAULT_CYCLE,
        interleave_block_length: int = 16,
        input_context: InputContext | None = None,
        experimental_interleave_sort_fn: SortPieces | None = None,
        *,
        interleave_parallel_reads: int | None = None,
    ) -> None:
        if interleave_parallel_reads is not None:
            if not isinstance(interleave_cycle_length, Default):
                raise ValueError(
                    "give interleave_cycle_length or interleave_parallel_reads, not both"
                )
            _warn_of_old_name()
            interleave_cycle_length = interleave_parallel_reads
        self.options = options
        self.try_autocache = try_autocache
        self.shuffle_seed = shuffle_seed
        self.shuffle_reshuffle_each_iteration = shuffle_reshuffle_each_iteration
        self.interleave_cycle_length = interleave_cycle_length
        self.interleave_block_length = interleave_block_length
        self.input_context = input_context
        self.experimental_interleave_sort_fn = experimental_interleave_sort_fn
        self._check()

    @property
    def interleave_parallel_reads(self) -> int:
        _warn_of_old_name()
        return self.interleave_cycle_length

    @interleave_parallel_reads.setter
    def interleave_parallel_reads(self, value: int) -> None:
        _warn_of_old_name()
        self.interleave_cycle_length = value

    def _check(self) -> None:
        checks.optional_instance("options", self.options, Options)
        checks.flag("try_autocache", self.try_autocache)
        checks.optional_integer("shuffle_seed", self.shuffle_seed)
        checks.optional_instance(
            "shuffle_reshuffle_each_iteration", self.shuffle_reshuffle_each_iteration, bool
        )
        checks.integer("interleave_cycle_length", self.interleave_cycle_length, 1)
        checks.integer("interleave_block_length", self.interleave_block_length, 1)
        checks.optional_instance("input_context", self.input_context, InputContext)
        if self.experimental_interleave_sort_fn is not None:
            checks.function("experimental_interleave_sort_fn", self.experimental_interleave_sort_fn)
