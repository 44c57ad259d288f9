"""An epoch over a dataset with `__getitem__`: the sampler's batches, through a `map`."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from asyncdata._base import machine
from asyncdata._base.checks import AUTOTUNE
from asyncdata._dataset.sources import from_iterable
from asyncdata._plan.functions import is_async
from asyncdata._plan.randomness import digest
from asyncdata._torch.attributes import is_builtin_sampler
from asyncdata._torch.fetching import IndexedFetch
from asyncdata._torch.global_generators import drawing_from
from asyncdata._torch.order import Indices, Order, length_of
from asyncdata._torch.passes import END, Pass, Reader, Resume
from asyncdata._torch.ranks import current_ranks
from asyncdata._torch.state import LoaderState
from asyncdata._torch.torch_source import TorchPass, TorchSource, pinning

_TUNED_BATCHES = 8  # With AUTOTUNE, the fewest workers that the read-ahead is sized for.
_MOST_STORED = 10_000_000  # Indices. A longer epoch is replayed, whatever its sampler.


class IndexedSource(TorchSource):
    kind = "an indexed dataset"
    _persistent: IndexedFetch | None = None
    _first_base_seed: int | None = None

    def open(self, is_async: bool, resume: Resume | None) -> Pass:
        return IndexedPass(self, is_async, resume)

    def fetch(self, workers: int) -> IndexedFetch:
        if self._persistent is not None:
            return self._persistent
        fetch = IndexedFetch(*self.fetch_arguments(workers))
        if self.given.persistent_workers and workers:
            self._persistent, fetch._pickled_once = fetch, True
        return fetch

    def outline(self) -> dict[str, Any]:
        given, has_fixed_length = self.given, all(map(is_builtin_sampler, self.samplers.values()))
        return {
            "batch_size": given.batch_size,
            "sampler": type(given.sampler).__name__,
            # A bucketing sampler may make another number of batches in each epoch.
            "length": length_of(self.sampler) if has_fixed_length else None,
            "samples": length_of(given.dataset),
        }

    def save(self) -> dict[str, Any]:
        return {**super().save(), "first_base_seed": self._first_base_seed}

    def restore(self, resume: Resume) -> None:
        super().restore(resume)
        self._first_base_seed = resume.state.source["first_base_seed"]

    def seed_of(self, epoch: int, base_seed: int | None) -> int:
        """A script that builds a loader for each epoch stays at epoch 0, and still needs new draws.

        So that epoch also depends on torch's base seed. Not on several ranks, where one rank's
        state has to do for all: there `first_epoch` tells the epochs apart.
        """
        own, (world_size, rank) = self.given.generator, current_ranks()
        seed = self.generators.seed() if own is None else own.initial_seed()
        if self._first_base_seed is None:
            self._first_base_seed = base_seed
        first = self._first_base_seed if (epoch, world_size) == (0, 1) else None
        return digest(seed, epoch, rank, first) % 2**64

    def first_epoch(self) -> int:
        epochs = (getattr(each, "epoch", None) for each in self.samplers.values())
        return next((each for each in epochs if type(each) is int and each > 0), 0)

    def length(self) -> int:
        return len(self.sampler)

    def has_other_epoch(self, state: LoaderState) -> bool:
        """A sampler may count its own epochs, so its epoch at the pass's start also matches."""
        at_start = (state.within or {}).get("at_start", state.source)
        return self.attributes.epochs() not in (state.source["epochs"], at_start["epochs"])

    def set_epoch(self, epoch: int) -> None:
        for sampler in self.samplers.values():
            if hasattr(sampler, "set_epoch"):
                return sampler.set_epoch(epoch)  # type: ignore[no-any-return]

    def _replay_epochs(self, count: int) -> None:
        for _ in range(count):
            (order := Order(self.sampler, self.is_batched)).open(self.sampler)
            self.draw_base_seed()
            order.skip(order.length or 1)


class RequestFeed:
    """A queue from the consumer's thread to the pipeline's loop."""

    def __init__(self) -> None:
        self._items: deque[Any] = deque()
        self._more: Future[None] = Future()

    def put(self, items: list[Any]) -> None:
        self._items += items
        with suppress(InvalidStateError):
            self._more.set_result(None)

    async def __aiter__(self) -> AsyncIterator[Any]:
        while True:
            self._more = Future()
            while self._items:
                yield self._items.popleft()
            await asyncio.wrap_future(self._more)


