"""A worker process. It is run as a script, so that it starts without importing asyncio.

Requests come over a socket. Each result is written to two shared files as soon as it is made, its
arrays to one and the rest to the other, and counted in a shared header. So the parent needs no
wake-up for each, yet finds them all behind a slow call, or after this process is killed.
"""

from __future__ import annotations

import gc
import io
import marshal
import mmap
import os
import pickle
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from time import perf_counter, process_time
from types import ModuleType
from typing import Any

STARTED, DONE, STOP, INDEX_BYTES, CPU_MICROSECONDS, TERMINATE = range(
    6
)  # The header's 64-bit slots.
# Schedulers send these to every process of a job. Whether to go on is for the parent to decide.
PARENTS_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
HEADER_BYTES = 64
# The kind, seconds, number of buffers and body's size. The buffers' sizes and the body follow.
ENTRY = struct.Struct("<BdIQ")
# The kinds. An array of numbers needs no pickle: its body is from `_array_layout`.
PICKLE, ERROR, ARRAY = range(3)
ENOUGH_BYTES = 1 << 23  # Of results, after which the rest of the inputs go back.
_SMALL_BUFFER = 2048
# Without it, a file that is larger than the RAM cannot be mapped copy-on-write.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


@cache
def _helper(name: str) -> Any:
    """A module of ours, by its relative path. Loading its package would import asyncio."""
    path = os.path.join(os.path.dirname(__file__), f"{name}.py")
    loader = SourceFileLoader(f"asyncdata_{os.path.basename(name)}", path)
    loader.exec_module(module := ModuleType(loader.name))
    return module


def _reduce(array: Any) -> Any:
    if not _is_array(array):
        return _helper("../../_base/reducers").reduce_result(array)
    if not array.flags.writeable:
        array = array.copy()  # Pickle would keep it read-only, as Pillow makes them.
    if _is_plain(array):
        # NumPy's own way pickles the dtype as an object, which takes twice as long at both ends.
        return type(array), (array.shape, array.dtype.char, pickle.PickleBuffer(array))
    return array.__reduce_ex__(5)


