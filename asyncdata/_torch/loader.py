"""`DataLoader`."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

import torch.utils.data

from asyncdata._base import checks, machine
from asyncdata._base.checks import AUTOTUNE
from asyncdata._base.errors import StateError
from asyncdata._dataset.dataset import Dataset
from asyncdata._runtime.stats import Stats
from asyncdata._torch.epochs import AsyncBatches, Epochs, SyncBatches
from asyncdata._torch.indexed import IndexedSource
from asyncdata._torch.iterable import IterableSource
from asyncdata._torch.pipeline import PipelineSource
from asyncdata._torch.ranks import check_has_length
from asyncdata._torch.state import LoaderState
from asyncdata._torch.torch_source import TorchSource, TunedWorkers
from asyncdata._torch.trainers import epoch_of_hugging_face_trainer, start_under_lightning

T_co = TypeVar("T_co", covariant=True)


def _unchanged(batch: Any) -> Any:
    return batch


def _is_pipeline(dataset: Any) -> bool:
    if isinstance(dataset, Dataset):
        return True
    return callable(dataset) and not any(
        hasattr(type(dataset), name) for name in ("__getitem__", "__iter__")
    )


class Batches(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """One of our datasets as the loader's `dataset` and `sampler`, where frameworks look for it."""

    def __init__(self, given: Any, *arguments: Any) -> None:
        self._arguments = (given, *arguments)
        pin_memory, read_ahead, uneven = arguments
        self.source = PipelineSource(given, pin_memory, read_ahead)
        self.epochs = Epochs(self.source, uneven)

    def __iter__(self) -> SyncBatches:
        if (epoch := epoch_of_hugging_face_trainer()) is not None:
            self.set_epoch(epoch)
        return iter(self.epochs)

    def __len__(self) -> int:
        return self.source.length()

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, self._arguments

    def set_epoch(self, epoch: int) -> None:
        self.epochs.set_epoch(checks.integer("epoch", epoch, 0))


class DataLoader(torch.utils.data.DataLoader[T_co]):  # type: ignore[misc]
    """torch's `DataLoader`, with exact resume, lasting workers, `async for` and a report.

    `num_workers` may be `AUTOTUNE`, and `__getitem__` may be async. With workers, a sample's random
    draws depend on torch's seed, the epoch, the rank and its position, and not on their number.

    `dataset` may also be one of our datasets, or a function from `(world_size, rank)` to one. The
    loader then gives its elements, with arrays as tensors.

    With `uneven="stop"`, all ranks end with the first that ends. With `"pad"`, those that have ended
    give None until all have.

    >>> from asyncdata.torch import DataLoader
    >>> loader = DataLoader(range(6), batch_size=2)
    >>> next(iter(loader))
    tensor([0, 1])
    >>> resumed = DataLoader(range(6), batch_size=2)
    >>> resumed.load_state_dict(loader.state_dict())
    >>> list(resumed)
    [tensor([2, 3]), tensor([4, 5])]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        uneven: Literal["stop", "pad"] | None = None,
    ) -> None:
        self.uneven = checks.one_of("uneven", uneven, ("stop", "pad", None))
        if isinstance(num_workers, str):
            raise TypeError(f"num_workers must be a number or asyncdata.AUTOTUNE: {num_workers!r}")
        if num_workers == AUTOTUNE:
            num_workers = TunedWorkers(max(1, math.floor(machine.cores())))
        if _is_pipeline(dataset):
            given = (batch_size not in (1, None), shuffle, sampler, batch_sampler, collate_fn)
            _check_for_our_dataset(*given, drop_last, num_workers)
            if prefetch_factor is not None:
                checks.integer("prefetch_factor", prefetch_factor, 1)
            dataset = Batches(dataset, pin_memory, prefetch_factor, uneven)
        if isinstance(dataset, Batches):
            super().__init__(dataset, batch_size=None, collate_fn=_unchanged)
            self.__dict__["sampler"] = dataset  # Lightning calls its `set_epoch`.
            self._is_accelerate_prepared = True  # So that Accelerate does not shard it again.
        else:
            first = (dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn)
            rest = (
                pin_memory,
                drop_last,
                timeout,
                worker_init_fn,
                multiprocessing_context,
                generator,
            )
            super().__init__(
                *first,
                *rest,
                prefetch_factor=prefetch_factor,
                persistent_workers=persistent_workers,
                pin_memory_device=pin_memory_device,
            )
            self.in_order = in_order
        self._epochs = self._new_epochs()

    def _given(self) -> SimpleNamespace:
        return SimpleNamespace(**{k: v for k, v in vars(self).items() if not k.startswith("_")})

    def _new_epochs(self) -> Epochs:
        if isinstance(self.dataset, Batches):
            return self.dataset.epochs
        is_iterable = isinstance(self.dataset, torch.utils.data.IterableDataset)
        return Epochs(
            (IterableSource if is_iterable else IndexedSource)(self._given()), self.uneven
        )

    def _current_epochs(self) -> Epochs:
        """Frameworks set attributes such as `collate_fn` and `batch_sampler` afterwards."""
        if isinstance(source := self._epochs.source, TorchSource):
            source.update(self._given())
        return self._epochs

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts at epoch 0, with workers of its own."""
        return {name: value for name, value in vars(self).items() if name != "_epochs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epochs = self._new_epochs()

    def __iter__(self) -> SyncBatches:
        epochs = self._current_epochs()
        if (start := start_under_lightning(self)) is not None:
            if start.state is not None:
                with suppress(StateError):  # Lightning allows other data from a new epoch on.
                    self.load_state_dict(start.state)
            epochs.set_next_number(start.epoch)
        return iter(epochs)

    def __aiter__(self) -> AsyncBatches:
        return aiter(self._current_epochs())

    def __len__(self) -> int:
        check_has_length(self.uneven)
        return int(super().__len__())

    def set_epoch(self, epoch: int) -> None:
        """Names the next pass's epoch, and hands it on to a sampler or dataset with `set_epoch`."""
        self._current_epochs().set_epoch(checks.integer("epoch", epoch, 0))

    def stats(self) -> Stats:
        """The statistics of the latest pass, with the bottleneck and advice."""
        return self._current_epochs().stats()

    def state_dict(self) -> dict[str, Any]:
        """What it takes to go on after the batches given so far. It passes `weights_only`."""
        return self._current_epochs().state().to_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """The next pass goes on from there. Any rank's state will do, or the list of all.

        A state that does not fit is a `StateError`. It is unpickled: use only your own.
        """
        states = state if isinstance(state, list | tuple) and state else [state]
        self._current_epochs().restore(list(map(LoaderState.from_dict, states)))


def _check_for_our_dataset(
    batches: bool,
    shuffle: Any,
    sampler: Any,
    batch_sampler: Any,
    collate_fn: Any,
    drop_last: bool,
    workers: int,
) -> None:
    remedies = {
        "batch_size": batches and ".batch(size)",
        "shuffle": shuffle and ".shuffle() or .global_shuffle()",
        "sampler": sampler is not None and ".global_shuffle() and .shard()",
        "batch_sampler": batch_sampler is not None and ".batch(size)",
        "collate_fn": collate_fn is not None and ".batch(size, collate=...)",
        "drop_last": drop_last and ".batch(size, drop_remainder=True)",
    }
    for name, remedy in remedies.items():
        if remedy:
            raise ValueError(f"{name} does not apply to an asyncdata Dataset: use its {remedy}")
    if workers:
        message = "num_workers has no effect on an asyncdata Dataset: give its maps concurrency"
        warnings.warn(message, stacklevel=3)
