"""The parent's side of one worker. Its calls block, and one thread at a time makes them."""

from __future__ import annotations

import marshal
import mmap
import os
import signal
import struct
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from itertools import accumulate, pairwise
from multiprocessing.connection import Pipe
from multiprocessing.reduction import send_handle
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

from asyncdata._base.errors import WorkerDiedError
from asyncdata._base.pickling import loads
from asyncdata._calls.processes import worker
from asyncdata._calls.processes.shared_copies import shared_file
from asyncdata._calls.processes.worker import (
    ARRAY,
    DONE,
    ENTRY,
    ERROR,
    HEADER_BYTES,
    INDEX_BYTES,
    STARTED,
    STOP,
    TERMINATE,
)
from asyncdata._elements.batch_arrays import WORTH_COPYING

# Each worker is one of several, so a library's own threads would only compete with the others.
_THREAD_COUNTS = [
    *(f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "RAYON")),
    "VECLIB_MAXIMUM_THREADS",
]
_TIME_TO_EXIT = 2.0


Copier: TypeAlias = Callable[[Any], Any]  # As `BatchArrays.copy_in`, for one position.


class Result(NamedTuple):
    value: Any
    failed: bool
    seconds: float


class RemoteTraceback(Exception):  # noqa: N818
    pass


def unpacked_error(packed: Any) -> BaseException:
    error, text = loads(packed)
    object.__setattr__(error, "__cause__", RemoteTraceback(f"in a worker process:\n{text}"))
    return error  # type: ignore[no-any-return]


def _read(file: int, size: int, offset: int) -> Any:
    numpy: Any = sys.modules.get("numpy")
    data = numpy.empty(size, numpy.uint8) if hasattr(numpy, "empty") else bytearray(size)
    view = memoryview(data)
    while view:
        if not (count := os.preadv(file, [view], offset)):
            raise EOFError("a worker's result is cut off")
        view, offset = view[count:], offset + count
    return data


_parent_pipes: set[int] = set()


@cache
def _close_pipes_after_fork() -> None:
    """A forked copy of this process, such as a DataLoader's worker, would hold them open."""

    def let_go() -> None:
        with open(os.devnull) as nothing:
            while _parent_pipes:
                os.dup2(nothing.fileno(), _parent_pipes.pop(), inheritable=False)

    os.register_at_fork(after_in_child=let_go)