def _is_array(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


def _is_plain(array: Any) -> bool:
    """Whether its shape, its dtype's letter and its memory say all about it."""
    dtype = array.dtype
    numbers = dtype.kind in "biufc" and dtype.isbuiltin == 1 and dtype.metadata is None
    return bool(numbers and array.flags.c_contiguous and array.size)


def _array_layout(array: Any) -> bytes:
    return marshal.dumps((array.shape, array.dtype.char))


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return _reduce(value)


@cache
def cloud_pickler() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            reduced = _reduce(value)
            return super().reducer_override(value) if reduced is NotImplemented else reduced

    return Pickler


def pickled_apart(value: Any, pickler: Any) -> tuple[bytes, list[memoryview]]:
    """The pickle, and the memory of the large arrays that it leaves out."""
    buffers: list[memoryview] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes > _SMALL_BUFFER:
            buffers.append(raw)
        return raw.nbytes <= _SMALL_BUFFER

    pickler(stream := io.BytesIO(), 5, buffer_callback=in_band).dump(value)
    return stream.getvalue(), buffers


def unpickled(packed: Any, copies: dict[int, int]) -> Any:
    """For a `Pickled`. Its arrays are copy-on-write, so that a write stays in this worker."""
    data, sources, buffers = packed
    views = [_mapped(copies[s]) if isinstance(s, int) else _mapped_file(*s[:2]) for s in sources]
    return pickle.loads(data, buffers=[views[n][at : at + size] for n, at, size in buffers])


def _mapped(file: int) -> memoryview:
    return memoryview(mmap.mmap(file, 0, mmap.MAP_PRIVATE | _NO_RESERVE))


def _mapped_file(path: bytes, inode: int) -> memoryview:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_ino == inode:
            return _mapped(file.fileno())
    raise FileNotFoundError(
        f"{os.fsdecode(path)} has been removed or replaced, but the function holds an array that "
        "is mapped from it, and a new worker needs that"
    )


def _packed_error(error: BaseException) -> bytes:
    from asyncdata._base.pickling import dumps, portable

    frames = error.__traceback__ and error.__traceback__.tb_next
    return dumps((portable(error), "".join(traceback.format_exception(type(error), error, frames))))


def _write(file: int, data: Any, offset: int) -> int:
    view = memoryview(data)
    while view:
        try:
            count = os.pwrite(file, view, offset)
        except OSError as error:
            error.add_note(f"there is no room in shared memory for a result of {len(data):,} bytes")
            raise
        view, offset = view[count:], offset + count
    return offset


class Terminated(BaseException):
    sent = False

    @classmethod
    def again(cls) -> None:
        """User code, or an import, may have swallowed it or turned it into another error."""
        if cls.sent:
            raise cls


class Worker:
    def __init__(
        self, parent: Connection, header: memoryview, index_file: int, data_file: int
    ) -> None:
        self._parent = parent
        self._header, self._index_file, self._data_file = header, index_file, data_file
        self._data = memoryview(b"")
        self._seeds = _helper("generators").GlobalSeeds()
        self._pickler: Any = _PlainPickler  # Much quicker, for as long as it will do.
        self._function: Callable[..., Any] = print
        self._call: Callable[..., Any] = print  # The same, as the stage has wrapped it.
        self._seed: int | None = None
        self._reseeder: Any = None
        self._settings: dict[str, Any] = {}
        self._resource: Any = None
        self._last_arguments: tuple[Any, ...] = ()
        self._held = ExitStack()
        self._has_loaded = False
        self._runner: Any = None

    def _awaited(self, value: Any) -> Any:
        if not hasattr(type(value), "__await__"):
            return value
        import asyncio

        async def wait() -> Any:
            return await value

        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(wait())

    def load(self, path: list[str], function: Any, resource: Any, *others: Any) -> None:
        """With no `function`, it keeps the one that it has. Files of shared copies follow."""
        sources = [source for packed in (function, resource) if packed for source in packed[1]]
        received = [(s, recv_handle(self._parent)) for s in sources if isinstance(s, int)]
        is_first, self._has_loaded = not self._has_loaded, True
        if is_first:  # Collecting would add a sixth to the time of importing torch.
            gc.disable()
        elif function is not None:
            gc.unfreeze()  # So that the old function can go.
        try:
            sys.path[:] = [*path, *(added for added in sys.path if added not in path)]
            self._load(dict(received), function, resource, *others)
        finally:
            if is_first:
                gc.freeze()
                gc.enable()
            for _, file in received:
                os.close(file)

    def _load(
        self,
        copies: dict[int, int],
        function: Any,
        resource: Any,
        settings: bytes,
        wrapper: bytes | None,
        seed: int | None,
    ) -> None:
        if function is not None:
            self._function, self._call, self._reseeder = print, print, None
            self._function = unpickled(function, copies)
        self._call, self._seed = self._function, seed
        if wrapper is not None:
            outer, *arguments = pickle.loads(wrapper)
            self._call = partial(outer, self._function, *arguments)
        elif seed is not None:
            self._call = lambda entry, *last: self._function(entry[1], *last)
        if seed is not None and self._reseeder is None:
            self._reseeder = _helper("generators").Reseeder(self._function)
        factory = resource and resource != self._resource and unpickled(resource, copies)
        before, self._settings = self._settings, pickle.loads(settings)
        _helper("settings").apply_settings(self._settings, before)
        self._seeds.after_imports()
        if resource != self._resource:
            self.leave()
            if factory:
                states = self._seeds.states()
                self._last_arguments = (self._enter(factory()),)
                self._seeds.keep_changes_since(states)
            self._resource = resource

    def _enter(self, manager: Any) -> Any:
        manager = manager if hasattr(manager, "__aenter__") else self._awaited(manager)
        if not hasattr(manager, "__aenter__"):
            return self._held.enter_context(manager)
        value = self._awaited(manager.__aenter__())
        self._held.callback(lambda: self._awaited(manager.__aexit__(None, None, None)))
        return value

    def compare(self, digest: str) -> None:
        from asyncdata._stored.contents import digest_of_values

        if digest_of_values(self._function) != digest:
            raise ValueError("the function finds other globals here")

    def check_generators(self, parents: dict[str, str]) -> None:
        ours = _helper("generators").held_generators(self._function)
        if copies := [path for path, state in parents.items() if ours.get(path) == state]:
            raise ValueError(", ".join(copies))

    def leave(self) -> None:
        self._resource, self._last_arguments = None, ()
        self._held.close()

    def _pack(self, result: Any) -> tuple[int, bytes, list[memoryview]]:
        if _is_array(result) and _is_plain(result):
            return ARRAY, _array_layout(result), [pickle.PickleBuffer(result).raw()]
        try:
            return PICKLE, *pickled_apart(result, self._pickler)
        except Exception:
            if self._pickler is not _PlainPickler:
                raise
        self._pickler = cloud_pickler()
        return PICKLE, *pickled_apart(result, self._pickler)

    def _map_written_data(self) -> None:
        """Copying to a mapping is quicker than writing, but a lack of room there is a SIGBUS.

        So it maps only what earlier runs have written. The parent truncates only between two runs.
        """
        if (size := os.fstat(self._data_file).st_size) != len(self._data):
            self._data = memoryview(mmap.mmap(self._data_file, size) if size else b"")

    def _write_data(self, buffer: memoryview, start: int) -> int:
        if not start < (end := start + len(buffer)) <= len(self._data):
            return _write(self._data_file, buffer, start)
        self._data[start:end] = buffer
        return end

    def _fetched_together(self, inputs: list[bytes]) -> list[Any]:
        """The results of `__getitems__`, last first. With none, each index gets a call of its own."""
        source: Any = self._function
        with suppress(Exception):
            results = source.__self__.__getitems__(list(map(pickle.loads, inputs)))
            if type(results) is list and len(results) == len(inputs):
                return results[::-1]
        Terminated.again()
        return []

    def run(self, inputs: list[bytes], together: bool) -> None:
        header, index_at, data_at = self._header, HEADER_BYTES, 0
        self._map_written_data()
        cpu, start = process_time(), perf_counter()
        fetched = self._fetched_together(inputs) if together else []
        share = (perf_counter() - start) / len(inputs)
        for packed in inputs:
            if not fetched and (header[STOP] or index_at + data_at > ENOUGH_BYTES):
                break
            start = perf_counter() - share
            try:
                try:
                    element = pickle.loads(packed)  # Its imports are not held against `timeout`.
                finally:
                    header[STARTED] += 1
                self._seeds.after_imports()
                if self._seed is not None:
                    self._reseeder.seed(self._seed + element[0])
                result = self._awaited(
                    fetched.pop() if fetched else self._call(element, *self._last_arguments)
                )
                kind, body, buffers = self._pack(result)
                end = data_at
                for buffer in buffers:
                    end = self._write_data(buffer, end)
                data_at = end
            except BaseException as error:
                Terminated.again()
                kind, body, buffers = ERROR, _packed_error(error), []
            Terminated.again()
            sizes = struct.pack(f"<{len(buffers)}Q", *map(len, buffers))
            entry = ENTRY.pack(kind, perf_counter() - start, len(buffers), len(body))
            header[INDEX_BYTES] = index_at = _write(
                self._index_file, entry + sizes + body, index_at
            )
            header[DONE] += 1
            buffers, element, result = [], None, None
        header[CPU_MICROSECONDS] += int((process_time() - cpu) * 1e6)


def _die_with_parent(parent_pipe: int) -> None:
    """The pipe closes however the parent ends. The signal works even while C code holds the GIL."""
    import fcntl

    def watch() -> None:
        os.read(parent_pipe, 1)
        os._exit(1)

    fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, daemon=True).start()


