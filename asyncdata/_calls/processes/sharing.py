"""Pickling a function without its arrays, which workers map from a file or from one shared copy."""

from __future__ import annotations

import io
import pickle
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

import cloudpickle

from asyncdata._base.reducers import tensor_from_array
from asyncdata._calls.processes.mapped_files import MappedFile, MappedFiles
from asyncdata._calls.processes.shared_copies import Part, SharedCopy, copy_of

_SMALL = 2048  # Bytes, up to which a buffer stays in the pickle. An Arrow table has many chunks.
_SMALL_TENSOR = 1 << 16  # These keep a storage that can be resized.
_LARGE = 1 << 24  # It gets a copy of its own, which a change to another array leaves alone.
_MOST_COPIES = 16  # Each takes file descriptors.
_CACHE_LINE, _ALIGNMENT = 64, 16


class Pickled(NamedTuple):
    """Two are equal if the values' pickles and arrays are."""

    data: bytes
    sources: tuple[SharedCopy | MappedFile, ...]
    buffers: tuple[tuple[int, int, int], ...]  # The number of each one's source, offset and size.

    @property
    def files(self) -> list[int]:
        return [each.file for each in self.sources if isinstance(each, SharedCopy)]

    def for_worker(self) -> tuple[Any, ...]:
        """In built-in types, for `worker.unpickled`. The `files` go separately."""
        sources = [s.serial if isinstance(s, SharedCopy) else tuple(s) for s in self.sources]
        return self.data, sources, self.buffers


def pickled(value: Any) -> Pickled:
    views: list[memoryview] = []  # They keep the memory alive until it has been copied.

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes > _SMALL:
            views.append(raw)
        return raw.nbytes <= _SMALL

    pickler = _Pickler(stream := io.BytesIO(), 5, buffer_callback=in_band)
    pickler.mapped = mapped = MappedFiles()
    pickler.dump(value)
    spans = [(_address(view), view.nbytes) for view in views]
    in_files = {span: mapped.find(*span) for span in spans}
    copied = _copied([span for span, found in in_files.items() if found is None])
    numbers: dict[SharedCopy | MappedFile, int] = {}
    buffers = []
    for span in spans:
        source, offset = in_files[span] or copied[span]
        buffers.append((numbers.setdefault(source, len(numbers)), offset, span[1]))
    return Pickled(stream.getvalue(), tuple(numbers), tuple(buffers))


def _address(view: memoryview) -> int:
    import numpy as np

    return int(np.frombuffer(view, np.uint8).__array_interface__["data"][0])


def _copied(spans: list[tuple[int, int]]) -> dict[tuple[int, int], tuple[SharedCopy, int]]:
    """Where each span of memory is in a shared copy. What overlaps, as views do, is copied once."""
    starts, ends, start = {}, {0: 0}, 0
    for address, size in sorted(spans):
        start = start if address < ends[start] else address
        starts[address], ends[start] = start, max(ends.get(start, 0), address + size)
    groups: list[list[Part]] = [[]]  # The first has all that are small.
    places = {}
    # In the pickle's order, since temporary arrays are at other addresses each time.
    for start in dict.fromkeys(starts[address] for address, _ in spans):
        size, group = ends[start] - start, 0
        if size >= _LARGE and len(groups) < _MOST_COPIES:
            group = len(groups)
            groups.append([])
        used = sum(last.offset + last.size for last in groups[group][-1:])
        offset = used + -used % _CACHE_LINE + start % _ALIGNMENT
        groups[group].append(Part(offset, start, size))
        places[start] = group, offset - start
    copies = {group: copy_of(parts) for group, parts in enumerate(groups) if parts}
    found = {}
    for address, size in spans:
        group, shift = places[starts[address]]
        found[address, size] = copies[group], address + shift
    return found


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    mapped: MappedFiles

    def reducer_override(self, value: Any) -> Any:
        kind, numpy = type(value), sys.modules.get("numpy")
        if kind in (getattr(numpy, "ndarray", None), getattr(numpy, "memmap", None)):
            return self._reduce_array(value)
        if kind is getattr(sys.modules.get("torch"), "Tensor", None):
            reduced = tensor_from_array(value)
            is_large = (
                reduced is not NotImplemented and value.untyped_storage().nbytes() > _SMALL_TENSOR
            )
            return reduced if is_large else NotImplemented
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            reduced[2][0].pop("__slotnames__", None)  # Pickling adds it, so the next would differ.
        return reduced

    def _reduce_array(self, array: Any) -> Any:
        """NumPy's own way puts a memmap, a strided view or an array of dates into the pickle."""
        import numpy as np

        if array.nbytes <= _SMALL or array.dtype.hasobject or array.dtype.kind == "T":
            return NotImplemented
        read_only = type(array) is np.ndarray and not array.flags.writeable  # As pickle has it.
        arguments = _as_buffer(array, self.mapped, read_only)
        return np.ndarray.__new__, (type(array), *arguments)


def _as_buffer(array: Any, mapped: MappedFiles, read_only: bool) -> tuple[Any, ...]:
    """The arguments of `ndarray`, with all memory from the array's first byte to its last."""
    import numpy as np

    reach = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    offset, size = -sum(min(0, each) for each in reach), sum(map(abs, reach)) + array.itemsize
    start = array.__array_interface__["data"][0] - offset
    if size > 2 * array.nbytes and not mapped.find(start, size):
        return _as_buffer(array.copy(), mapped, read_only)
    interface = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (start, read_only)}
    memory: Any = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return array.shape, array.dtype, pickle.PickleBuffer(memory), offset, array.strides
