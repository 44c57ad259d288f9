"""Random jobs that are interrupted at random moments, and run again. `make soak` runs many more."""

import asyncio
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import count

import chaos_jobs
import pytest
from chaos_jobs import CONCURRENCY, Job
from chaos_pipelines import seeds
from helpers import children, leftovers, turns, until
from job_folders import DownError

pytestmark = pytest.mark.one_loop


async def cancel(job, rng, calls):
    made, reached = count(), asyncio.Event()

    def on_call():
        if next(made) == calls:
            reached.set()

    writing = asyncio.ensure_future(job.write(random.Random(rng.random()), on_call))
    writing.add_done_callback(lambda _: reached.set())
    if rng.random() < 0.8:  # Otherwise it is cancelled while it starts.
        await reached.wait()
    for _ in range(rng.choice([1, 1, 2])):  # The second comes while it cleans up.
        await (
            turns(rng.randint(0, 30)) if rng.random() < 0.5 else asyncio.sleep(rng.random() / 99)
        )
        writing.cancel()
    with suppress(asyncio.CancelledError):
        await writing


async def have_an_outage(job, rng, calls):
    made, length = count(), rng.choice([3, 10**6])

    def on_call():
        if calls <= next(made) < calls + length:
            raise DownError

    with suppress(DownError):
        await job.write(random.Random(rng.random()), on_call)


async def kill_workers_and_cancel(job, rng, calls):
    running = asyncio.ensure_future(cancel(job, random.Random(rng.random()), calls))
    for _ in range(3 * job.pipeline.survives_kills):
        await asyncio.wait([running], timeout=rng.random() * 0.4)
        for pid in children()[:1]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    await running


async def kill(job, rng, calls):
    arguments = [job.pipeline.seed, job.folder, rng.random(), calls + 1]
    command = [sys.executable, chaos_jobs.__file__, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr


@pytest.mark.parametrize("seed", seeds(8, every=10))
async def test_each_row_is_once_in_the_output_or_in_the_errors(seed, tmp_path):
    rng, job = random.Random(f"interruptions {seed}"), Job(seed, tmp_path)
    expected = await job.values().to_list()
    faults = [cancel] * 4 + [have_an_outage] * 3 + [kill_workers_and_cancel, kill]
    faults = rng.choices(faults, k=rng.randint(1, 4))
    so_far = []
    with job.pipeline.pool:
        for fault in faults:
            await fault(job, rng, rng.randint(0, len(expected) // len(faults)))
            await until(lambda: not job.pipeline.open.now)
            before, so_far = so_far, await job.rows()
            assert so_far[: len(before)] == before
        written = await job.write(rng)
        assert await job.write(rng, on_call=pytest.fail) == written
    await until(lambda: not leftovers())

    rows, errors = await job.rows(), job.errors()
    numbers = [n for n, _ in rows]
    assert rows[: len(so_far)] == so_far
    assert sorted(numbers + errors) == list(range(len(expected)))
    assert (written.rows, written.errors) == (len(rows), len(errors))
    bad = {n for n in range(len(expected)) if job.always_fails(n) or job.is_refused(n)}
    assert bad <= set(errors) <= bad | (job.failed_in_outage if job.records_errors else set())
    if job.in_order and job.after != "shuffle":
        assert numbers == sorted(numbers)
    if not job.pipeline.ordered:
        assert Counter(value for _, value in rows) <= Counter(expected)
    else:
        assert rows == [(n, expected[n]) for n in numbers]
        if job.has_journal:
            repeated = sum(job.answered[n] - 1 for n in numbers if job.answered[n])
            assert repeated <= CONCURRENCY * len(faults)
    assert not list(tmp_path.rglob("_staged-*"))
