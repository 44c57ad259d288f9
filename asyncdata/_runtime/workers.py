"""What a worker does, on a thread or on the loop: it takes jobs until none is left."""

from __future__ import annotations

import asyncio
import time
from contextvars import copy_context
from time import perf_counter
from typing import TYPE_CHECKING

from asyncdata._runtime.attempts import (
    attempt_all,
    check_first_result_on_loop,
    is_awaitable,
    metered,
)
from asyncdata._runtime.crew import being_cancelled, spoiled
from asyncdata._runtime.job import Job

if TYPE_CHECKING:
    from asyncdata._runtime.calls import Calls

# A thread that holds the GIL keeps the loop waiting 5 ms for each turn, unless it steps aside.
_REST_EVERY = 0.002
_CPU_SAMPLE = 32


def work_on_thread(calls: Calls) -> Job | None:
    """Returns the job in hand if a task has to take it over."""
    rest_at = perf_counter() + _REST_EVERY
    job = calls.next_job(first=True)
    while job is not None:
        if job.unsettled is None:
            calls.slicer.run(calls, job, on_thread=True)
        if job.unsettled is not None:
            return job
        leaving = calls.bell.interrupted or calls.runs_on_loop() or calls.in_processes
        leaving = leaving or (job.unfinished and calls.too_far_ahead(job))
        calls.bell.patience = 0 if job.failed else calls.bell.patience - 1
        if leaving or not job.unfinished:
            calls.put_down(job)
            job = None if leaving else calls.next_job(first=False)
        if job is not None:
            if calls.bell.urgent and calls.bell.patience <= 0:
                calls.bell.ring()
            if calls.placement.cost < _REST_EVERY and perf_counter() > rest_at:
                time.sleep(1e-6)
                rest_at = perf_counter() + _REST_EVERY
    return None


async def work_on_loop(calls: Calls, job: Job | None) -> None:
    host, placement, spec = calls.host, calls.placement, calls.spec
    guarded = calls.timeout is not None or spec.retry is not None
    first, task, context = True, asyncio.current_task(), copy_context()
    while not calls.closed:  # The function may have swallowed its cancellation.
        # Before taking a job, so that calls start in order.
        if perf_counter() > host.deadline and (job is None or job.unsettled is None):
            await host.breathe()
        if job is None and (job := calls.next_job(first)) is None:
            return
        first = False
        if job.unsettled is not None or placement.awaits or calls.timeout is not None:
            await _call_one(calls, job, guarded)
        elif calls.runs_on_loop():
            calls.slicer.run(calls, job, on_thread=False)
        else:
            calls.put_down(job)
            return
        if not job.unfinished:
            calls.account_for(job)
            job = None
        calls.bell.notify()
        if spoiled(task, context) or (job is not None and calls.too_far_ahead(job)):
            if job is not None:
                calls.put_down(job)
            return


async def _call_one(calls: Calls, job: Job, guarded: bool) -> None:
    element, result = job.inputs[len(job.results)], job.unsettled
    job.unsettled = error = None
    calls.in_hand.discard(job)
    calls.awaiting += 1
    start = calls.host.clock()
    if guarded:
        outcome = await attempt_all(calls, element, result)
        result, error = outcome.value, outcome.error
    else:
        try:
            if result is None:
                result = calls.fn(element)
                if calls.placement.wanted_loop:
                    check_first_result_on_loop(calls.stage, result)
            if is_awaitable(result):
                calls.awaited += 1
                sampled = not calls.awaited % _CPU_SAMPLE
                result = await (metered(result, calls.meter, _CPU_SAMPLE) if sampled else result)
        except BaseException as raised:
            if being_cancelled(raised):
                raise
            error = raised
    seconds = calls.host.clock() - start
    calls.placement.record(1, seconds)
    calls.meter.time(1, seconds)
    if error is None:
        calls.succeeded(job, result)
    elif calls.closed:  # It was raised as the call cleaned up after its cancellation.
        calls.host.run.cleanup_errors.append(error)
    else:
        calls.fail(job, error)
    calls.awaiting -= 1
    if calls.bell.interrupted:
        calls.retired.notify()
