"""`asyncdata bench`."""

from __future__ import annotations

import argparse
import asyncio
import json
import statistics
import sys
from fnmatch import fnmatchcase
from time import perf_counter
from typing import Any

from asyncdata._cli.arguments import UsageError, at_least
from asyncdata._cli.scenarios import SCENARIOS
from asyncdata._cli.scenarios.scenario import Scenario
from asyncdata._runtime import text
from asyncdata._runtime.loop_thread import new_event_loop


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a scenario, a prefix or a glob")
    parser.add_argument("--list", action="store_true", help="list the scenarios")
    parser.add_argument("--iterations", type=at_least(1), default=5, help="timed steps")
    parser.add_argument("--warmup-iterations", type=at_least(0), default=1)
    parser.add_argument("--format", choices=("table", "json"), default="table")
    parser.add_argument("--loop", choices=("uvloop", "asyncio"), default="uvloop")


def run(arguments: argparse.Namespace) -> None:
    scenarios = select(arguments.names)
    if arguments.list:
        print("\n".join(scenario.name for scenario in scenarios))
        return
    factory = new_event_loop if arguments.loop == "uvloop" else asyncio.new_event_loop
    rows = []
    for scenario in scenarios:
        print(f"running {scenario.name}", file=sys.stderr)
        with asyncio.Runner(loop_factory=factory) as runner:
            steps = range(arguments.warmup_iterations + arguments.iterations)
            times = [runner.run(step(scenario)) for _ in steps]
        rows.append(summary(scenario, times[arguments.warmup_iterations :]))
    if arguments.format == "json":
        print(json.dumps(rows, indent=2))
    else:
        print(text.table([list(rows[0]), *([cell(v) for v in row.values()] for row in rows)]))


def select(names: list[str]) -> list[Scenario]:
    chosen: dict[str, Scenario] = {}
    for name in names or ["*"]:
        found = [key for key in SCENARIOS if fnmatchcase(key, name) or key.startswith(f"{name}_")]
        if not found:
            raise UsageError(f"no scenario matches {name!r}: see asyncdata bench --list")
        chosen.update((key, SCENARIOS[key]) for key in found)
    return list(chosen.values())


async def step(scenario: Scenario) -> float:
    left, start = scenario.elements, perf_counter()
    async with scenario.build().open() as elements:
        async for _ in elements:
            left -= 1
            if not left:
                break
        return perf_counter() - start


def summary(scenario: Scenario, times: list[float]) -> dict[str, Any]:
    median = statistics.median(times)
    return {
        "name": scenario.name,
        "iterations": len(times),
        "exp_per_second": scenario.elements * len(times) / sum(times),
        "step_time_median": median,
        "step_time_min": min(times),
        "step_time_max": max(times),
    }


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return str(value)
