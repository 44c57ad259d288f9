"""`asyncdata profile`."""

from __future__ import annotations

import argparse
import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from asyncdata._base.extras import require
from asyncdata._cli import targets
from asyncdata._cli.arguments import UsageError, at_least, seconds
from asyncdata._cli.trace import Trace
from asyncdata._runtime.loop_thread import new_event_loop
from asyncdata._runtime.stats import Stats

_REFRESH = 0.25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="MODULE:FUNCTION", help="a function that returns a Dataset"
    )
    parser.add_argument("--seconds", type=seconds, default=10.0, help="stop after this long (10)")
    parser.add_argument("--elements", type=at_least(1), help="stop after this many")
    parser.add_argument("--trace", metavar="FILE", help="write a timeline for ui.perfetto.dev")


def run(arguments: argparse.Namespace) -> None:
    found = targets.load(arguments.target)
    with ExitStack() as stack:
        try:
            file = arguments.trace and stack.enter_context(open(arguments.trace, "w"))
        except OSError as error:
            raise UsageError(f"--trace: {error}") from None
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(_profile(found, arguments, file))


async def _profile(found: Any, arguments: argparse.Namespace, file: Any) -> None:
    ds = await targets.build(found, {})
    counts = [each for each in (ds.cardinality(), arguments.elements) if isinstance(each, int)]
    it = ds.open()
    trace = Trace(it._session.run) if file else None
    received = 0

    async def watch(show: Callable[[Stats, int], None]) -> None:
        for turn in range(sys.maxsize):
            await asyncio.sleep(_REFRESH / 10)
            if trace is not None:
                trace.sample()
            if not turn % 10:
                show(it.stats(), received)

    try:
        with _live(min(counts, default=None), arguments.seconds) as show:
            watching = asyncio.create_task(watch(show))
            try:
                async with asyncio.timeout(arguments.seconds) as limit:
                    async for _ in it:
                        received += 1
                        if received == arguments.elements:
                            break
            except TimeoutError:
                if not limit.expired():
                    raise
            finally:
                if not watching.cancel():
                    watching.result()  # It has failed.
    finally:
        stats = it.stats()
        await it.aclose()
        print(_report(stats, received))
        if trace is not None:
            trace.write(file)


def _report(stats: Stats, received: int) -> str:
    return f"{stats}\n{received:,} elements, {received / (stats.elapsed or 1):,.0f} a second"


@contextmanager
def _live(total: int | None, limit: float) -> Iterator[Callable[[Stats, int], None]]:
    live = None
    if sys.stderr.isatty():
        with suppress(ImportError):
            live = require("rich.live", "profile")
        if live is None:
            print("for a live table: pip install 'asyncdata[profile]'", file=sys.stderr)
    if live is None:
        yield lambda *_: None
        return
    console, bars, text = (
        require(f"rich.{n}", "profile") for n in ("console", "progress_bar", "text")
    )
    with live.Live(
        console=console.Console(stderr=True), auto_refresh=False, transient=True
    ) as display:

        def show(stats: Stats, received: int) -> None:
            bar = bars.ProgressBar(
                1, max(stats.elapsed / limit, received / total if total else 0), 60
            )
            # As `Text`, so that brackets in a stage's name are not read as markup.
            table = text.Text(_report(stats, received), no_wrap=True)
            display.update(console.Group(table, bar), refresh=True)

        yield show
