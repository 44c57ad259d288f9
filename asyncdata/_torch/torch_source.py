"""What indexed and iterable torch datasets share: the loader's arguments, draws and workers."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from asyncdata._calls.profile import CallProfile
from asyncdata._dataset.dataset import Dataset
from asyncdata._plan.process_pool import ProcessPool
from asyncdata._runtime.stats import Stats
from asyncdata._torch.advice import loader_advice
from asyncdata._torch.attributes import Attributes, samplers_in
from asyncdata._torch.global_generators import GlobalGenerators
from asyncdata._torch.passes import DirectCalls, Pass, Reader, Resume, Source
from asyncdata._torch.ranks import Ranks, current_ranks
from asyncdata._torch.state import LoaderState


class TunedWorkers(int):
    """`num_workers=AUTOTUNE`, as a count that a framework can hand on to torch's own loader."""


class TimedOutError(RuntimeError, TimeoutError):
    """Also a RuntimeError, which is what torch raises."""


def pinning(wanted: bool) -> Callable[[Any], Any] | None:
    if wanted and torch.cuda.is_available():
        return partial(_pinned, torch.cuda.current_device())
    if wanted:
        warnings.warn("pin_memory has no effect, since there is no CUDA device", stacklevel=2)
    return None


def _pinned(device: int, batch: Any) -> Any:
    torch.cuda.set_device(device)  # A new thread starts on device 0, and would take memory there.
    return pin_memory(batch)


class TorchSource(Source):
    """`given` has the loader's attributes. Holding the loader would make a reference cycle."""

    _dataset_data: tuple[type, ...] = ()  # What a state has of the dataset, beside generators.

    def __init__(self, given: SimpleNamespace) -> None:
        self.generators = GlobalGenerators()
        self.dataset_attributes = Attributes({"dataset": given.dataset}, self._dataset_data)
        self._pools: list[ProcessPool] = []
        self.sampler: Any = None
        self.update(given)

    def update(self, given: SimpleNamespace) -> None:
        self.given = given
        sampler = given.sampler if given.batch_sampler is None else given.batch_sampler
        if sampler is self.sampler:
            return
        self.sampler = sampler
        self.is_batched = given.batch_sampler is not None
        self.samplers = dict(samplers_in(self.sampler))
        holder = SimpleNamespace(generator=given.generator)
        self.attributes = Attributes({"loader": holder, **self.samplers})

    @property
    def is_tuned(self) -> bool:
        return isinstance(self.given.num_workers, TunedWorkers)

    def pool(self, number: int = 0) -> ProcessPool:
        while len(self._pools) <= number:
            self._pools.append(pool := ProcessPool())
            weakref.finalize(self, pool.close)  # Closed pipelines hold it until they are collected.
        return self._pools[number]

    def draw_base_seed(self) -> int:
        """torch draws this for each pass, which moves the generator that a sampler then uses."""
        drawn = torch.empty((), dtype=torch.int64, device="cpu")
        return int(drawn.random_(generator=self.given.generator))

    def fetch_arguments(self, workers: int) -> tuple[Any, Any, bool, int, Any, Ranks]:
        given, ranks = self.given, current_ranks()
        return (
            given.dataset,
            given.collate_fn,
            self.is_batched,
            workers,
            given.worker_init_fn,
            ranks,
        )

    def with_pinning(self, batches: Dataset[Any]) -> Dataset[Any]:
        pin = pinning(self.given.pin_memory)
        return batches if pin is None else batches.map(pin, concurrency=1, name="pin_memory")

    def save(self) -> dict[str, Any]:
        return {
            "generators": self.generators.states(),
            "seed": self.generators.seed(),
            "attributes": self.attributes.snapshot(),
            "epochs": self.attributes.epochs(),
            "dataset": self.dataset_attributes.snapshot(),
        }

    def shares_seed(self, resume: Resume) -> bool:
        """Whether the saved global generators hold for this rank."""
        return resume.is_own or bool(resume.state.source["seed"] == self.generators.seed())

    def restore(self, resume: Resume) -> None:
        saved = resume.state.source
        if self.shares_seed(resume):
            self.generators.restore(saved["generators"], saved["seed"])
        if resume.is_own or self.attributes.had_same_start(saved["attributes"]):
            self.attributes.load(saved["attributes"])
        else:
            self._replay_epochs(resume.state.epoch)
        self.attributes.load(saved["epochs"])
        of_dataset = self._for_dataset(resume.state)["dataset"]
        if resume.is_own or self.dataset_attributes.had_same_start(of_dataset):
            self.dataset_attributes.load(of_dataset)

    def _for_dataset(self, state: LoaderState) -> dict[str, Any]:
        """The part of the state that has the dataset as it must be to go on."""
        return state.source

    def _replay_epochs(self, count: int) -> None:
        """Brings this rank's own generators to where they were after that many epochs."""
        for _ in range(count):
            self.draw_base_seed()

    def as_torch_raises(self, error: Exception) -> Exception:
        is_ours = type(error) is TimeoutError and error.__cause__ is None
        if not (is_ours and self.given.timeout and self.given.num_workers):
            return error
        return TimedOutError(f"DataLoader timed out after {self.given.timeout} seconds")


class TorchPass(Pass):
    """It reads one of our iterators, or else calls the dataset itself."""

    def __init__(self, source: TorchSource, is_async: bool) -> None:
        self._source, self._is_async = source, is_async
        self._reader: Reader | None = None
        self._direct = DirectCalls()

    def stats(self) -> Stats:
        source, stats = self._source, (self._reader or self._direct).stats()
        places = () if self._reader is None else self._reader.session.run.place.walk()
        starting = max((each.slot(CallProfile).starting_seconds for each in places), default=0.0)
        return replace(stats, advice=loader_advice(stats, source.given, source.is_tuned, starting))

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    async def aclose(self) -> None:
        if self._reader is not None:
            await self._reader.aclose()
