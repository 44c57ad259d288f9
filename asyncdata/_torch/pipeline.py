"""An epoch over one of our own datasets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from asyncdata._base.errors import StateError
from asyncdata._dataset.dataset import Dataset
from asyncdata._ops.devices import ToTorch
from asyncdata._plan.randomness import digest
from asyncdata._runtime.stats import Stats
from asyncdata._torch.passes import END, Pass, Reader, Resume, Source
from asyncdata._torch.ranks import Ranks, current_ranks
from asyncdata._torch.torch_source import pinning

_READ_AHEAD = 2


def _converted(convert: ToTorch, pin: Callable[[Any], Any] | None, element: Any) -> Any:
    return convert(element) if pin is None else pin(convert(element))


class PipelineSource(Source):
    kind = "an asyncdata Dataset"

    def __init__(self, given: Any, pin_memory: bool, read_ahead: int | None) -> None:
        self._given = given
        self._pin_memory = pin_memory
        self._read_ahead = read_ahead or _READ_AHEAD
        self._made: dict[Ranks, Dataset[Any]] = {}
        self._seeds: list[int] = []  # For the stages that have none, in every epoch.

    def dataset(self) -> Dataset[Any]:
        """The user's function is called again if the ranks have changed, as when a group starts."""
        if (ranks := current_ranks()) not in self._made:
            ds = self._given if isinstance(self._given, Dataset) else self._given(*ranks)
            if not isinstance(ds, Dataset):
                raise TypeError(f"the function must return a Dataset, not {type(ds).__name__}")
            pin = pinning(self._pin_memory)
            convert = partial(_converted, ToTorch(None), pin)
            ds = ds.map(convert, executor="thread" if pin else "inline", pure=True, name="to_torch")
            is_lazy = ds._options.max_read_ahead == 1
            self._made = {ranks: ds if is_lazy else ds.prefetch(self._read_ahead)}
        return self._made[ranks]

    def open(self, is_async: bool, resume: Resume | None) -> Pass:
        ds, (world_size, rank) = self.dataset(), current_ranks()
        if not self._seeds:
            self._seeds = drawn = ds._node.drawn_seeds()
            if world_size > 1:  # So that a rank can replay an epoch without a state of its own.
                self._seeds = [digest(torch.initial_seed(), rank, at) for at in range(len(drawn))]
        return PipelinePass(ds, self._seeds, is_async, resume)

    def length(self) -> int:
        return len(self.dataset())

    def save(self) -> dict[str, Any]:
        return {"seeds": self._seeds}

    def restore(self, resume: Resume) -> None:
        if (within := resume.state.within) is not None and "refused" in within:
            raise StateError(f"the state has no position in its epoch: {within['refused']}")
        if resume.is_own:
            self._seeds = resume.state.source["seeds"]


class PipelinePass(Pass):
    def __init__(
        self, ds: Dataset[Any], seeds: list[int], is_async: bool, resume: Resume | None
    ) -> None:
        self._ds, self._seeds, self._is_async = ds, seeds, is_async
        self._saved: Sequence[Any] | dict[str, Any] | None = None
        self._given: float = 0  # Batches, not errors. NaN if unknown, after a change of ranks.
        self._to_skip = 0
        if resume is not None:
            assert resume.state.within is not None
            self._saved = resume.state.within["pipeline"] if resume.is_own else None
            if self._saved is None:
                self._to_skip = resume.state.batches
            else:
                self._given = resume.state.within["given"]

    def start(self, epoch: int) -> None:
        self._reader = Reader(self._ds, self._is_async, state=self._saved, epoch=epoch)
        self._session = self._reader.session
        self._session.draw_with(self._seeds)
        if self._to_skip and self._session.seek(self._to_skip):
            self._given, self._to_skip = self._to_skip, 0

    def _counted(self, batch: Any) -> Any:
        self._given += batch is not END
        return batch

    def next(self) -> Any:
        while self._to_skip:
            with suppress(Exception):  # It was raised before the save.
                self._counted(self._reader.next())
            self._skipped()
        return self._counted(self._reader.next())

    async def anext(self) -> Any:
        while self._to_skip:
            with suppress(Exception):
                self._counted(await self._reader.anext())
            self._skipped()
        return self._counted(await self._reader.anext())

    def _skipped(self) -> None:
        self._to_skip -= 1
        if self._session.run.aborted is not None:
            raise self._session.run.aborted

    @property
    def has_given_all(self) -> bool:
        return self._given == self._ds.cardinality()

    def save(self, unused: list[Any]) -> dict[str, Any]:
        """With no state of the pipeline, a restore replays the epoch."""
        saved: dict[str, Any] = {"pipeline": None, "given": self._given - len(unused)}
        if self._to_skip or (self._session.stopped and (unused or not self._session.finished)):
            return saved
        try:
            return saved | {"pipeline": self._reader.state_before(unused)}
        except StateError as error:  # A trainer saves by itself, and must not fail for this.
            return saved | {"refused": str(error)}

    def stats(self) -> Stats:
        return self._reader.stats()

    def close(self) -> None:
        self._reader.close()

    async def aclose(self) -> None:
        await self._reader.aclose()
