"""What the loader needs of each kind of dataset: a `Source`, which makes a `Pass` for each epoch."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import perf_counter
from typing import Any, Final, NamedTuple

from asyncdata._autotune.advice import ConsumerTimes
from asyncdata._autotune.report import snapshot
from asyncdata._dataset.async_iterator import AsyncDatasetIterator
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.session import Session
from asyncdata._dataset.sources import from_items
from asyncdata._dataset.sync_iterator import SyncDatasetIterator
from asyncdata._optimizer import optimized
from asyncdata._runtime.run import Run
from asyncdata._runtime.stats import Stats
from asyncdata._stored.state import StateDict
from asyncdata._torch.state import LoaderState


class _End(enum.Enum):
    END = "END"


END: Final = _End.END


class Resume(NamedTuple):
    state: LoaderState
    is_own: bool  # Whether this rank saved it.


class Pass(ABC):
    @abstractmethod
    def start(self, epoch: int) -> None:
        """Called at the first read, since a framework may set the epoch after `iter`."""

    @abstractmethod
    def next(self) -> Any:
        """A batch, or `END`."""

    @abstractmethod
    async def anext(self) -> Any: ...

    @property
    def has_given_all(self) -> bool:
        """Whether the last batch is known to be out, before a read finds the end."""
        return False

    @abstractmethod
    def save(self, unused: list[Any]) -> dict[str, Any]:
        """What a `Resume` needs beyond the count. `unused` are the latest batches, to give again."""

    @abstractmethod
    def stats(self) -> Stats: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    async def aclose(self) -> None: ...


class Source(ABC):
    kind: str

    @abstractmethod
    def open(self, is_async: bool, resume: Resume | None) -> Pass: ...

    @abstractmethod
    def length(self) -> int:
        """The number of batches in an epoch, or a `TypeError`."""

    def outline(self) -> dict[str, Any]:
        """What has to be the same for a state from within an epoch to fit."""
        return {}

    def save(self) -> dict[str, Any]:
        """What it keeps from one epoch to the next."""
        return {}

    def restore(self, resume: Resume) -> None:  # noqa: B027
        """Called by `load_state_dict`."""

    def first_epoch(self) -> int:
        """The number of a new loader's first pass, unless `set_epoch` has named it."""
        return 0

    def has_other_epoch(self, state: LoaderState) -> bool:
        """Whether its sampler has been given another epoch since the state was saved."""
        return False

    def set_epoch(self, epoch: int) -> None:  # noqa: B027
        """For objects inside it that have a `set_epoch` of their own."""


class Reader:
    """One of our iterators, sync or async, that gives `END` at its end."""

    def __init__(self, ds: Dataset[Any], is_async: bool, epoch: int, state: Any = None) -> None:
        self.session: Session = ds._session(state, epoch)
        self.iterator: Any = (
            AsyncDatasetIterator(self.session)
            if is_async
            else SyncDatasetIterator(self.session, ds._restored_session)
        )
        self._is_async = is_async

    def next(self) -> Any:
        return next(self.iterator, END)

    async def anext(self) -> Any:
        return await anext(self.iterator, END)

    def state_before(self, unused: list[Any]) -> StateDict | None:
        """None if an async iterator would have to wait for it."""
        if self._is_async:
            return None if unused else self.session.state_without_waiting()
        with self.session.as_if_unread(unused):
            state: StateDict = self.iterator.state_dict()
        return state

    def close(self) -> None:
        if self._is_async:
            self.session.stop()
        else:
            self.iterator.close()

    async def aclose(self) -> None:
        await self.iterator.aclose()

    def stats(self) -> Stats:
        stats: Stats = self.iterator.stats()
        return stats


class DirectCalls:
    """With no workers, the dataset is called on the consumer's thread, as in torch. This times it."""

    def __init__(self) -> None:
        plan = from_items([None]).map(id, name="dataset")
        self._run = Run(plan._node, plan._options, 0, optimized)
        self._run.place.executor = "inline"
        self._meter = self._run.place.meter
        self._start = self._latest = perf_counter()

    def __call__(self, fetch: Callable[[Any], Any], request: Any) -> Any:
        start = perf_counter()
        try:
            batch = fetch(request)
        except Exception:
            self._meter.errors += 1
            raise
        finally:
            self._latest = perf_counter()
            self._meter.time(1, self._latest - start)
        self._meter.elements += 1
        return batch

    def stats(self) -> Stats:
        times = ConsumerTimes(self._latest, self._latest - self._start, self._meter.busy)
        return snapshot(self._run, times)
