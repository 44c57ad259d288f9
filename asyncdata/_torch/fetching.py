"""Making one batch of a torch dataset, here or in a worker process."""

from __future__ import annotations

import asyncio
import os
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy.random  # Now, since a worker seeds it anew when it is first imported.
import torch
from torch.utils.data import IterDataPipe, default_collate
from torch.utils.data._utils import worker as torch_worker
from torch.utils.data._utils.fetch import _IterableDatasetFetcher
from torch.utils.data.graph_settings import apply_random_seed, apply_sharding

from asyncdata._base.errors import add_note
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._calls.processes.generators import Reseeder
from asyncdata._torch.ranks import Ranks, set_ranks_in_worker

_STEP, _MASK = 0x9E3779B97F4A7C15, 2**64 - 1


@dataclass(eq=False)
class Fetch:
    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    workers: int  # 0 if it stays in this process.
    worker_init_fn: Callable[[int], object] | None
    ranks: Ranks

    # `_calls/processes/function.py` reads these three.
    _reseeds = True
    _pickled_once = False
    _pickling_note = (
        "while pickling the dataset for the DataLoader's workers. Open files and connections in "
        "worker_init_fn, or on first use"
    )

    def _become_worker(self, number: int, base_seed: int, *, calls_init: bool = True) -> None:
        """Sets this process up as torch sets up its workers, with the same seeds."""
        torch.set_num_threads(1)
        set_ranks_in_worker(self.ranks)
        random.seed(seed := base_seed + number)
        torch.manual_seed(seed)
        numpy.random.seed(torch_worker._generate_state(base_seed, number))
        torch_worker._worker_info = torch_worker.WorkerInfo(
            id=number, num_workers=self.workers, seed=seed, dataset=self.dataset
        )
        if calls_init and self.worker_init_fn is not None:
            self.worker_init_fn(number)

    def _collate(self, samples: Any) -> Any:
        if not self.workers or self.collate_fn is not default_collate:
            return self.collate_fn(samples)
        # In a worker it would stack into /dev/shm, which is slow to set up and often small.
        info, torch_worker._worker_info = torch_worker._worker_info, None
        try:
            return default_collate(samples)
        finally:
            torch_worker._worker_info = info


class IndexedFetch(Fetch):
    _reseeder: Reseeder | None = None

    def __call__(self, request: tuple[int, int, Any]) -> Any:
        """It takes the epoch's seed, the first sample's position and the indices."""
        seed, position, indices = request
        if self.workers and self._reseeder is None:
            self._become_worker(int(os.environ["ASYNCDATA_WORKER"]), seed >> 2)
            self._reseeder = Reseeder((self.dataset, self.collate_fn))
        if self.is_batched and getattr(self.dataset, "__getitems__", None):
            if is_awaitable(samples := self._many(seed, position, indices)):
                return self._collate_later(samples, indices)
            return self._batch_of(samples, indices)
        each = indices if self.is_batched else [indices]
        samples = [self._one(seed, at, index) for at, index in enumerate(each, position)]
        if samples and is_awaitable(samples[0]):
            return self._gather(seed, position, each, samples)
        return self._batch_of(samples if self.is_batched else samples[0], indices)

    def _batch_of(self, samples: Any, indices: Any) -> Any:
        try:
            return self._collate(samples)
        except Exception as error:
            add_note(error, f"while collating the samples at {indices!r:.400}", "while collating")
            raise

    async def on_loop(self, request: tuple[int, int, Any]) -> Any:
        return await batch if is_awaitable(batch := self(request)) else batch

    def _seed(self, seed: int, position: int) -> None:
        if self._reseeder is not None:
            self._reseeder.seed((seed + position * _STEP) & _MASK)

    def _one(self, seed: int, position: int, index: Any) -> Any:
        self._seed(seed, position)
        try:
            return self.dataset[index]
        except Exception as error:
            _name_sample(error, index)
            raise

    def _many(self, seed: int, position: int, indices: Any) -> Any:
        self._seed(seed, position)
        try:
            return self.dataset.__getitems__(indices)
        except Exception as error:
            _name_sample(error, self._first_to_fail(indices))
            raise

    def _first_to_fail(self, indices: Any) -> Any:
        for index in indices:
            try:
                self.dataset.__getitems__([index])
            except Exception:
                return index
        return indices

    async def _collate_later(self, samples: Any, indices: Any) -> Any:
        try:
            samples = await samples
        except Exception as error:
            _name_sample(error, indices)
            raise
        return self._batch_of(samples, indices)

    async def _gather(self, seed: int, position: int, indices: Any, awaitables: list[Any]) -> Any:
        async def one(at: int, index: Any, awaitable: Any) -> Any:
            self._seed(seed, position + at)
            try:
                return await awaitable
            except Exception as error:
                _name_sample(error, index)
                raise

        calls = map(one, range(len(awaitables)), indices, awaitables)
        samples = await asyncio.gather(*calls, return_exceptions=True)
        for sample in samples:
            if isinstance(sample, BaseException):
                raise sample
        self._seed(~seed, position)  # For `collate_fn`, whichever sample came last.
        return self._batch_of(samples if self.is_batched else samples[0], indices)


def _name_sample(error: Exception, index: Any) -> None:
    add_note(error, f"in the dataset's sample at index {index!r:.200}", "in the dataset's sample")


@dataclass(eq=False)
class IterableFetch(Fetch):
    """Keeps its iterator between calls. For another pass or an earlier step, it reopens and skips."""

    batch_size: int | None
    drop_last: bool
    number: int  # Of the worker.
    copy: int  # A new value makes the worker load the dataset afresh.

    def __post_init__(self) -> None:
        self._pass: tuple[int, int] | None = None
        self._step = 0
        self._batches: Any = None

    def __call__(self, request: tuple[tuple[int, int], int]) -> list[Any]:
        """It takes the pass's number and seed, and a step. It gives that batch in a list, or []."""
        this_pass, step = request
        if this_pass != self._pass or step < self._step:
            self._open(this_pass[1])
            self._pass, self._step = this_pass, 0
        while self._step < step:
            with suppress(Exception):  # It has been raised before.
                self._next()
        return self._next()

    def _open(self, base_seed: int) -> None:
        if self.workers:
            self._become_worker(self.number, base_seed, calls_init=self._pass is None)
        if isinstance(self.dataset, IterDataPipe):
            apply_random_seed(self.dataset, torch.Generator().manual_seed(base_seed))
            shards, size = self.workers or 1, self.ranks.world_size
            apply_sharding(self.dataset, shards * size, self.number * size + self.ranks.rank)
        self._batches = _IterableDatasetFetcher(
            self.dataset, self.is_batched, self._collate, self.drop_last
        )

    def _next(self) -> list[Any]:
        self._step += 1
        try:
            return [self._batches.fetch(range(self.batch_size or 1))]
        except StopIteration:
            return []
