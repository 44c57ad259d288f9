"""What a stage's thread does when the calls run in a process: it sends jobs there in runs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from asyncdata._runtime.job import Job
from asyncdata._runtime.pickling import dumps
from asyncdata._runtime.processes.function import ClosedError, ProcessFunction
from asyncdata._runtime.processes.process import Process, Result
from asyncdata._runtime.processes.settings import has_context_variables

if TYPE_CHECKING:
    from asyncdata._runtime.calls import Calls

_COMPARED = 8  # Results of each worker. One alone can agree by chance, as `hash(text) % 2` does.


def work_in_process(calls: Calls, remote: ProcessFunction) -> Job | None:
    """Returns a job whose failed call a task has to retry."""
    first = True
    if calls.spec.executor != "process" and has_context_variables():
        calls.placement.stays = True
    while calls.in_processes and (job := calls.next_job(first)) is not None:
        if job.unsettled is not None:
            return job
        first = False
        try:
            process = remote.borrow()
        except ClosedError:
            return None
        except Exception as error:
            _could_not_start(calls, job, error)
            continue
        try:
            if calls.spec.executor == "process" or process.agreed >= _COMPARED:
                _run(calls, remote, process, job)
            else:
                _compare(calls, remote, process, job)
        except ClosedError:
            return None
        finally:
            remote.give_back(process)
        if calls.must_pause():
            break
    return None


def _could_not_start(calls: Calls, job: Job, error: Exception) -> None:
    if calls.spec.executor != "process":
        calls.placement.stays = True
    else:
        calls.failed(job, error)
    calls.put_down(job)
    calls.bell.ring()


def _compare(calls: Calls, remote: ProcessFunction, process: Process, job: Job) -> None:
    """Before a function is moved unasked: it may depend on something that only this process has."""
    element = job.inputs[len(job.results)]
    [[there]] = filter(None, remote.results(process, [element], interruptible=False))
    try:
        same = not there.failed and _same(there.value, calls.fn(element))
    except Exception:
        same = False
    if same and remote.is_the_same_in(process):
        process.agreed += 1
        _enter(calls, job, there)
    else:
        calls.placement.stays = True
    calls.put_down(job)
    calls.bell.ring()


def _same(one: Any, other: Any) -> bool:
    if type(one) is type(other) and isinstance(one, dict):
        return list(one) == list(other) and all(_same(one[key], other[key]) for key in one)
    if type(one) is type(other) and isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if hasattr(one, "__array__") and hasattr(other, "__array__"):
        return bool(one.__array__().tobytes() == other.__array__().tobytes())
    return dumps(one) == dumps(other)


def _run(calls: Calls, remote: ProcessFunction, process: Process, job: Job) -> None:
    count, done = calls.run_length(), len(job.results)
    elements = job.inputs[done : done + max(1, min(count, calls.calls_allowed(job)))]
    owners = [job] * len(elements)
    share = min(count, -(-(len(calls.todo) + 1) // calls.limit))
    while (
        len(job.inputs) == 1
        and len(owners) < share
        and (other := calls.next_job(False, len(owners)))
    ):
        if other.unsettled is not None or len(other.inputs) > 1:
            calls.put_down(other)
            break
        owners.append(other)
        elements += other.inputs
    waiting, unbooked = iter(owners), dict.fromkeys(owners)
    places = None
    if (arrays := calls.arrays) is not None:
        first = job.position + done
        positions = [first + at if each is job else each.position for at, each in enumerate(owners)]
        places = (partial(arrays.place, position) for position in positions)
    try:
        for results in remote.results(process, elements, places=places):
            for result, owner in zip(results, waiting, strict=False):
                _enter(calls, owner, result)
                if not owner.unfinished:
                    del unbooked[owner]
                    calls.put_down(owner)
            if results:
                seconds = sum(result.seconds for result in results)
                calls.placement.record(len(results), seconds, cheap_below=0)
                calls.bell.ring()
    finally:
        for owner in reversed(unbooked):
            calls.put_down(owner)


def _enter(calls: Calls, job: Job, result: Result) -> None:
    calls.meter.time(1, result.seconds)
    if job.unsettled is not None:
        return  # An earlier call of this job is to be retried first.
    if not result.failed:
        calls.succeeded(job, result.value)
    elif calls.spec.executor == "process":
        calls.failed(job, result.value)
    else:
        calls.placement.stays = True  # Whatever went wrong, a thread gives the true outcome.
