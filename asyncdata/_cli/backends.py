"""Where a benchmark's batches are delivered, and the step that waits for them there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from asyncdata._cli.arguments import UsageError
from asyncdata._dataset.dataset import Dataset
from asyncdata._elements import nest
from asyncdata._ops.devices import library


class Backend(NamedTuple):
    deliver: Callable[[Dataset[Any]], Dataset[Any]]
    step: Callable[[Any], object]


def choose(backend: str, platform: str) -> Backend | None:
    """None is NumPy on the CPU, where a batch is already in place."""
    try:
        if backend != "eager":
            return _jax(platform)
        if platform == "tpu":
            raise UsageError("--backend eager cannot use a TPU: use --backend xla")
        return _cuda() if platform == "gpu" else None
    except ImportError as error:
        raise UsageError(f"--backend {backend} --platform {platform}: {error}") from None


def _cuda() -> Backend:
    cuda = library("torch").cuda
    if not cuda.is_available():
        raise UsageError("--platform gpu: torch finds no CUDA device")
    return Backend(lambda ds: ds.to_torch("cuda"), lambda _: cuda.current_stream().synchronize())


def _jax(platform: str) -> Backend:
    jax = library("jax")
    try:
        device = jax.devices(None if platform == "default" else platform)[0]
    except RuntimeError:
        raise UsageError(f"--platform {platform}: JAX finds no such device") from None
    summed = jax.jit(lambda arrays: [array.sum() for array in arrays])

    def step(batch: Any) -> object:
        return jax.block_until_ready(
            summed([leaf for _, leaf in nest.leaves(batch) if isinstance(leaf, jax.Array)])
        )

    return Backend(lambda ds: ds.to_jax(device), step)
