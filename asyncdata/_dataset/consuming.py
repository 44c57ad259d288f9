"""The methods of `Dataset` that run it."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from asyncdata._base import checks
from asyncdata._base.errors import StateError
from asyncdata._dataset.async_iterator import AsyncDatasetIterator
from asyncdata._dataset.extension import extended
from asyncdata._dataset.session import Session
from asyncdata._dataset.sync_iterator import SyncDatasetIterator
from asyncdata._ops.take import Take
from asyncdata._plan.node import Cardinality, Plan
from asyncdata._stored.state import State, StateDict

T = TypeVar("T", covariant=True)
S = TypeVar("S")


class Consumable(Plan, Generic[T]):
    __slots__ = ("_next_epoch",)

    _next_epoch: int

    def _session(self, state: Any, epoch: int | None) -> Session:
        if state is not None:
            return self._restored_session(state, epoch)
        if epoch is None:
            epoch = self._next_epoch
            self._next_epoch += 1
        return Session(self._node, self._options, checks.integer("epoch", epoch, 0))

    def _restored_session(self, given: Any, epoch: int | None = None) -> Session:
        from asyncdata._dataset.resharding import check_one_ranks_state, state_for

        several = isinstance(given, list | tuple)
        if several and not given:
            raise StateError(
                "a list needs one state from every rank, and has none. To start afresh, pass None"
            )
        states = [State.from_dict(each, self._node) for each in (given if several else [given])]
        states = [extended(self._node, each) for each in states]
        if several:
            state = state_for(self._node, states)
        else:
            check_one_ranks_state((state := states[0]), self._node)
        if epoch is not None and checks.integer("epoch", epoch, 0) != state.epoch:
            raise StateError(f"the state is from epoch {state.epoch}, not from epoch {epoch}")
        session = Session(self._node, self._options, state.epoch, state)
        self._next_epoch = state.epoch + 1
        return session

    def open(
        self, state: StateDict | Sequence[StateDict] | None = None, epoch: int | None = None
    ) -> AsyncDatasetIterator[T]:
        """Starts a pass, for `async with`, which closes it.

        Each pass is this object's next epoch, and random stages draw anew in each. `epoch` names
        one instead, as several ranks should, and leaves the count alone.

        With a `state` from `state_dict()` it finishes that epoch, and the count goes on from there.
        Where the plan is addressed by index, a list of all ranks' states resumes on another number
        of shards. A state that does not fit is a `StateError`. It is unpickled: use only your own.

        >>> async with ad.range(3).open() as it:
        ...     print(await anext(it))
        0
        """
        return AsyncDatasetIterator(self._session(state, epoch))

    def open_sync(
        self, state: StateDict | Sequence[StateDict] | None = None, epoch: int | None = None
    ) -> SyncDatasetIterator[T]:
        """As `open`, for `with` and a plain `for`. The pipeline runs on a private event loop.

        >>> with ad.range(3).open_sync() as it:
        ...     print(next(it))
        0
        """
        return SyncDatasetIterator(self._session(state, epoch), self._restored_session)

    def cardinality(self) -> Cardinality:
        """How many elements a pass has if none fails: an int, `INFINITE` or `UNKNOWN`.

        >>> ad.range(10).batch(4).cardinality(), ad.range(10).repeat().cardinality()
        (3, INFINITE)
        """
        return self._node.cardinality()

    def __len__(self) -> int:
        if not isinstance(count := self.cardinality(), int):
            raise TypeError(
                f"the dataset has no length: its cardinality is {count!r}. If you know the number of "
                "its elements, declare that with assert_cardinality"
            )
        return count

    def __bool__(self) -> bool:
        return True

    def __aiter__(self) -> AsyncDatasetIterator[T]:
        return self.open()

    def __iter__(self) -> SyncDatasetIterator[T]:
        return self.open_sync()

    async def to_list(self) -> list[T]:
        """All the elements of epoch 0, in memory. The first error is raised.

        >>> await ad.range(3).to_list()
        [0, 1, 2]
        """
        async with self.open(epoch=0) as elements:
            return [element async for element in elements]

    async def first(self) -> T:
        """The first element of epoch 0. An empty dataset is a `ValueError`.

        >>> await ad.range(5, 10).first()
        5
        """
        session = Session(Take(self._node, 1), self._options, 0)
        async with AsyncDatasetIterator[T](session) as elements:
            async for element in elements:
                return element
        raise ValueError("the dataset is empty")

    async def reduce(self, initial: S, fn: Callable[[S, T], S | Awaitable[S]]) -> S:
        """Folds epoch 0, in order, with `fn(total, element)`, which runs in the calling task.

        >>> await ad.range(5).reduce(0, lambda total, x: total + x)
        10
        """
        checks.function("fn", fn)
        total = initial
        async with self.open(epoch=0) as elements:
            async for element in elements:
                result = fn(total, element)
                total = await result if inspect.isawaitable(result) else result
        return total
