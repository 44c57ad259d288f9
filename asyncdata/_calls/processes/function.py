"""A user's function, called in worker processes by the threads that wait for them."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from time import perf_counter
from typing import Any

from asyncdata._base.errors import WorkerDiedError, add_note
from asyncdata._base.pickling import dump_element, dumps
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.processes.generators import held_generators
from asyncdata._calls.processes.pool import WorkerPool
from asyncdata._calls.processes.process import Copier, Process, Result
from asyncdata._calls.processes.settings import current_settings
from asyncdata._calls.processes.worker import CPU_MICROSECONDS, DONE, STOP
from asyncdata._stored.contents import digest_of_values

_LOOK_EVERY = 0.02  # For results behind a slow call, a timeout, or the close.
_TIME_TO_FINISH = 0.2  # For a call, once its stage has closed.
_TIME_TO_UNPICKLE = 60.0  # Beyond a timeout, since an element can import a large library.
_PLAIN = frozenset({int, float, str, bytes})


class ClosedError(Exception):
    pass


class ProcessFunction:
    def __init__(self, queue: JobQueue, pool: WorkerPool) -> None:
        self._queue = queue
        self._function = queue.function
        self._stage = queue.function.stage
        self._fn = queue.function.fn
        self._pool = pool
        self._payload: tuple[bytes, bytes | None, bytes] | None = None
        self._generators: dict[str, str] = {}  # Those not yet looked for in a worker.
        self._same: bool | None = None
        self._lock = threading.Lock()

    def _pickled(self) -> tuple[bytes, bytes | None, bytes]:
        with self._lock:
            if self._payload is None:
                resource = self._function.spec.resource
                self._payload = (
                    _packed(self._fn, "fn"),
                    resource and _packed(resource, "resource"),
                    pickle.dumps(current_settings()),
                )
                if not self._function.spec.pure:
                    self._generators = held_generators(self._fn)
            return self._payload

    def borrow(self) -> Process:
        """A worker that has the function, and has entered its resource."""
        payload, process = self._pickled(), self._pool.borrow()
        fresh = process.loaded is None
        self._function.profile.processes_starting += fresh
        try:
            if process.loaded != payload:
                process.loaded = None
                self._request(process, "load", *payload)
                process.loaded = payload
                self._check_generators(process)
        except BaseException:
            self.give_back(process)
            raise
        finally:
            self._function.profile.processes_starting -= fresh
            self._function.profile.processes_started += fresh
        return process

    def _request(self, process: Process, *message: Any) -> None:
        process.send(*message)
        while not process.replied(_LOOK_EVERY):
            if self._queue.closed:
                process.terminate()
                raise ClosedError

    def _check_generators(self, process: Process) -> None:
        """One that a worker seeds for itself, as it imports a module or enters a resource, is fine."""
        generators, self._generators = self._generators, {}
        try:
            if generators:
                self._request(process, "check_generators", generators)
        except ValueError as copies:
            place = self._stage.place
            self._stage.host.run.warn(
                (place, "generators"),
                f"stage {place.label} sends every worker process a copy of the random generator "
                f"{copies}, so all workers, and all epochs, repeat the same draws. Use random_map, "
                "or make the generator in the worker with resource=",
            )

    def is_the_same_in(self, process: Process) -> bool:
        """Whether the code and data that it reaches are. A module may have been changed at run time."""
        with self._lock:
            if self._same is None:
                self._same = False
                with suppress(Exception):
                    process.send("compare", digest_of_values(self._fn))
                    while not process.replied(_LOOK_EVERY):
                        pass
                    self._same = True
            return self._same

    def give_back(self, process: Process) -> None:
        keep = self._queue.limit * max(1, len(self._stage.place.holders))
        # Once the host stops, the pool may never be closed.
        self._pool.give_back(process, keep=0 if self._stage.host.stopping else keep)

    def __call__(self, element: Any) -> Any:
        """One call, for a task."""
        process = self.borrow()
        try:
            [[result]] = filter(None, self.results(process, [element], interruptible=False))
        finally:
            self.give_back(process)
        if result.failed:
            raise result.value
        return result.value

    def results(
        self,
        process: Process,
        elements: list[Any],
        interruptible: bool = True,
        copiers: Iterator[Copier] | None = None,
    ) -> Iterator[list[Result]]:
        """Those of the first few elements, or of all, as they come."""
        packed = []
        for element in elements:
            try:
                packed.append(
                    pickle.dumps(element)
                    if type(element) in _PLAIN
                    else _packed(element, "an element", dump_element)
                )
            except Exception as error:
                if not packed:
                    yield [Result(error, True, 0.0)]
                    return
                break
        process.start(packed)
        count = 0
        try:
            with closing(self._watch(process, len(packed), interruptible)) as looks:
                for _ in looks:
                    found = list(process.new_results(copiers))
                    count += len(found)
                    yield found
        except (WorkerDiedError, TimeoutError) as error:
            found = list(process.new_results(copiers))
            yield found
            # Between two calls, it is no element's fault. A retry needs an answer all the same.
            if count + len(found) < len(packed) and (process.in_a_call or not count + len(found)):
                yield [Result(error, True, 0.0)]

    def _watch(
        self, process: Process, count: int, interruptible: bool
    ) -> Generator[None, None, None]:
        function, header, timeout = self._function, process.header, self._function.spec.timeout
        progress, since, closed_at = (0, False), perf_counter(), None
        wait = min(_LOOK_EVERY + 2 * count * function.profile.cost, 5 * _LOOK_EVERY)
        while not process.replied(min(wait, timeout / 4) if timeout else wait):
            now, wait = perf_counter(), _LOOK_EVERY
            if interruptible and header[DONE]:
                header[STOP] = 1  # It is late, so others had better take the rest.
            if (latest := (header[DONE], process.in_a_call)) != progress:
                progress, since = latest, now
            if self._queue.closed and now - (closed_at := closed_at or now) > _TIME_TO_FINISH:
                process.terminate()
                raise ClosedError
            what, extra = ("the call", 0.0) if progress[1] else ("unpickling", _TIME_TO_UNPICKLE)
            if timeout is not None and now - since > timeout + extra:
                process.terminate()
                raise TimeoutError(f"{what} took more than timeout={timeout:g} s")
            yield
        function.meter.cpu += header[CPU_MICROSECONDS] / 1e6
        header[CPU_MICROSECONDS] = 0
        yield


def _packed(value: Any, what: str, dump: Callable[[Any], bytes] = dumps) -> bytes:
    try:
        return dump(value)
    except Exception as error:
        add_note(
            error, f'while pickling {what} for executor="process". Open clients with resource='
        )
        raise