def _terminate_if_told(header: memoryview, *_: object) -> None:
    if header[TERMINATE] and not Terminated.sent:
        Terminated.sent = True
        raise Terminated


def _handle_signals(header: memoryview) -> None:
    """With a handler, not SIG_IGN, which the programs that a user's function runs would inherit."""

    def as_usual() -> None:
        for number in PARENTS_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in PARENTS_SIGNALS:
        signal.signal(number, partial(_terminate_if_told, header))
    os.register_at_fork(after_in_child=as_usual)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, *PARENTS_SIGNALS))


def main() -> None:
    socket, index_file, data_file, parent_pipe = descriptors = list(map(int, sys.argv[1:]))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    _die_with_parent(parent_pipe)
    header = memoryview(mmap.mmap(index_file, HEADER_BYTES)).cast("q")
    bytes(1 << 23)  # As `machine.raise_mmap_threshold`.
    parent = Connection(socket)
    with suppress(EOFError, ConnectionError, Terminated), ExitStack() as stack:
        _handle_signals(header)
        worker = Worker(parent, header, index_file, data_file)
        sys.path[:], sys.argv[:] = parent.recv()
        stack.callback(worker.leave)
        while True:
            method, *arguments = parent.recv()
            try:
                reply = getattr(worker, method)(*arguments)
            except Exception as error:
                reply = _packed_error(error)
            Terminated.again()
            parent.send(reply)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(0)  # A user's threads must not keep it alive.


if __name__ == "__main__":
    main()
