"""The built-in benchmarks."""

from __future__ import annotations

from asyncdata._cli.scenarios import engine, feeds, interleave, training
from asyncdata._cli.scenarios.scenario import Scenario

SCENARIOS: dict[str, Scenario] = {
    each.name: each
    for module in (interleave, training, feeds, engine)
    for each in module.scenarios()
}
DEFAULT_SET = [
    "fast_input_core_parallel",
    "remote_file_simulation_core_parallel",
    "digits",
    "images",
    "packed_text",
    "small_chain",
    "async_io",
]
