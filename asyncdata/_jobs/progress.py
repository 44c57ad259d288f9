"""A job's progress bar, on standard error."""

from __future__ import annotations

import asyncio
import datetime
import os
import re
import shutil
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from asyncdata._base.text import printable
from asyncdata._jobs.threads import wait_until_done
from asyncdata._jobs.total import total_of
from asyncdata._plan.node import Node

_ON_A_TERMINAL, _IN_A_LOG = 0.2, 10.0  # Seconds between two lines.
_RATE_SECONDS = 30.0
_BAR_WIDTH = 20


def is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def progress_line(rows: int, errors: int, total: int | None, rate: float) -> str:
    parts = [f"{rows:,} rows", f"{rate:,.1f}/s", f"{errors:,} errors"]
    if total:
        share = min(1.0, (rows + errors) / total)
        bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
        parts[0] = f"[{bar}] {int(100 * share)}% {rows:,}/{total:,} rows"
        if rate and share < 1:
            left = datetime.timedelta(seconds=round((total - rows - errors) / rate))
            parts.append(f"{left} left")
    return ", ".join(parts)


def fitted(line: str, width: int) -> str:
    """Shortens the line to `width`, by dropping the bar before any number."""
    if len(line) > width:
        line = re.sub(r"\[[#-]+\] ", "", line)
    return line[:width]


def _columns() -> int:
    with suppress(OSError, ValueError):  # shutil asks standard output, which may go to a file.
        if columns := os.get_terminal_size(sys.stderr.fileno()).columns:
            return columns
    return shutil.get_terminal_size().columns


class _Bar:
    def __init__(self, name: str, counts: Callable[[], tuple[int, int]]) -> None:
        self._name, self._counts = printable(name), counts
        self._clock = asyncio.get_running_loop().time
        self._samples = deque([(self._clock(), sum(counts()))])
        self._total: int | None = None
        self._redraws = is_terminal() or "ipykernel" in sys.modules
        self._width = 0

    async def count(self, plan: Node) -> None:
        self._total = await total_of(plan)

    async def keep_drawing(self) -> None:
        while True:
            await asyncio.sleep(_ON_A_TERMINAL if self._redraws else _IN_A_LOG)
            self.draw()

    def draw(self, *, last: bool = False) -> None:
        now, (rows, errors), samples = self._clock(), self._counts(), self._samples
        while len(samples) > 1 and now - samples[1][0] > _RATE_SECONDS:
            samples.popleft()
        then, done_then = samples[0]
        samples.append((now, rows + errors))
        rate = max(0, rows + errors - done_then) / max(now - then, 1e-3)
        line = f"{self._name}: {progress_line(rows, errors, self._total, rate)}"
        if self._redraws:
            if is_terminal():  # A line that wraps could not be drawn over.
                line = fitted(line, _columns() - 1)
            line, self._width = "\r" + line.ljust(self._width), len(line)
        with suppress(OSError, ValueError):  # A closed terminal is no reason to end the job.
            print(line, end="\n" * (last or not self._redraws), file=sys.stderr, flush=True)


@asynccontextmanager
async def showing_progress(
    name: str, plan: Node, counts: Callable[[], tuple[int, int]]
) -> AsyncIterator[None]:
    """`counts` gives the rows and the errors so far."""
    bar = _Bar(name, counts)
    tasks = [asyncio.create_task(each) for each in (bar.count(plan), bar.keep_drawing())]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for task in tasks:
            await wait_until_done(task)
        bar.draw(last=True)
