import asyncio
import dataclasses
import pickle
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from pathlib import Path

import numpy as np

import asyncdata as ad

DATA = Path(__file__).parent / "data"
LAZY = ad.Options(max_read_ahead=1)


REWRITES = [
    field.name
    for field in dataclasses.fields(ad.OptimizationOptions)
    if not field.name.startswith(("apply", "autotune"))
]


def rewriting(*names, choose_fastest=None, **others):
    """Options with these rewrites and no others."""
    chosen = dict.fromkeys(names, True)
    vectorization = ad.MapVectorizationOptions(
        enabled=chosen.pop("map_vectorization", None), use_choose_fastest=choose_fastest
    )
    optimization = ad.OptimizationOptions(
        apply_default_optimizations=False, map_vectorization=vectorization, **chosen, **others
    )
    return ad.Options(optimization=optimization)


class BoomError(Exception):
    pass


def plain(value):
    """Arrays as lists, at any depth, so that results compare with ==."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, list):
        return list(map(plain, value))
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    return value


def fail_on(*bad):
    def check(x):
        if x in bad:
            raise BoomError(x)
        return x

    return check


async def identity(x):
    await asyncio.sleep(0)
    return x


async def outcomes(elements, limit=None):
    """The elements of an iterator or dataset, with each error's type name in its place."""
    iterator, seen = aiter(elements), []
    while len(seen) != limit:
        try:
            seen.append(plain(await anext(iterator)))
        except StopAsyncIteration:
            break
        except Exception as error:
            seen.append(type(error).__name__)
    if iterator is not elements:
        await iterator.aclose()
    return seen


async def take(iterator, count):
    return [plain(await anext(iterator)) for _ in range(count)]


def stored(state):
    return pickle.loads(pickle.dumps(state))


async def resumed(make, stops, drain=True):
    """The outcomes of a pass that is saved, and restored into a new dataset, after each count."""
    seen, state = [], None
    for count in stops:
        async with make().open(state) as it:
            seen += await outcomes(it, count)
            state = stored(await it.state_dict(drain))
    async with make().open(state) as it:
        return seen + await outcomes(it)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.001)


async def turns(count=50):
    for _ in range(count):
        await asyncio.sleep(0)


def run_program(program, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def children():
    found = Path("/proc/self/task").glob("*/children")
    pids = []
    for file in found:
        with suppress(OSError):  # A thread has just ended.
            pids += map(int, file.read_text().split())
    # Python starts that one for whoever first spawns a process, as torch does, and keeps it.
    tracker = getattr(resource_tracker._resource_tracker, "_pid", None)
    return [pid for pid in pids if pid != tracker]


def leftovers():
    tasks = [task for task in asyncio.all_tasks() if task.get_name().startswith("asyncdata")]
    return tasks + [t for t in threading.enumerate() if t.name.startswith("asyncdata")] + children()


class Gauge:
    """Counts what is in progress, on any thread."""

    def __init__(self):
        self.now = self.peak = self.total = 0
        self._lock = threading.Lock()

    @contextmanager
    def __call__(self):
        with self._lock:
            self.now += 1
            self.total += 1
            self.peak = max(self.peak, self.now)
        try:
            yield
        finally:
            with self._lock:
                self.now -= 1


def stage_named(iterator, prefix):
    return next(stage for stage in iterator.stats().stages if stage.name.startswith(prefix))


def now():
    return round(asyncio.get_running_loop().time(), 6)


class StatusError(Exception):
    """Looks like an HTTP client's error."""

    def __init__(self, status=429, retry_after=None):
        super().__init__(status, retry_after)
        self.status = status
        self.headers = {} if retry_after is None else {"Retry-After": str(retry_after)}


class Script:
    """An async function that notes when it is called. It first raises the errors given for an input."""

    def __init__(self, errors=None, latency=0.0):
        self.errors = {x: iter(each) for x, each in (errors or {}).items()}
        self.calls, self._latency, self._start = [], latency, now()

    async def __call__(self, x):
        self.calls.append((x, round(now() - self._start, 3)))
        await asyncio.sleep(self._latency)
        if (error := next(self.errors.get(x, iter(())), None)) is not None:
            raise error
        return x

    def times(self, *inputs):
        return [at for x, at in self.calls if not inputs or x in inputs]


def unindexed(count):
    """Like `range`, whose pipelines are saved as a count, with no wait for their calls."""
    return ad.range(count).filter(lambda _: True, executor="inline")


def mapped_from():
    """A function for workers: the name of the file that an address is mapped from, or ""."""

    def where(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, *fields = line.split(maxsplit=5)
            start, end = (int(each, 16) for each in span.split("-"))
            if start <= address < end:
                return "".join(fields[4:])

    return where
