"""Numbering a loader's passes, iterating over one, and saving and restoring where it stands."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from asyncdata._base.errors import StateError
from asyncdata._runtime.stats import Stats
from asyncdata._torch.passes import END, DirectCalls, Pass, Resume, Source
from asyncdata._torch.ranks import check_has_length, current_ranks, ranks_with_a_batch
from asyncdata._torch.state import LoaderState
from asyncdata._torch.trainers import batches_held_by_lightning, may_be_under_lightning


class NextEpoch:
    """What the loader and its iterators share. Holding no iterator, it makes no reference cycle."""

    def __init__(self) -> None:
        self.number = 0
        self.is_chosen = False  # By `set_epoch`, since the restore.
        self.resume: Resume | None = None


class BatchIterator:
    def __init__(self, epochs: Epochs, next_epoch: NextEpoch) -> None:
        source, uneven = epochs.source, epochs.uneven
        self._epochs = weakref.ref(epochs)
        self.epoch: int | None = None  # Until the first read.
        self.batches = 0
        self.ended = False
        self.latest_batch: list[Any] = []  # Lightning may not have used it yet.
        self._source, self._next_epoch, self._uneven = source, next_epoch, uneven
        self._has_run_out = False
        self.running: Pass | None = None
        self.before = source.save()  # For a state that is saved before the first read.
        if next_epoch.resume is None:  # torch's loader draws now, not at the first read.
            self.running = source.open(isinstance(self, AsyncBatches), None)

    def __len__(self) -> int:
        """The length of the whole epoch, as in torch."""
        check_has_length(self._uneven)
        return self._source.length()

    def __bool__(self) -> bool:
        return True

    def _before_read(self) -> None:
        if self.epoch is None:
            self._begin()
        if not self.ended and (epochs := self._epochs()) is not None:
            epochs.latest = self

    def _begin(self) -> None:
        next_epoch, resume = self._next_epoch, self._next_epoch.resume
        epoch, next_epoch.resume = next_epoch.number, None
        if resume is None and not (epoch or next_epoch.is_chosen):
            epoch = self._source.first_epoch()
        if resume is not None:
            state = resume.state
            if state.at_last_batch and epoch == state.epoch - 1:  # Nothing is left of that epoch.
                self.epoch, self.ended, next_epoch.number = epoch, True, state.epoch
                return
            self.running = None  # One that was opened before the restore is out of date.
            epoch, resume = self._epoch_after(resume, epoch)
        if self.running is None:
            self.running = self._source.open(isinstance(self, AsyncBatches), resume)
        self.batches = 0 if resume is None else resume.state.batches
        self.running.start(epoch)
        self.epoch, next_epoch.number = epoch, epoch + 1

    def _epoch_after(self, resume: Resume, epoch: int) -> tuple[int, Resume | None]:
        """The saved position holds, unless the loader or its sampler has been given another epoch."""
        if resume.state.within is None or epoch != resume.state.epoch:
            return epoch, None
        if self._source.has_other_epoch(resume.state):
            return epoch + (not self._next_epoch.is_chosen), None
        return epoch, resume

    def _is_last_step(self, ranks: int) -> bool:
        """`ranks` is the number that still have a batch."""
        return ranks < current_ranks().world_size if self._uneven == "stop" else not ranks

    def _end(self) -> None:
        self.ended = True
        if self._next_epoch.number == self.epoch:  # `set_epoch` named it after the first read.
            self._next_epoch.number += 1

    def _deliver(self, batch: Any) -> Any:
        self.batches += 1
        batch = None if batch is END else batch
        if may_be_under_lightning():
            self.latest_batch = [] if self._has_run_out else [batch]
        return batch


class SyncBatches(BatchIterator):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._before_read()
        if self.ended or self.running is None:
            raise StopIteration
        try:
            batch = END if self._has_run_out else self.running.next()
        except Exception:
            self.batches += 1
            raise
        self._has_run_out = batch is END
        count = ranks_with_a_batch(batch is not END) if self._uneven else batch is not END
        if self._is_last_step(count):
            self._end()
            self.running.close()
            raise StopIteration
        return self._deliver(batch)


class AsyncBatches(BatchIterator):
    _counting_ranks: tuple[Any, asyncio.Future[int]] | None = None  # Kept if a read is cancelled.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._before_read()
        if self.ended or self.running is None:
            raise StopAsyncIteration
        if self._counting_ranks is None:
            try:
                batch = END if self._has_run_out else await self.running.anext()
            except Exception:
                self.batches += 1
                raise
            self._has_run_out, count = batch is END, int(batch is not END)
            if self._uneven:
                loop = asyncio.get_running_loop()
                self._counting_ranks = (
                    batch,
                    loop.run_in_executor(None, ranks_with_a_batch, bool(count)),
                )
        if self._counting_ranks is not None:
            batch, count = self._counting_ranks[0], await asyncio.shield(self._counting_ranks[1])
            self._counting_ranks = None
        if self._is_last_step(count):
            self._end()
            await self.running.aclose()
            raise StopAsyncIteration
        return self._deliver(batch)


class Epochs:
    """It keeps the iterator last made or read, so that a state can be saved after a `break`."""

    def __init__(self, source: Source, uneven: str | None) -> None:
        self.source = source
        self.uneven = uneven
        self._next_epoch = NextEpoch()
        self.latest: BatchIterator | None = None

    def __iter__(self) -> SyncBatches:
        self.latest = None  # Its pipeline closes first, and gives back its workers.
        self.latest = batches = SyncBatches(self, self._next_epoch)
        return batches

    def __aiter__(self) -> AsyncBatches:
        self.latest = None
        self.latest = batches = AsyncBatches(self, self._next_epoch)
        return batches

    def set_next_number(self, epoch: int) -> None:
        self._next_epoch.number, self._next_epoch.is_chosen = epoch, True

    def set_epoch(self, epoch: int) -> None:
        self.set_next_number(epoch)
        self.source.set_epoch(epoch)

    def stats(self) -> Stats:
        latest = self.latest
        if latest is None or latest.epoch is None or latest.running is None:
            return DirectCalls().stats()
        return latest.running.stats()

    def state(self) -> LoaderState:
        source, latest, next_epoch = self.source, self.latest, self._next_epoch
        if next_epoch.resume is not None:
            return next_epoch.resume.state
        where: dict[str, Any] = {"epoch": next_epoch.number, "batches": 0}
        if latest is not None and latest.epoch is None:
            where["source"] = latest.before
        elif latest is not None and latest.running is not None and latest.epoch is not None:
            held = min(batches_held_by_lightning(), latest.batches, 1)
            is_over = latest.ended or (latest.running.has_given_all and not self._waits_for_ranks())
            if held or not is_over:
                within = latest.running.save(latest.latest_batch[:held])
                where = {"epoch": latest.epoch, "batches": latest.batches - held, "within": within}
            elif not latest.ended:
                where.update(epoch=latest.epoch + 1, at_last_batch=True)
        where.setdefault("source", source.save())
        ranks = current_ranks()._asdict()
        return LoaderState(kind=source.kind, outline=source.outline(), **ranks, **where)

    def _waits_for_ranks(self) -> bool:
        return self.uneven is not None and current_ranks().world_size > 1

    def restore(self, states: Sequence[LoaderState]) -> None:
        resume = self._chosen_from(states)
        state, ours = resume.state, self.source.outline()
        if state.kind != self.source.kind:
            raise StateError(
                f"the state is of {state.kind}, and this loader has {self.source.kind}"
            )
        for name, was in state.outline.items() if state.within is not None else ():
            if ours[name] != was:
                raise StateError(
                    f"the state was saved within an epoch, with {name}={was!r}, and this loader has "
                    f"{ours[name]!r}"
                )
        self.source.restore(resume)
        self.latest, next_epoch = None, self._next_epoch
        next_epoch.number, next_epoch.is_chosen, next_epoch.resume = state.epoch, False, resume

    def _chosen_from(self, states: Sequence[LoaderState]) -> Resume:
        (world_size, rank), first = current_ranks(), states[0]
        if first.world_size == world_size or first.within is None:
            own = [each for each in states if (each.world_size, each.rank) == (world_size, rank)]
            return Resume(own[0] if own else first, bool(own))
        pipelines = [(each.within or {}).get("pipeline") for each in states]
        if len(states) != first.world_size or None in pipelines:
            raise StateError(
                f"the state was saved within an epoch on {first.world_size} ranks, and now there are "
                f"{world_size}. That needs an asyncdata Dataset, and the list of all ranks' states"
            )
        within = {"pipeline": pipelines, "given": float("nan")}
        return Resume(replace(first, within=within, world_size=world_size, rank=rank), True)
