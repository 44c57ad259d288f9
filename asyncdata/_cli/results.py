"""A benchmark's rows: their columns, units and formats."""

from __future__ import annotations

import argparse
import csv
import json
import platform
import sys
from pathlib import Path
from typing import Any

from asyncdata._base import machine, text
from asyncdata._cli.arguments import UsageError

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
DEFAULT_COLUMNS = (
    "name", "wall_time", "startup_time", "iterations", "avg_exp_per_second", "exp_per_second",
    "step_time_median", "step_time_min", "step_time_max",
)  # fmt: skip
COLUMNS = (*DEFAULT_COLUMNS, "cpu_time", "peak_memory", "bottleneck")


def chosen_columns(given: list[str] | None) -> list[str]:
    names = [name.strip() for each in given or DEFAULT_COLUMNS for name in each.split(",")]
    for name in names:
        if name not in COLUMNS:
            raise UsageError(f"--columns: {name!r} is not one of {', '.join(COLUMNS)}")
    return names


def old_rates(path: str) -> dict[str, float]:
    try:
        rows = json.loads(Path(path).read_bytes())
        units = [UNITS[row.get("settings", {}).get("inverse_time_unit", "s")] for row in rows]
        return {
            row["name"]: row["exp_per_second"] / unit for row, unit in zip(rows, units, strict=True)
        }
    except OSError as error:
        raise UsageError(f"--compare: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(
            f"--compare: {path} is no output of --format json with name and exp_per_second"
        ) from None


def _in_units(column: str, value: Any, arguments: argparse.Namespace) -> Any:
    if column.endswith("per_second"):
        return value * UNITS[arguments.inverse_time_unit]
    return value / UNITS[arguments.time_unit] if "time" in column else value


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return "-" if value is None else str(value)


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.startswith(("=", "+", "-", "@")) + text.printable(value)


def show(
    results: list[dict[str, Any]],
    columns: list[str],
    old: dict[str, float] | None,
    arguments: argparse.Namespace,
) -> None:
    rows = [
        {column: _in_units(column, each[column], arguments) for column in columns}
        for each in results
    ]
    if old is not None:
        columns = [*columns, "ratio"]
        for row, each in zip(rows, results, strict=True):
            row["ratio"] = (
                each["exp_per_second"] / before if (before := old.get(each["name"])) else None
            )
    if arguments.format == "json":
        host = {
            "system": platform.platform(),
            "python": platform.python_version(),
            "cores": machine.cores(),
        }
        full = [
            {**row, "settings": each["settings"], "machine": host}
            for row, each in zip(rows, results, strict=True)
        ]
        print(json.dumps(full, indent=2))
    elif arguments.format == "csv":
        csv.writer(sys.stdout, lineterminator="\n").writerows(
            [columns, *([_csv_cell(row[c]) for c in columns] for row in rows)]
        )
    else:
        print(text.table([columns, *([_cell(row[c]) for c in columns] for row in rows)]))
