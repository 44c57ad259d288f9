"""The functions behind `to_torch` and `to_jax`."""

from __future__ import annotations

import importlib
from typing import Any

from asyncdata._runtime import nest
from asyncdata._runtime.call_spec import PureFunction
from asyncdata._runtime.collate import field_name, is_tensor

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {name}: pip install {name}", name=name) from error


def _is_extended(dtype: Any) -> bool:
    """Such as bfloat16, which NumPy has only through JAX's ml_dtypes."""
    return bool(dtype.type.__module__.startswith("ml_dtypes"))


def _as_array(leaf: Any) -> Any:
    """A numeric array in this machine's byte order, or None."""
    import numpy as np

    if not isinstance(leaf, np.ndarray | np.generic):
        return None
    if leaf.dtype.kind not in "biufc" and not _is_extended(leaf.dtype):
        return None
    return np.asarray(leaf, leaf.dtype if leaf.dtype.isnative else leaf.dtype.newbyteorder())


def _from_tensor(tensor: Any) -> Any:
    extended = getattr(library("ml_dtypes"), str(tensor.dtype).removeprefix("torch."), None)
    if extended is None:
        return tensor.numpy(force=True)
    bits = getattr(library("torch"), f"int{8 * tensor.element_size()}")
    return tensor.detach().view(bits).numpy(force=True).view(extended)


class _Converter(PureFunction):
    def __call__(self, element: Any) -> Any:
        return nest.map_leaves(self._leaf_or_list, element)

    def _leaf_or_list(self, path: str, leaf: Any) -> Any:
        if type(leaf) is list and not _PLAIN.issuperset(map(type, leaf)):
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
        try:
            # It also fills in CUDA's current device, which is a matter of the calling thread.
            self.device = torch.empty(0, device=self.device).device
        except Exception as error:
            raise ValueError(f"device {device!r} is not available") from error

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
            array = array if shareable else array.copy()
            if _is_extended(array.dtype):
                bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
                leaf = bits.view(getattr(torch, array.dtype.name))
            else:
                leaf = torch.from_numpy(array)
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
        if not isinstance(self.device, (type(None), jax.Device, jax.sharding.Sharding)):
            raise TypeError(f"device must be a JAX device, sharding or platform, not {device!r}")

    def _convert(self, path: str, leaf: Any) -> Any:
        jax = library("jax")
        if isinstance(leaf, jax.Array):
            return jax.device_put(leaf, self.device)
        if (array := _as_array(_from_tensor(leaf) if is_tensor(leaf) else leaf)) is None:
            return leaf
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        if dtype != array.dtype and dtype.kind in "iu" and (array.astype(dtype) != array).any():
            raise OverflowError(
                f"{field_name(path)} would not fit JAX's {dtype}: set jax_enable_x64"
            )
        return jax.device_put(array, self.device, may_alias=True)
