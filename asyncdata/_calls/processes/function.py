"""A user's function, called in worker processes by the threads that wait for them."""

from __future__ import annotations

import pickle
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from time import perf_counter
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

from asyncdata._base.errors import WorkerDiedError, add_note
from asyncdata._base.pickling import dump_element, dumps
from asyncdata._calls.function import Wrapped
from asyncdata._calls.job_queue import JobQueue
from asyncdata._calls.processes.generators import held_generators
from asyncdata._calls.processes.pool import ClosedError, WorkerPool
from asyncdata._calls.processes.process import Copier, Process, Result
from asyncdata._calls.processes.settings import current_settings
from asyncdata._calls.processes.sharing import Pickled, pickled
from asyncdata._calls.processes.worker import CPU_MICROSECONDS, DONE, STARTED, STOP
from asyncdata._stored.contents import digest_of_values

T = TypeVar("T")

_LOOK_EVERY = 0.02  # For results behind a slow call, a timeout, or the close.
_TIME_TO_FINISH = 0.2  # For a call, once its stage has closed.
_TIME_TO_CATCH_UP = 5.0  # The same in a `ProcessPool`, where only the next stage waits for it.
_TIME_TO_UNPICKLE = 60.0  # Beyond a timeout, since an element can import a large library.
_PLAIN = frozenset({int, float, str, bytes})


_first_pickles: WeakKeyDictionary[Any, Pickled] = WeakKeyDictionary()


def _pickled_function(fn: Any) -> Pickled:
    """An object of ours whose later changes are not for the workers has `_pickled_once = True`."""
    if not (type(fn).__module__.startswith("asyncdata.") and getattr(fn, "_pickled_once", False)):
        return _packed(fn, "fn", pickled)
    if fn not in _first_pickles:
        _first_pickles[fn] = _packed(fn, "fn", pickled)
    return _first_pickles[fn]


class ProcessFunction:
    def __init__(self, queue: JobQueue, pool: WorkerPool) -> None:
        self._queue = queue
        self._function = queue.function
        self._stage = queue.function.stage
        self._fn = fn = queue.function.fn
        self._wrapper: tuple[Any, ...] | None = None
        if isinstance(fn, Wrapped):
            self._fn, self._wrapper = fn.args[0], (fn.func, *fn.args[1:])
        self._pool = pool
        self._payload: tuple[Pickled, tuple[Any, ...]] | None = None
        # An object of ours that has its own `Reseeder` says so with `_reseeds = True`.
        reseeds = self._function.spec.reseeds or getattr(type(self._fn), "_reseeds", False)
        self._checks_generators = not (self._function.spec.pure or reseeds)
        self._same: bool | None = None
        self._lock = threading.Lock()

    def _pickled(self) -> tuple[Pickled, tuple[Any, ...]]:
        """The function, and the other arguments of `Worker.load`."""
        with self._lock:
            if self._payload is None:
                resource = self._function.spec.resource
                self._payload = (
                    _pickled_function(self._fn),
                    (
                        resource and _packed(resource, "resource", pickled),
                        pickle.dumps(current_settings()),
                        self._wrapper and dumps(self._wrapper),
                        self._function.seed,
                    ),
                )
            return self._payload

    def borrow(self, before_a_start: Callable[[], None] = lambda: None) -> Process:
        """A worker that has the function, and has entered its resource."""
        fn, arguments = self._pickled()
        while not self._is_ready(process := self._pool.borrow(self._queue, fn)):
            self.give_back(process)
        loads = process.loaded != fn
        fresh = process.loaded is None or (loads and self._pool.lasting)
        with self._function.meter.lock:
            self._function.profile.processes_starting += fresh
        try:
            if fresh:
                before_a_start()
            if loads or process.arguments != arguments:
                process.loaded, process.arguments = None if loads else fn, None
                self._load(process, fn if loads else None, *arguments)
            process.loaded, process.arguments = fn, arguments  # The same objects compare at once.
            if loads:
                self._check_generators(process)
        except BaseException:
            self.give_back(process)
            raise
        finally:
            with self._function.meter.lock:
                self._function.profile.processes_starting -= fresh
                self._function.profile.processes_started += fresh
        return process

    def _is_ready(self, process: Process) -> bool:
        """Waits a moment for a worker that an earlier iterator left in a call."""
        if (since := process.abandoned_at) is None:
            return True
        if process.caught_up(_LOOK_EVERY):
            return process.alive
        if perf_counter() - since > _TIME_TO_CATCH_UP:
            process.terminate()
        return False

    def _load(
        self, process: Process, fn: Pickled | None, resource: Pickled | None, *others: Any
    ) -> None:
        packed = [each and each.for_worker() for each in (fn, resource)]
        files = [file for each in (fn, resource) if each for file in each.files]
        self._request(process, "load", sys.path, *packed, *others, files=files)

    def _request(self, process: Process, *message: Any, files: Sequence[int] = ()) -> None:
        process.send(*message)
        process.send_files(files)
        while not process.replied(_LOOK_EVERY):
            if self._queue.closed or self._pool.closed:
                self._leave(process)

    def _leave(self, process: Process) -> NoReturn:
        if self._pool.lasting:
            process.abandon()
        else:
            process.terminate()
        raise ClosedError

    def check_pool(self) -> None:
        if self._function.spec.pool is not None and not self._queue.closed:
            self._function.spec.pool._check_open()

    def _check_generators(self, process: Process) -> None:
        """One that a worker seeds for itself, as it imports a module or enters a resource, is fine."""
        checks, self._checks_generators = self._checks_generators, False
        try:
            if checks and (generators := held_generators(self._fn)):
                self._request(process, "check_generators", generators)
        except ValueError as copies:
            place = self._stage.place
            self._stage.host.run.warn(
                (place, "generators"),
                f"stage {place.label} sends every worker process a copy of the random generator "
                f"{copies}, so all workers, and all epochs, repeat the same draws. Use random_map "
                "or seed=, or make the generator in the worker with resource=",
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
        try:
            process = self.borrow()
            try:
                [[result]] = filter(None, self.results(process, [element], interruptible=False))
            finally:
                self.give_back(process)
        except ClosedError:
            self.check_pool()
            raise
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
        together = self._function.fetches_together and len(packed) > 1
        process.start(packed, together)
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
            if together and not process.header[STARTED]:
                self._function.fetches_together = False  # Single calls will show whose fault it is.
                return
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
            if self._queue.closed or self._pool.closed:
                closed_at = closed_at or now
                if self._pool.lasting or now - closed_at > _TIME_TO_FINISH:
                    self._leave(process)
            what, extra = ("the call", 0.0) if progress[1] else ("unpickling", _TIME_TO_UNPICKLE)
            if timeout is not None and now - since > timeout + extra:
                process.terminate()
                raise TimeoutError(f"{what} took more than timeout={timeout:g} s")
            yield
        function.meter.add_cpu(header[CPU_MICROSECONDS] / 1e6)
        header[CPU_MICROSECONDS] = 0
        yield


def _packed(value: Any, what: str, dump: Callable[[Any], T]) -> T:
    try:
        return dump(value)
    except Exception as error:
        usual = f'while pickling {what} for executor="process". Open clients with resource='
        is_ours = type(value).__module__.startswith("asyncdata.")
        add_note(error, getattr(value, "_pickling_note", usual) if is_ours else usual)
        raise
