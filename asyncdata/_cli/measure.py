"""Timing a pipeline's steps."""

from __future__ import annotations

import os
import resource
import statistics
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from asyncdata._dataset.dataset import Dataset


class Steps(NamedTuple):
    warmup: int
    timed: int
    elements: int  # Of the dataset, in one step.
    examples: Callable[[Any], int]  # In a step that ends with this element.
    consume: Callable[[Any], object] | None


def _peak_memory() -> int:
    with suppress(OSError, ValueError):
        status = Path("/proc/self/status").read_text().split()
        return int(status[status.index("VmHWM:") + 1]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (
        0 if sys.platform == "darwin" else 10
    )


async def measure(ds: Dataset[Any], steps: Steps) -> dict[str, Any]:
    """Every column but the name, in seconds."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again for each scenario.
    times: list[float] = []
    counts: list[int] = []
    cpu, left, last = sum(os.times()[:4]), steps.elements, perf_counter()
    async with ds.open() as elements:
        async for element in elements:
            left -= 1
            if left:
                continue
            if steps.consume is not None:
                steps.consume(element)
            times.append((now := perf_counter()) - last)
            counts.append(steps.examples(element))
            left, last = steps.elements, now
            if len(times) == steps.warmup + steps.timed:
                break
        bottleneck = elements.stats().bottleneck
    if len(times) < steps.warmup + steps.timed:
        raise ValueError(f"the pipeline ended after {len(times)} steps")
    timed = times[steps.warmup :]
    return {
        "wall_time": sum(times),
        "startup_time": float(sum(times[: steps.warmup])),
        "iterations": len(timed),
        "avg_exp_per_second": sum(counts) / sum(times),
        "exp_per_second": sum(counts[steps.warmup :]) / sum(timed),
        "step_time_median": statistics.median(timed),
        "step_time_min": min(timed),
        "step_time_max": max(timed),
        "cpu_time": sum(os.times()[:4]) - cpu,
        "peak_memory": _peak_memory(),
        "bottleneck": "consumer" if bottleneck is None else bottleneck.name,
    }
