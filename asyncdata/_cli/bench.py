"""`asyncdata bench`."""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from typing import Any

from asyncdata._base.text import printable
from asyncdata._cli import backends, batches, results, targets
from asyncdata._cli.arguments import (
    FILE_OPTIONS,
    UsageError,
    add_file_options,
    at_least,
    flag,
    open_files,
)
from asyncdata._cli.measure import Steps, measure
from asyncdata._cli.scenarios import DEFAULT_SET, SCENARIOS
from asyncdata._cli.scenarios.scenario import Settings
from asyncdata._dataset.dataset import Dataset
from asyncdata._runtime.loop_thread import new_event_loop
from asyncdata._storage.paths import local_matches
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import shown

_OWN_STEPS = (10, 100)  # Warm-up and timed, for the user's pipeline.
_PASSED = ("batch_size", "length", "synthetic", "dataset_file_path")
_RECORDED = ("backend", "platform", "loop", "time_unit", "inverse_time_unit")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a scenario, a prefix, a glob, or module:function")
    add("--list", action="store_true", help="list the scenarios")
    add("--batch-size", type=at_least(1), help="examples a step")
    add("--length", type=at_least(1), help="sequence length, in the text scenarios")
    add("--synthetic", action=argparse.BooleanOptionalAction, default=False, help="generated data")
    add("--dataset-file-path", metavar="PATH", help="your own files or URL")
    add("--backend", choices=("eager", "xla", "x10"), default="eager")
    add("--platform", choices=("default", "cpu", "gpu", "tpu"), default="default")
    add("--iterations", type=at_least(1), help="timed steps")
    add("--warmup-iterations", type=at_least(0), help="steps before those")
    add("--time-unit", choices=list(results.UNITS), default="s")
    add("--inverse-time-unit", choices=list(results.UNITS), default="s")
    add("--columns", action="append", help=f"some of {','.join(results.COLUMNS)}")
    add("--format", choices=("table", "json", "csv"), default="table")
    add("--loop", choices=("uvloop", "asyncio"), default="uvloop")
    add("--compare", metavar="OLD.json", help="add each rate's ratio to an earlier run's")
    add_file_options(parser, "--dataset-format")


def select(names: list[str]) -> list[str]:
    chosen: list[str] = []
    for name in names:
        found = [key for key in SCENARIOS if fnmatchcase(key, name) or key.startswith(f"{name}_")]
        found = [name] if name in SCENARIOS else found
        if not found and ":" not in name:
            raise UsageError(f"no scenario matches {name!r}: see asyncdata bench --list")
        others = [key for key in found if key != "files"]  # That one needs a path.
        chosen += others or found or [name]
    return list(dict.fromkeys(chosen))


def run(arguments: argparse.Namespace) -> None:
    if arguments.list:
        print("\n".join(select(arguments.names) or SCENARIOS))
        return
    path = arguments.dataset_file_path
    names = select(arguments.names or (["files"] if path else DEFAULT_SET))
    columns = results.chosen_columns(arguments.columns)
    old = None if arguments.compare is None else results.old_rates(arguments.compare)
    with _prints_to_stderr():
        own = {name: targets.load(name) for name in names if name not in SCENARIOS}
    for name in names:
        _refuse_unused(name, own.get(name), arguments)
    for target in own.values():
        targets.arguments_for(target, _passed(arguments))  # To refuse it before anything runs.
    files = _files(names, arguments)
    backend = backends.choose(arguments.backend, arguments.platform)
    factory = new_event_loop if arguments.loop == "uvloop" else asyncio.new_event_loop
    rows = []
    try:
        for number, name in enumerate(names, 1):
            print(f"[{number}/{len(names)}] {printable(name)}", file=sys.stderr)
            if len(names) > 1 and name == "feed_tokens" and not find_spec("pyarrow"):
                print("skipped: it needs pip install 'asyncdata[parquet]'", file=sys.stderr)
                continue
            with _prints_to_stderr(), asyncio.Runner(loop_factory=factory) as runner:
                rows.append(runner.run(_measured(name, own.get(name), files, backend, arguments)))
    finally:
        if rows:  # Also after Ctrl-C, or an error.
            results.show(rows, columns, old, arguments)


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """What the user's code prints, also in a worker process, is no part of the results."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _passed(arguments: argparse.Namespace) -> dict[str, Any]:
    return {key: value for key in _PASSED if (value := getattr(arguments, key)) is not None}


def _files(names: list[str], arguments: argparse.Namespace) -> tuple[str, Dataset[Any]] | None:
    if (path := arguments.dataset_file_path) is None:
        if "files" in names:
            raise UsageError("the scenario files needs --dataset-file-path")
        return None
    if arguments.synthetic:
        raise UsageError("--synthetic cannot be used with --dataset-file-path")
    for name in names:
        if name in SCENARIOS and not SCENARIOS[name].reads_files:
            raise UsageError(f"the scenario {name} reads no files, so takes no --dataset-file-path")
    try:
        local_matches(path, Storage(), must_exist=True)
        return open_files(path, arguments)
    except (OSError, ValueError, ImportError) as error:
        raise UsageError(f"--dataset-file-path: {error}") from None


def _refuse_unused(name: str, own: targets.Target | None, arguments: argparse.Namespace) -> None:
    """A setting that nothing reads would be recorded as if it had been measured."""
    if own is not None:
        for setting in _PASSED[1:]:  # A batch size can be applied from outside.
            if getattr(arguments, setting) and not targets.takes(own, setting):
                raise UsageError(f"{flag(setting)}: {name} has no parameter {setting}")
    if arguments.dataset_file_path is None:
        for setting in FILE_OPTIONS:
            if getattr(arguments, setting) not in (None, []):
                raise UsageError("the options of a reader need --dataset-file-path")


async def _measured(
    name: str, own: Any, files: Any, backend: backends.Backend | None, arguments: argparse.Namespace
) -> dict[str, Any]:
    size, length = arguments.batch_size, arguments.length
    if own is None:
        scenario = SCENARIOS[name]
        size, batched = size or scenario.batch_size, scenario.batched
        length = scenario.length and (length or scenario.length)
        ds = scenario.build(Settings(size, length or 0, arguments.synthetic, files))
        warmup, timed = scenario.warmup_iterations, scenario.iterations
    else:
        ds = await targets.build(own, _passed(arguments))
        batched, (warmup, timed) = await batches.delivers_batches(ds), _OWN_STEPS
        ds = ds.repeat()
        if batched and size and not targets.takes(own, "batch_size"):
            ds = ds.rebatch(size)
    if backend is not None:
        ds, batched = backend.deliver(ds if batched else ds.batch(size or 1)), True
    counted = batched and own is not None
    steps = Steps(
        warmup if arguments.warmup_iterations is None else arguments.warmup_iterations,
        arguments.iterations or timed,
        1 if batched else size or 1,
        partial(batches.rows_in, batches.declared_sizes(ds)) if counted else lambda _: size or 1,
        backend and backend.step,
    )
    settings = {key: getattr(arguments, key) for key in _RECORDED} | {
        "batch_size": size,
        "length": length,
        "synthetic": arguments.synthetic,
        "dataset_file_path": arguments.dataset_file_path and shown(arguments.dataset_file_path),
        "iterations": steps.timed,
        "warmup_iterations": steps.warmup,
    }
    return {"name": name, **await measure(ds, steps), "settings": settings}
