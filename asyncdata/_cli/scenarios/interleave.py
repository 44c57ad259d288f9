"""tf.data's interleave benchmark: an endless input, interleaved over fake files of 100 elements."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from asyncdata._cli.scenarios.scenario import Scenario, Settings
from asyncdata._dataset import sources
from asyncdata._dataset.dataset import Dataset

FILE_LENGTH = 100


def local_file(_: int) -> Dataset[int]:
    return sources.range(FILE_LENGTH)


async def remote_file(_: int) -> AsyncIterator[int]:
    """100 ms to open, and 1 ms before each element and before the end, as in tf.data's."""
    await asyncio.sleep(0.101)
    for element in range(FILE_LENGTH):
        yield element
        await asyncio.sleep(0.001)


def pipeline(
    file: Any, cycle_length: int, variant: str, concurrency: int, _: Settings
) -> Dataset[int]:
    endless = sources.range(1).repeat()
    if variant == "experimental_parallel":
        return endless.parallel_interleave(file, cycle_length)
    parallel = variant == "core_parallel"
    return endless.interleave(file, cycle_length, concurrency=concurrency if parallel else None)


def scenarios() -> Iterator[Scenario]:
    parallel = ("core_parallel", "experimental_parallel")
    for name, file, elements, cycle_length, concurrency, variants in (
        ("fast_input", local_file, 200_000, 10, 10, parallel),
        ("single_cycle", local_file, 200_000, 1, 1, ("non_parallel", *parallel)),
        ("single_parallel_call", local_file, 200_000, 10, 1, ("core_parallel",)),
        ("long_cycle", local_file, 100_000, 1000, 1000, parallel),
        ("remote_file_simulation", remote_file, 5000, 10, 10, parallel),
    ):
        for variant in variants:
            build = partial(pipeline, file, cycle_length, variant, concurrency)
            yield Scenario(f"{name}_{variant}", build, elements, 5, 1, batched=False)
