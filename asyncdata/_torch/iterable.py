"""An epoch over an `IterableDataset`: each worker has its own iterator, and they take turns."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from asyncdata._dataset import sources
from asyncdata._dataset.dataset import Dataset
from asyncdata._torch.fetching import IterableFetch
from asyncdata._torch.global_generators import drawing_from
from asyncdata._torch.passes import END, Pass, Reader, Resume
from asyncdata._torch.state import LoaderState
from asyncdata._torch.torch_source import TorchPass, TorchSource, pinning

_passes = count(1)


class IterableSource(TorchSource):
    kind = "an IterableDataset"
    _dataset_data = (int,)  # It may count its passes, to shuffle by.

    @property
    def workers(self) -> int:
        """The number of workers decides the batches, so it cannot be tuned."""
        return 1 if self.is_tuned else int(self.given.num_workers)

    def open(self, is_async: bool, resume: Resume | None) -> Pass:
        return IterablePass(self, is_async, resume)

    def outline(self) -> dict[str, Any]:
        return {"batch_size": self.given.batch_size, "num_workers": self.workers}

    def length(self) -> int:
        whole, rest = divmod(len(self.given.dataset), self.given.batch_size or 1)
        return int(whole + bool(rest and not self.given.drop_last))

    def dataset_epoch(self) -> int | None:
        epoch = getattr(self.given.dataset, "epoch", None)
        return epoch if isinstance(epoch, int) else None

    def save(self) -> dict[str, Any]:
        return super().save() | {"dataset_epoch": self.dataset_epoch()}

    def _for_dataset(self, state: LoaderState) -> dict[str, Any]:
        return state.within or state.source  # The epoch is read again from its start.

    def restore(self, resume: Resume) -> None:
        super().restore(resume)
        epoch = self._for_dataset(resume.state)["dataset_epoch"]
        if epoch is not None and epoch != self.dataset_epoch():
            self.set_epoch(epoch)

    def has_other_epoch(self, state: LoaderState) -> bool:
        return bool(self._for_dataset(state)["dataset_epoch"] != self.dataset_epoch())

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.given.dataset, "set_epoch"):
            self.given.dataset.set_epoch(epoch)


def _each_batch(fetch: IterableFetch, this_pass: tuple[int, int]) -> Iterator[Any]:
    """Yields an error in place of its batch, since raising it would end the epoch."""
    for step in count():
        try:
            made: list[Any] | Exception = fetch((this_pass, step))
        except Exception as error:
            made = error
        if made == []:
            return
        yield made


class IterablePass(TorchPass):
    """A restore reads the epoch again from its start, and drops the batches before the saved one."""

    _source: IterableSource

    def __init__(self, source: IterableSource, is_async: bool, resume: Resume | None) -> None:
        super().__init__(source, is_async)
        self._step = 0
        self._to_skip = 0 if resume is None else resume.state.batches
        self._at_start: dict[str, Any] = {}
        self._reads = 0
        self._failed: set[int] = set()  # The reads that have raised, which a replay lets pass.
        if resume is not None and resume.state.within is not None:
            self._failed = set(resume.state.within["failed"])
        if resume is not None and source.shares_seed(resume):
            assert resume.state.within is not None
            self._seed, self._at_start = (
                resume.state.within["seed"],
                resume.state.within["at_start"],
            )
        else:
            with source.generators.in_use():
                self._seed = source.draw_base_seed()

    def start(self, epoch: int) -> None:
        source, given = self._source, self._source.given
        self._at_start = self._at_start or source.generators.states()
        self._dataset_at_start = {
            "dataset": source.dataset_attributes.snapshot(),
            "dataset_epoch": source.dataset_epoch(),
        }
        this_pass, arguments = (next(_passes), self._seed), source.fetch_arguments(source.workers)
        copy = 0 if given.persistent_workers else this_pass[0]
        ahead, timeout = max(1, given.prefetch_factor or 1), given.timeout or None

        pools = list(map(source.pool, range(source.workers)))
        size, drop_last = given.batch_size, given.drop_last

        def fetch_of(number: int) -> IterableFetch:
            return IterableFetch(*arguments, size, drop_last, number, copy)

        steps = sources.range(sys.maxsize).map(lambda step: (this_pass, step), executor="inline")

        def batches_of(number: int) -> Dataset[Any]:
            made = steps.map(
                fetch_of(number),
                executor=pools[number],
                concurrency=1,
                buffer_size=ahead,
                timeout=timeout,
                name="dataset",
            )
            return made.take_while(len)

        self._fetch, self._pass, self._pin = fetch_of(0), this_pass, None
        if workers := source.workers:
            batches = sources.range(workers).interleave(batches_of, workers, concurrency=workers)
        elif self._is_async:
            batches = sources.from_iterable(partial(_each_batch, self._fetch, this_pass))
        else:
            self._pin = pinning(given.pin_memory)
            return
        self._reader = Reader(source.with_pinning(batches), self._is_async, epoch=epoch)

    def _fetch_here(self) -> Any:
        self._step += 1
        made = self._direct(self._fetch, (self._pass, self._step - 1))
        return made and (made if self._pin is None else self._pin(made))

    def _read(self) -> Any:
        made = self._fetch_here() if self._reader is None else self._reader.next()
        return END if made is END or not made else made[0]

    async def _aread(self) -> Any:
        assert self._reader is not None
        if isinstance(made := await self._reader.anext(), Exception):
            raise made
        return END if made is END else made[0]

    @contextmanager
    def _counted(self) -> Iterator[None]:
        """Counts one read. In a replay, it drops an error that was raised before the save."""
        is_replay = self._reads < self._to_skip
        try:
            yield
        except Exception as error:
            if not (is_replay and self._reads in self._failed):
                self._failed.add(self._reads)
                self._reads += 1
                self._to_skip += is_replay  # The loader counts an error as a batch.
                raise self._source.as_torch_raises(error)  # noqa: B904
        self._reads += 1

    def next(self) -> Any:
        if self._reads < self._to_skip:
            with drawing_from(dict(self._at_start)):
                while self._reads < self._to_skip:
                    with self._counted():
                        self._read()
        with self._counted(), self._source.generators.in_use():
            return self._read()

    async def anext(self) -> Any:
        while self._reads < self._to_skip:
            with self._counted():
                await self._aread()
        with self._counted():
            return await self._aread()

    def save(self, unused: list[Any]) -> dict[str, Any]:
        own = {"seed": self._seed, "at_start": self._at_start, "failed": sorted(self._failed)}
        return own | self._dataset_at_start
