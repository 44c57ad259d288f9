"""The executor that calls a function in worker processes. A thread drives each of them."""

from __future__ import annotations

from functools import partial
from typing import Any

from asyncdata._base.pickling import dumps
from asyncdata._calls.executor import WorkerEnded
from asyncdata._calls.job import Job
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.on_threads import ThreadExecutor
from asyncdata._calls.processes.function import ProcessFunction
from asyncdata._calls.processes.pool import ClosedError, pool_of
from asyncdata._calls.processes.process import Process, Result
from asyncdata._calls.processes.settings import has_context_variables
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import Outcome

_COMPARED = 8  # Results of each worker. One alone can agree by chance, as `hash(text) % 2` does.


class ProcessExecutor:
    def __init__(self, queue: JobQueue, threads: ThreadExecutor) -> None:
        self._queue = queue
        self._function = queue.function
        self._threads = threads
        self._remote = ProcessFunction(queue, pool_of(queue.function))
        self._start_has_failed = False

    def start_worker(self, ended: WorkerEnded) -> None:
        self._threads.run_worker(self._work, ended)

    async def attempt(self, element: Any) -> Outcome:
        return await self._threads.call(partial(self._remote, element))

    def close(self, pending: Pending) -> None:
        """The threads notice the close. The processes stay for the next stage in this place."""

    def _work(self) -> Job | None:
        queue, function, first = self._queue, self._function, True
        if not function.asks_for_processes and has_context_variables():
            function.profile.stays = True
        while function.where() == "process" and (job := queue.next_job(first)) is not None:
            if job.pending is not None:
                return job
            first = False
            try:
                self._run_job(job)
            except ClosedError:
                self._remote.check_pool()
                break
            if not function.concurrent and not all(map(queue.admit, queue.waiting.copy())):
                break
        return None

    def _borrow(self, job: Job) -> Process | None:
        """None if the job has gone back, so as not to wait for a process that the tuner has added."""
        queue, stage, is_back = self._queue, self._function.stage, False

        def before_a_start() -> None:
            nonlocal is_back
            is_added = queue.is_tuned and self._function.profile.processes_started > 0
            if is_back := is_added and not self._start_has_failed:
                queue.put_back(job)
                for start_workers in list(stage.place.retuned):  # The others may all have ended.
                    start_workers()

        try:
            process = self._remote.borrow(before_a_start)
        except Exception as error:
            if not is_back:
                raise
            if not isinstance(error, ClosedError):
                stage.ctx.run.warn(
                    (stage.place, "start"),
                    f"stage {stage.place.label} could not start another worker process "
                    f"({type(error).__name__}). If the next try fails too, an element gets the error",
                )
            self._start_has_failed = True  # The next start keeps its job, which gets the error.
            return None
        if is_back:
            self._remote.give_back(process)
        return None if is_back else process

    def _run_job(self, job: Job) -> None:
        try:
            if (process := self._borrow(job)) is None:
                return
        except ClosedError:
            raise
        except Exception as error:
            self._record_failure(job, error)
        else:
            try:
                if self._function.asks_for_processes or process.agreed >= _COMPARED:
                    return self._send(process, job)
                self._compare(process, job)
            finally:
                self._remote.give_back(process)
        self._queue.put_back(job)
        self._queue.signal.publish()

    def _compare(self, process: Process, job: Job) -> None:
        """Checks a function that we moved, since it may depend on something only the parent has."""
        element, remote = job.inputs[len(job.results)], self._remote
        [[there]] = filter(None, remote.results(process, [element], interruptible=False))
        try:
            same = not there.failed and _same(there.value, self._function.fn(element))
        except Exception:
            same = False
        if same and remote.is_the_same_in(process):
            process.agreed += 1
            self._record(job, there)
        else:
            self._function.profile.stays = True

    def _send(self, process: Process, job: Job) -> None:
        """Sends the job's next inputs, and those of further one-element jobs, in one message."""
        queue, function, done = self._queue, self._function, len(job.results)
        count = function.calls_per_message()
        if function.spec.retry is not None and len(job.inputs) > 1:
            count = 1  # A job's results after a call that is to be retried would be lost.
        elements = job.inputs[done : done + max(1, min(count, queue.admit(job)))]
        owners = [job] * len(elements)
        share = min(count, -(-(len(queue.waiting) + 1) // queue.limit)) * (len(job.inputs) == 1)
        while len(owners) < share and (other := queue.next_job(False, len(owners))):
            if other.pending is not None or len(other.inputs) > 1 or not queue.admit(other):
                queue.put_back(other)
                break
            owners.append(other)
            elements += other.inputs
        waiting, unfinished = iter(owners), dict.fromkeys(owners)
        copiers = None
        if (arrays := function.arrays) is not None:
            first = job.position + done
            positions = [first + at if j is job else j.position for at, j in enumerate(owners)]
            copiers = (partial(arrays.copy_in, position) for position in positions)
        try:
            for results in self._remote.results(process, elements, copiers=copiers):
                for result, owner in zip(results, waiting, strict=False):
                    self._record(owner, result)
                    if not owner.unfinished:
                        del unfinished[owner]
                        queue.finish(owner)
                if results:
                    seconds = sum(result.seconds for result in results)
                    function.profile.record(len(results), seconds, cheap_below=0)
                    queue.signal.publish()
        finally:
            for owner in reversed(unfinished):
                queue.put_back(owner)

    def _record(self, job: Job, result: Result) -> None:
        self._function.meter.add_calls(1, result.seconds)
        if result.failed:
            self._record_failure(job, result.value)
        else:
            self._function.succeeded(job, result.value)

    def _record_failure(self, job: Job, error: BaseException) -> None:
        if self._function.asks_for_processes:
            self._function.failed(job, error)
        else:
            # A thread makes the call again, for the true outcome.
            self._function.profile.stays = True


def _same(one: Any, other: Any) -> bool:
    if type(one) is type(other) and isinstance(one, dict):
        return list(one) == list(other) and all(_same(one[key], other[key]) for key in one)
    if type(one) is type(other) and isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if hasattr(one, "__array__") and hasattr(other, "__array__"):
        return bool(one.__array__().tobytes() == other.__array__().tobytes())
    return dumps(one) == dumps(other)
