"""The built-in benchmarks."""

from __future__ import annotations

from asyncdata._cli.scenarios import interleave
from asyncdata._cli.scenarios.scenario import Scenario

SCENARIOS: dict[str, Scenario] = {each.name: each for each in interleave.scenarios()}
