"""`shuffle`."""

from __future__ import annotations

from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._elements.sizes import size_of
from asyncdata._plan.bases import Selection
from asyncdata._plan.node import Cardinality, Node, plan_node
from asyncdata._plan.randomness import Draws, Seed
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


class Reordering(Node):
    __slots__ = ()

    seed: Seed
    reshuffle: bool

    @property
    def redraws(self) -> bool:
        return self.reshuffle


@plan_node
class Shuffle(Reordering, Selection):
    kind = "shuffle"
    can_rewind = False
    buffer_size: int
    seed: Seed
    reshuffle: bool

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    @property
    def is_noop(self) -> bool:
        return self.buffer_size == 1


@runs(Shuffle)
class ShuffleStage(UnaryStage[Shuffle]):
    """Each arrival fills the buffer's last slot, and takes the place of the element drawn."""

    kept = ("buffer", "drawn", "key")
    needs_an_input_each = True

    def _setup(self, node: Shuffle) -> None:
        self.buffer: list[Any] = []
        self.drawn = 0
        self.key = node.seed.key(self.ctx, "shuffle", each_iteration=node.reshuffle)
        self._size = self.place.setting("buffer_size", node.buffer_size, 0).value
        self._draws = Draws(self.key)
        self.place.holders.add(self)

    async def _read(self, n: int) -> list[Any]:
        buffer, spare = self.buffer, self._size - 1
        while len(buffer) < self._size and not self.input.finished:
            if len(buffer) == spare:
                buffer.append(None)
            else:
                buffer += await self.input.read(spare - len(buffer))
        if len(buffer) == self._size:
            if arrivals := await self.input.read(n):
                return self._exchange(arrivals)
            buffer.pop()
        draws = self._draws.at(self.drawn, len(buffer))
        self.hold(map(buffer.__getitem__, draws.argsort(kind="stable").tolist()))
        buffer.clear()
        self.ended = True
        return []

    @property
    def room(self) -> int:
        return 0 if self.input.finished or self.held else self._size - 1 - len(self.buffer)

    async def fill(self, n: int) -> None:
        """Reads into its `room`, before its own first read."""
        try:
            self.buffer.extend(await self.input.read(min(n, self.room)))
        except Failure as failure:
            self.hold((failure,))

    def _exchange(self, arrivals: list[Any]) -> list[Any]:
        buffer, spare = self.buffer, self._size - 1
        slots = (self._draws.at(self.drawn, len(arrivals)) * self._size).astype("int64")
        self.drawn += len(arrivals)
        drawn = []
        for slot, arrival in zip(slots.data, arrivals):  # noqa: B905
            drawn.append(buffer[slot])
            buffer[slot] = arrival
        for at in (slots == spare).nonzero()[0].tolist():
            drawn[at] = arrivals[at]
        buffer[spare] = None
        return drawn

    def buffered_bytes(self) -> int:
        return size_of(self.buffer[:-1]) if self.buffer else 0

    def buffered_elements(self) -> int:
        return len(self.buffer)

    def _close(self, pending: Pending) -> None:
        self.place.holders.discard(self)
        super()._close(pending)

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._draws = Draws(self.key)
