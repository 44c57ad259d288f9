"""The functions behind `to_torch` and `to_jax`."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from asyncdata._elements import dtypes, nest
from asyncdata._elements.arrays import is_masked, is_tensor
from asyncdata._elements.collate import field_name
from asyncdata._plan.call_spec import PureFunction

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
# Not an attribute of `ToTorch`, since those are pickled, and are part of a disk cache's key.
_copy_streams: WeakKeyDictionary[ToTorch, Any] = WeakKeyDictionary()


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {name}: pip install {name}", name=name) from error


def _as_array(path: str, leaf: Any) -> Any:
    """A numeric array in this machine's byte order, or None."""
    import numpy as np

    if not isinstance(leaf, np.ndarray | np.generic) or not dtypes.is_number(leaf.dtype):
        return None
    if is_masked(leaf) and np.ma.is_masked(leaf):
        raise ValueError(
            f"{field_name(path)} would lose its mask: fill it first with .filled(value), "
            "and pass the mask as a field of its own"
        )
    return np.asarray(leaf, leaf.dtype if leaf.dtype.isnative else leaf.dtype.newbyteorder())


def _no_such_dtype(path: str, dtype: Any, name: str) -> TypeError:
    return TypeError(f"{name} has no dtype for the {dtype} of {field_name(path)}: convert it first")


def _from_tensor(tensor: Any) -> Any:
    extended = getattr(library("ml_dtypes"), str(tensor.dtype).removeprefix("torch."), None)
    if extended is None:
        return tensor.numpy(force=True)
    bits = getattr(library("torch"), f"int{8 * tensor.element_size()}")
    return tensor.detach().view(bits).numpy(force=True).view(extended)


def _converted(
    convert: Callable[[str, Any], Any], element: Any, path: str = "", *, plain_dicts: bool = False
) -> Any:
    """As `nest.map_leaves`, but it also looks inside lists."""

    def leaf_or_list(path: str, leaf: Any) -> Any:
        if type(leaf) is list and not _PLAIN.issuperset(map(type, leaf)):
            return [_converted(convert, each, path, plain_dicts=plain_dicts) for each in leaf]
        return convert(path, leaf)

    return nest.map_leaves(leaf_or_list, element, path, plain_dicts=plain_dicts)


def _as_tensor(path: str, leaf: Any) -> Any:
    """A tensor for a numeric array, and any other leaf as it is."""
    if (array := _as_array(path, leaf)) is None:
        return leaf
    torch, dtype = library("torch"), array.dtype
    if not array.flags.writeable or any(s < 0 or s % array.itemsize for s in array.strides):
        array = array.copy()
    if dtypes.is_extended(dtype):
        # torch names the integers of under 8 bits, but cannot read them.
        if "int" in dtype.name or not hasattr(torch, dtype.name):
            raise _no_such_dtype(path, dtype, "torch")
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, dtype.name))
    try:
        # NumPy has two types for uint64, and torch takes only one of them.
        return torch.from_numpy(array.view(dtype.str) if dtype.char == "Q" else array)
    except TypeError:
        raise _no_such_dtype(path, dtype, "torch") from None


class ToTorch(PureFunction):
    def __init__(self, device: Any) -> None:
        torch = library("torch")
        try:
            self.device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"device {device!r} is not one of torch's: {error}") from None
        try:
            # It also fills in CUDA's current device, which is a matter of the calling thread.
            self.device = torch.empty(0, device=self.device).device
        except Exception as error:
            raise ValueError(f"device {device!r} is not available") from error

    def __call__(self, element: Any) -> Any:
        if self.device.type == "cuda":
            return self._to_cuda(element)
        return _converted(self._move, element)

    def _move(self, path: str, leaf: Any) -> Any:
        leaf = _as_tensor(path, leaf)
        return leaf.to(self.device) if is_tensor(leaf) else leaf

    def _to_cuda(self, element: Any) -> Any:
        """Runs on the stage's own thread, so the consumer never waits for these synchronizations."""
        cuda = library("torch").cuda
        # A new thread starts on device 0, and would take memory there.
        cuda.set_device(self.device)
        # torch keeps freed memory apart for each stream, so only one stream gets to reuse it.
        if (stream := _copy_streams.get(self)) is None:
            stream = _copy_streams[self] = cuda.Stream(self.device)
        copies: list[tuple[Any, Any]] = []
        with cuda.stream(stream):
            moved = _converted(partial(self._allocate, copies), element)
            # The memory may be an earlier batch's, which queued kernels have yet to read.
            # `record_stream` would need to know their streams, so this waits for every stream.
            cuda.synchronize(self.device)
            for target, source in copies:
                target.copy_(source, non_blocking=True)
        stream.synchronize()
        return moved

    def _allocate(self, copies: list[tuple[Any, Any]], path: str, leaf: Any) -> Any:
        leaf = _as_tensor(path, leaf)
        if not is_tensor(leaf) or leaf.device == self.device:
            return leaf
        target = library("torch").empty_like(leaf, device=self.device)
        copies.append((target, leaf.pin_memory() if leaf.is_cpu else leaf))
        return target


class ToJax(PureFunction):
    def __init__(self, device: Any) -> None:
        jax = library("jax")
        try:
            self.device = (
                jax.local_devices(backend=device)[0] if isinstance(device, str) else device
            )
        except RuntimeError as error:
            raise ValueError(f"device {device!r} is not available: {error}") from None
        if not isinstance(self.device, (type(None), jax.Device, jax.sharding.Sharding)):
            raise TypeError(f"device must be a JAX device, sharding or platform, not {device!r}")

    @property
    def contents(self) -> tuple[object, ...]:
        return (str(self.device),)

    def __call__(self, element: Any) -> Any:
        # JAX takes a mapping of another type for a leaf, and `jit` refuses that.
        return _converted(self._move, element, plain_dicts=True)

    def _move(self, path: str, leaf: Any) -> Any:
        jax = library("jax")
        spans_hosts = not getattr(self.device, "is_fully_addressable", True)
        if not isinstance(leaf, jax.Array):
            if (array := _as_array(path, _from_tensor(leaf) if is_tensor(leaf) else leaf)) is None:
                return leaf
            leaf = _narrowed(path, array)
        elif not (spans_hosts and leaf.is_fully_addressable):
            return jax.device_put(leaf, self.device)
        if spans_hosts:
            return jax.make_array_from_process_local_data(self.device, leaf)
        try:
            return jax.device_put(leaf, self.device, may_alias=True)
        except TypeError as error:
            raise _no_such_dtype(path, leaf.dtype, "JAX") from error


def _narrowed(path: str, array: Any) -> Any:
    """The array in JAX's dtype for it. Floats may be rounded, but nothing may overflow."""
    import numpy as np

    dtype = library("jax").dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype)
    if dtype.kind in "iu":
        overflows = (narrow != array).any()
    else:
        parts = (np.real, np.imag) if dtype.kind == "c" else (np.real,)
        overflows = np.isinf(narrow).any() and any(
            (np.isinf(part(narrow)) & np.isfinite(part(array))).any() for part in parts
        )
    if overflows:
        raise OverflowError(f"{field_name(path)} would not fit JAX's {dtype}: set jax_enable_x64")
    return narrow
