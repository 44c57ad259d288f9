"""`mix` and `choose_from`: each next element comes from the input that a choice names."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from itertools import compress, islice
from operator import countOf, index
from typing import Any

from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.junction import Junction
from asyncdata._runtime.node import INFINITE, UNKNOWN, Cardinality, Node, plan_node, total
from asyncdata._runtime.place import Place
from asyncdata._runtime.pumped import Gathering
from asyncdata._runtime.randomness import Draws, Seed
from asyncdata._runtime.stage import Saved, Stage

_MIX_BLOCK = 256


class Choosing(Junction):
    """An input counts as spent when a choice finds it so, however early its end was read."""

    def __init__(
        self, node: Node, count: int, stop_first: bool, ctx: Context, place: Place
    ) -> None:
        super().__init__(node, ctx, place)
        self.choices: deque[Any] = deque()
        self.spent: set[int] = set()
        self._count = count
        self._stop_first = stop_first

    async def _choose(self, n: int) -> None:
        """Adds choices, unless there are no more."""
        raise NotImplementedError

    def _on_spent(self) -> None:
        pass

    async def _read(self, n: int) -> list[Any]:
        choices = self.choices
        while not self.ended:
            if not choices:
                await self._choose(n)
                if not choices:
                    break
            if items := self._follow(n):
                return items
            if not self.inputs[slot := choices[0]].finished:
                await self._refill(slot, countOf(islice(choices, n), slot))
                continue
            choices.popleft()
            self.spent.add(slot)
            if self._stop_first or len(self.spent) == self._count:
                break
            self._on_spent()
        self.end_early()
        return []

    def _follow(self, n: int) -> list[Any]:
        """Takes elements as far as the choices lead without a read."""
        choices, queues = self.choices, self.queues
        items: list[Any] = []
        with suppress(IndexError):
            items.extend(map(deque.popleft, map(queues.__getitem__, islice(choices, n))))
        pop_many(choices, len(items))
        if Failure not in map(type, items):
            return items
        self.hold(items)
        return self._take_held(n)


@plan_node
class Mix(Node):
    kind = "mix"
    parts: tuple[Node, ...]
    weights: tuple[float, ...]
    seed: Seed
    stop: str

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.weights, self.seed, self.stop)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return (self.seed,)

    def cardinality(self) -> Cardinality:
        counts = [part.cardinality() for part in compress(self.parts, self.weights)]
        if self.stop == "first":
            return INFINITE if all(count is INFINITE for count in counts) else UNKNOWN
        return total(counts)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return Gathering(MixStage(self, ctx, place))


class MixStage(Choosing):
    kept = ("spent",)

    def __init__(self, node: Mix, ctx: Context, place: Place) -> None:
        super().__init__(node, sum(map(bool, node.weights)), node.stop == "first", ctx, place)
        self._weights = node.weights
        self._draws = Draws(node.seed.key(ctx, "mix"))
        self._drawn = 0

    async def _choose(self, n: int) -> None:
        import numpy as np

        live = [at for at, weight in enumerate(self._weights) if weight and at not in self.spent]
        ends = np.cumsum([self._weights[at] for at in live])
        points = self._draws.at(self._drawn, max(n, _MIX_BLOCK)) * ends[-1]
        self.choices.extend(np.array(live)[ends[:-1].searchsorted(points, "right")].tolist())
        self._drawn += len(points)

    def _on_spent(self) -> None:
        self._drawn -= len(self.choices)
        self.choices.clear()

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["drawn"] = self._drawn - len(self.choices)

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._drawn = saved["drawn"]


@plan_node
class ChooseFrom(Node):
    kind = "choose_from"
    parts: tuple[Node, ...]  # The last gives the choices.
    stop: str

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    @property
    def arguments(self) -> tuple[object, ...]:
        return (len(self.parts) - 1, self.stop)

    def cardinality(self) -> Cardinality:
        *counts, choices = (part.cardinality() for part in self.parts)
        return choices if all(count is INFINITE for count in counts) else UNKNOWN

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return Gathering(ChooseFromStage(self, ctx, place))


class ChooseFromStage(Choosing):
    kept = ("spent", "choices")

    def __init__(self, node: ChooseFrom, ctx: Context, place: Place) -> None:
        super().__init__(node, len(node.parts) - 1, node.stop == "first", ctx, place)

    async def _choose(self, n: int) -> None:
        unchecked = self.queues[-1]
        if not unchecked:
            await self._refill(-1, n)
        while unchecked:
            choice = unchecked[0]
            if hasattr(choice, "__index__") and 0 <= choice < self._count:
                self.choices.append(index(unchecked.popleft()))
            elif self.choices:
                return
            elif isinstance(unchecked.popleft(), Failure):
                raise choice
            else:
                raise ValueError(f"a choice must be from 0 to {self._count - 1}, not {choice!r}")
