"""The functions behind `to_torch` and `to_jax`."""

from __future__ import annotations

import importlib
from typing import Any

from asyncdata._runtime import nest
from asyncdata._runtime.batch_arrays import is_plain
from asyncdata._runtime.call_spec import PureFunction
from asyncdata._runtime.collate import field_name, is_tensor


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {name}: pip install {name}", name=name) from error


def _as_array(leaf: Any) -> Any:
    """A numeric array in this machine's byte order, or None."""
    import numpy as np

    if not isinstance(leaf, np.ndarray | np.generic) or leaf.dtype.kind not in "biufc":
        return None
    return np.asarray(leaf, leaf.dtype if is_plain(leaf.dtype) else leaf.dtype.newbyteorder())


class _Converter(PureFunction):
    def __call__(self, element: Any) -> Any:
        return nest.map_leaves(self._leaf_or_list, element)

    def _leaf_or_list(self, path: str, leaf: Any) -> Any:
        if type(leaf) is list and leaf and not isinstance(leaf[0], str | bytes | int | float):
            return [nest.map_leaves(self._leaf_or_list, each, path) for each in leaf]
        return self._convert(path, leaf)

    def _convert(self, path: str, leaf: Any) -> Any:
        raise NotImplementedError


class ToTorch(_Converter):
    def __init__(self, device: Any) -> None:
        torch = library("torch")
        try:
            self.device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"device {device!r} is not one of torch's: {error}") from None
        if self.device.type == "cuda":
            if (self.device.index or 0) >= torch.cuda.device_count():
                raise ValueError(f"device {device!r} is not available")
            if self.device.index is None:  # The current device is a matter of the calling thread.
                self.device = torch.device("cuda", torch.cuda.current_device())

    def __call__(self, element: Any) -> Any:
        if self.device.type != "cuda":
            return super().__call__(element)
        cuda = library("torch").cuda
        with cuda.stream(stream := cuda.Stream(self.device)):  # From torch's pool, so it is cheap.
            moved = super().__call__(element)
        stream.synchronize()  # On this stage's thread, so the consumer's stream never waits for it.
        return moved

    def _convert(self, path: str, leaf: Any) -> Any:
        torch = library("torch")
        if (array := _as_array(leaf)) is not None:
            shareable = array.flags.writeable and all(
                s >= 0 and not s % array.itemsize for s in array.strides
            )
            leaf = torch.from_numpy(array if shareable else array.copy())
        if not is_tensor(leaf):
            return leaf
        if self.device.type != "cuda" or leaf.is_cuda:
            return leaf.to(self.device)
        moved = leaf.pin_memory().to(self.device, non_blocking=True)
        # Otherwise its memory could go to the next copy while the step is still reading it.
        moved.record_stream(torch.cuda.default_stream(self.device))
        return moved


class ToJax(_Converter):
    def __init__(self, device: Any) -> None:
        jax = library("jax")
        try:
            self.device = jax.devices(device)[0] if isinstance(device, str) else device
        except RuntimeError as error:
            raise ValueError(f"device {device!r} is not available: {error}") from None

    def _convert(self, path: str, leaf: Any) -> Any:
        if (array := _as_array(leaf.numpy() if is_tensor(leaf) else leaf)) is None:
            return leaf
        jax = library("jax")
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype != array.dtype and dtype.kind in "iu" and (array.astype(dtype) != array).any():
            raise OverflowError(
                f"{field_name(path)} would not fit JAX's {dtype}: set jax_enable_x64"
            )
        return jax.device_put(array, self.device, may_alias=True)
