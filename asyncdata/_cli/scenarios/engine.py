"""Pipelines that each load one part of the engine."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

from asyncdata._base.checks import AUTOTUNE
from asyncdata._cli.scenarios.scenario import Scenario, Settings
from asyncdata._dataset import sources
from asyncdata._dataset.dataset import Dataset


def _endless() -> Dataset[int]:
    return sources.range(2**62)


def small_chain(settings: Settings) -> Dataset[Any]:
    evens = _endless().map(lambda x: x + 1, pure=True).filter(lambda x: x % 2 == 0, pure=True)
    return evens.shuffle(10_000, seed=0).batch(settings.batch_size)


async def _request(x: int) -> int:
    await asyncio.sleep(0.02)
    return x


def async_io(_: Settings) -> Dataset[Any]:
    return _endless().map(_request, concurrency=256)


def async_io_tuned(_: Settings) -> Dataset[Any]:
    return _endless().map(_request, concurrency=AUTOTUNE)


def _compute(x: int) -> Any:
    import numpy as np

    for step in range(7000):
        x = (x * 31 + step) % 65521
    return np.full(16_384, x, np.float32)


def python_cpu(settings: Settings) -> Dataset[Any]:
    arrays = _endless().map(_compute, concurrency=AUTOTUNE, executor="process")
    return arrays.batch(settings.batch_size).prefetch()


def scenarios() -> Iterator[Scenario]:
    yield Scenario("small_chain", small_chain, 256, 2000, 100)
    yield Scenario("async_io", async_io, 2048, 10, 1, batched=False)
    yield Scenario("tuned_async_io", async_io_tuned, 8192, 10, 3, batched=False)
    yield Scenario("python_cpu", python_cpu, 32, 100, 10)