class IndexedPass(TorchPass):
    _source: IndexedSource

    def __init__(self, source: IndexedSource, is_async: bool, resume: Resume | None) -> None:
        super().__init__(source, is_async)
        self._order = Order(source.sampler, source.is_batched)
        self._base_seed: int | None = None
        self._sent = 0  # How many of the waiting batches the pipeline has been given.
        self._last: Indices | None = None  # The latest that was delivered.
        # What a replay starts from: at `iter`, and at the first read.
        self._at_open: dict[str, Any] = source.save() if resume is None else {}
        self._at_start: dict[str, Any] | None = None
        if resume is None:
            with source.generators.in_use():
                self._open_sampler()
        else:
            self._resume(resume)

    def _open_sampler(self) -> None:
        self._order.open(self._source.sampler)
        self._base_seed = self._source.draw_base_seed()

    def _resume(self, resume: Resume) -> None:
        source, order, saved = self._source, self._order, resume.state.within
        assert saved is not None
        self._at_open, self._at_start = saved["at_open"], saved["at_start"]
        if resume.is_own and saved["is_spent"]:
            order.drawn = saved["drawn"]
        else:
            attributes = self._at_open["attributes"]
            if resume.is_own or source.attributes.had_same_start(attributes):
                source.attributes.load(attributes)
            shared = source.shares_seed(resume)
            with drawing_from(dict(self._at_open["generators"]) if shared else {}):
                source.attributes.load(self._at_open["epochs"])
                self._open_sampler()
            with drawing_from(dict(saved["at_start"]["generators"]) if shared else {}):
                source.attributes.load(saved["at_start"]["epochs"])
                order.skip(saved["drawn"] if resume.is_own else resume.state.batches)
        if resume.is_own:
            order.waiting = deque(Indices(*each) for each in saved["waiting"])
            order.position = saved["position"]
            source.attributes.load(resume.state.source["attributes"])

    def start(self, epoch: int) -> None:
        source, given = self._source, self._source.given
        self._at_start = self._at_start or {
            "generators": source.generators.states(),
            "epochs": source.attributes.epochs(),
        }
        self._seed = source.seed_of(epoch, self._base_seed)
        getters = (getattr(given.dataset, name, None) for name in ("__getitem__", "__getitems__"))
        awaits, is_tuned = any(map(is_async, getters)), source.is_tuned
        workers = given.num_workers
        if is_tuned:
            workers = max(_TUNED_BATCHES, 2 * math.ceil(machine.cores()))
        self._ahead = max(1, workers * (given.prefetch_factor or 1))
        in_processes = workers and not (awaits and is_tuned)
        most = self._ahead if is_tuned else workers
        self._fetch = source.fetch(most if in_processes else 0)
        self._pin = None
        if not (workers or awaits or self._is_async):
            self._pin = pinning(given.pin_memory)
            return
        self._requests = RequestFeed()
        batches = from_iterable(self._requests).map(
            self._fetch if in_processes or not awaits else self._fetch.on_loop,
            concurrency=AUTOTUNE if is_tuned else workers or None,
            buffer_size=self._ahead,
            executor=source.pool() if in_processes else "auto",
            timeout=given.timeout if given.timeout and workers else None,
            name="dataset",
        )
        self._reader = Reader(source.with_pinning(batches), self._is_async, epoch=epoch)

    def _request(self) -> bool:
        """Draws and sends as many batches as may be ahead. False at the end."""
        order = self._order
        with self._source.generators.in_use():
            order.draw(self._ahead)
        if self._reader is not None and (unsent := order.unsent(self._sent, self._ahead)):
            self._requests.put([(self._seed, *each) for each in unsent])
            self._sent += len(unsent)
        if not order.waiting:
            order.raise_error()
        return bool(order.waiting)

    def _delivered(self) -> None:
        self._last = self._order.waiting.popleft()
        self._sent -= self._reader is not None

    def next(self) -> Any:
        if not self._request():
            return END
        try:
            batch = self._fetch_here() if self._reader is None else self._reader.next()
        except Exception as error:
            self._delivered()
            raise self._source.as_torch_raises(error)  # noqa: B904
        self._delivered()
        return batch

    def _fetch_here(self) -> Any:
        with self._source.generators.in_use():
            batch = self._direct(self._fetch, (self._seed, *self._order.waiting[0]))
        return batch if self._pin is None else self._pin(batch)

    async def anext(self) -> Any:
        assert self._reader is not None
        if not self._request():
            return END
        try:
            batch = await self._reader.anext()
        except Exception as error:
            self._delivered()
            raise self._source.as_torch_raises(error)  # noqa: B904
        self._delivered()
        return batch

    @property
    def has_given_all(self) -> bool:
        return self._order.is_spent and not self._order.waiting

    def save(self, unused: list[Any]) -> dict[str, Any]:
        order = self._order
        samples = (order.length or math.inf) * max(1, order.position // (order.drawn or 1))
        if samples <= _MOST_STORED and not all(
            map(is_builtin_sampler, self._source.samplers.values())
        ):
            with self._source.generators.in_use():  # It may never give the same order again.
                order.draw(order.length or 0)
        again = [self._last] if unused and self._last else []
        return {
            "at_open": self._at_open,
            "at_start": self._at_start,
            "drawn": order.drawn,
            "position": order.position,
            "is_spent": order.is_spent,
            "waiting": list(map(tuple, (*again, *order.waiting))),
        }