class Process:
    def __init__(self, index: int) -> None:
        self.index = index
        self.loaded: object = None  # The function that it has.
        self.arguments: object = None  # All else that it was last told about its calls.
        self.abandoned_at: float | None = None  # Set while it owes a reply that nobody wants.
        self.agreed = 0  # Results of its own that were the same as a thread's.
        with ExitStack() as ours, ExitStack() as theirs:
            self._socket, far_end = Pipe()
            ours.enter_context(self._socket)
            theirs.enter_context(far_end)
            watched, parent_pipe = os.pipe()
            ours.callback(os.close, parent_pipe)
            theirs.callback(os.close, watched)
            ours.callback(os.close, index_file := shared_file())
            ours.callback(os.close, data_file := shared_file())
            self._files = (index_file, data_file)
            os.ftruncate(index_file, HEADER_BYTES)
            shared = ours.enter_context(mmap.mmap(index_file, HEADER_BYTES))
            self.header = ours.enter_context(memoryview(shared).cast("q"))
            passed = (far_end.fileno(), *self._files, watched)
            # The worker inherits the mask, so that none of these ends it before it has handlers.
            mask = signal.pthread_sigmask(
                signal.SIG_BLOCK, (signal.SIGINT, *worker.PARENTS_SIGNALS)
            )
            theirs.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._popen = subprocess.Popen(
                [sys.executable, "-P", worker.__file__, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                pass_fds=passed,
                env=dict.fromkeys(_THREAD_COUNTS, "1")
                | dict(os.environ, ASYNCDATA_WORKER=str(index)),
                start_new_session=True,  # Ctrl-C is for the parent.
            )
            _close_pipes_after_fork()
            self._ends = {parent_pipe, self._socket.fileno()}
            _parent_pipes.update(self._ends)
            self._held = ours.pop_all()
        self._index_at = self._data_at = 0
        self._data = memoryview(b"")
        self.send(sys.path, sys.argv)

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    @property
    def in_a_call(self) -> bool:
        return self.header[STARTED] > self.header[DONE]

    def send(self, *message: Any) -> None:
        with suppress(ConnectionError):  # The reply shows that it has died.
            self._socket.send(message)

    def send_files(self, files: Sequence[int]) -> None:
        with suppress(ConnectionError):
            for file in files:
                send_handle(self._socket, file, self._popen.pid)

    def replied(self, within: float) -> bool:
        """Raises what the request raised, or `WorkerDiedError`."""
        try:
            if not self._socket.poll(within):
                if not self.alive:  # A child of its own may hold the socket open.
                    raise EOFError
                return False
            failure = self._socket.recv()
        except (EOFError, ConnectionError):
            raise self._died() from None
        if failure is not None:
            raise unpacked_error(failure)
        return True

    def abandon(self) -> None:
        """Lets it finish the call or the load that it is in, with nobody waiting."""
        self.header[STOP] = 1
        self.abandoned_at = self.abandoned_at or perf_counter()

    def caught_up(self, within: float) -> bool:
        """Whether it has finished what was abandoned, or has died."""
        if self.abandoned_at is not None:
            with suppress(Exception):
                if not self.replied(within):
                    return False
            self.abandoned_at = None
        return True

    def _died(self) -> WorkerDiedError:
        code = self._wait()
        how = (
            f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        )
        hint = ". The system does that when memory runs out" if code == -signal.SIGKILL else ""
        return WorkerDiedError(f"worker process {self._popen.pid} {how}{hint}")

    def start(self, inputs: list[bytes], together: bool) -> None:
        if self._index_at + self._data_at > 8 * worker.ENOUGH_BYTES:
            os.ftruncate(self._files[0], HEADER_BYTES)
            self._data = memoryview(b"")
            os.ftruncate(self._files[1], 0)  # Never during a run, in which the worker maps it.
        self._index_at = self.header[INDEX_BYTES] = HEADER_BYTES
        self._data_at = self.header[STARTED] = self.header[DONE] = self.header[STOP] = 0
        self.send("run", inputs, together)

    def _mapped(self, end: int) -> memoryview:
        if len(self._data) < end:
            self._data = memoryview(mmap.mmap(self._files[1], 0))
        return self._data

    def _array(self, layout: bytes, size: int, copier: Copier | None) -> Any:
        import numpy as np

        start, self._data_at = self._data_at, self._data_at + size
        shape, dtype = marshal.loads(layout)
        if copier is None or size < WORTH_COPYING:
            return np.ndarray(shape, dtype, _read(self._files[1], size, start))
        shared = np.ndarray(shape, dtype, self._mapped(start + size), start)
        return shared.copy() if (placed := copier(shared)) is shared else placed

    def _copied_to_batch(self, body: bytes, sizes: tuple[int, ...], copier: Copier) -> list[Any]:
        """The result, if all its arrays could go straight from the shared file to their batch."""
        if (numpy := sys.modules.get("numpy")) is None:
            return []
        ends = list(accumulate(sizes, initial=self._data_at))
        data = self._mapped(ends[-1])
        with suppress(Exception):
            shared = numpy.frombuffer(data, numpy.uint8)
            value = copier(loads(body, buffers=[shared[a:b] for a, b in pairwise(ends)]))
            # The next run overwrites the file, and any view of it would keep `shared` alive.
            in_use = weakref.ref(shared)
            del shared
            if in_use() is None:
                self._data_at = ends[-1]
                return [value]
        return []

    def new_results(self, copiers: Iterator[Copier] | None = None) -> Iterator[Result]:
        start, self._index_at = self._index_at, self.header[INDEX_BYTES]
        index, at = memoryview(_read(self._files[0], self._index_at - start, start)), 0
        while at < len(index):
            kind, seconds, count, size = ENTRY.unpack_from(index, at)
            sizes = struct.unpack_from(f"<{count}Q", index, at + ENTRY.size)
            at += ENTRY.size + 8 * count + size
            body, copier = bytes(index[at - size : at]), copiers and next(copiers)
            if kind == ARRAY:
                yield Result(self._array(body, sizes[0], copier or None), False, seconds)
                continue
            if (
                copier
                and sizes
                and min(sizes) >= WORTH_COPYING
                and (placed := self._copied_to_batch(body, sizes, copier))
            ):
                yield Result(placed[0], False, seconds)
                continue
            buffers, failed = [], kind == ERROR
            for nbytes in sizes:
                buffers.append(_read(self._files[1], nbytes, self._data_at))
                self._data_at += nbytes
            try:
                value = unpacked_error(body) if failed else loads(body, buffers=buffers)
            except Exception as error:
                value, failed = error, True
            yield Result(value, failed, seconds)

    def terminate(self) -> None:
        """Interrupts its call, which may still clean up."""
        self.header[TERMINATE] = 1
        self._popen.terminate()
        self._wait()

    def _wait(self) -> int:
        try:
            return self._popen.wait(_TIME_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            return self._popen.wait()

    def hang_up(self) -> None:
        _parent_pipes.difference_update(self._ends)
        self._ends = set()
        self._socket.close()

    def close(self) -> None:
        self.hang_up()
        self._wait()
        self._data = memoryview(b"")
        self.loaded = self.arguments = None
        self._held.close()
