"""`mix` and `choose_from`: each next element comes from the input that a choice names."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import compress, islice
from operator import countOf, index
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._ops.live_weights import LiveWeights
from asyncdata._plan.bases import MultiInputNode
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, plan_node, total
from asyncdata._plan.randomness import Draws, Seed
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.context import Context
from asyncdata._runtime.meter import SourceCounts
from asyncdata._runtime.place import Place
from asyncdata._stages.buffered import CoalescingStage
from asyncdata._stages.history import History
from asyncdata._stages.multi_input import MultiInputStage
from asyncdata._stages.stage import Stage, runs

_MIX_BLOCK = 256


class Choosing(MultiInputStage[Any]):
    """An input is `spent` once a choice finds it ended, however early its end was read."""

    _count: int  # Of the inputs that can be chosen.

    def _setup(self, node: Any) -> None:
        self.choices: deque[Any] = deque()
        self.spent: set[int] = set()
        self._followed = History()  # The choices since an input was last found spent.

    async def _choose(self, n: int) -> None:
        """Adds choices, unless there are no more."""
        raise NotImplementedError

    def _on_spent(self, slot: int) -> None:
        pass

    def _on_given(self, slots: Iterable[int]) -> None:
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
            self._followed.clear()
            if self.node.stop == "first" or len(self.spent) == self._count:
                break
            self._on_spent(slot)
        self.end_early()
        return []

    def _follow(self, n: int) -> list[Any]:
        """Takes the chosen elements, until a choice names an input whose queue is empty."""
        choices, queues = self.choices, self.queues
        items: list[Any] = []
        with suppress(IndexError):
            items.extend(map(deque.popleft, map(queues.__getitem__, islice(choices, n))))
        self._followed.add(chosen := pop_many(choices, len(items)))
        if Failure not in map(type, items):
            self._on_given(chosen)
            return items
        self._on_given(compress(chosen, (type(item) is not Failure for item in items)))
        self.hold(items)
        return self._take_held(n)


@plan_node
class Mix(MultiInputNode):
    kind = "mix"
    weights: tuple[float, ...]
    seed: Seed
    stop: str

    @property
    def place_key(self) -> Hashable:
        return (self.kind, len(self.parts))

    def cardinality(self) -> Cardinality:
        counts = [part.cardinality() for part in compress(self.parts, self.weights)]
        if self.stop == "first":
            return INFINITE if all(count is INFINITE for count in counts) else UNKNOWN
        return total(counts)


class MixStage(Choosing):
    kept = ("spent",)

    def _setup(self, node: Mix) -> None:
        super()._setup(node)
        self._count = sum(map(bool, node.weights))
        self._weights = node.weights
        self._draws = Draws(node.seed.key(self.ctx, "mix"))
        self._drawn = self._spent_at = 0
        self._live: LiveWeights | None = None
        self._arrays: tuple[Any, Any] | None = None  # `_live.inputs` and `_live.ends`, for NumPy.
        self._counts = self.place.slot(SourceCounts, lambda: SourceCounts((), len(node.parts)))

    def _on_given(self, slots: Iterable[int]) -> None:
        amounts = self._counts.amounts
        for slot in slots:
            amounts[slot] += 1

    async def _choose(self, n: int) -> None:
        import numpy as np

        if (live := self._live) is None:
            live = self._live = LiveWeights(
                [0.0 if at in self.spent else weight for at, weight in enumerate(self._weights)]
            )
        if live.is_current:
            if self._arrays is None:
                self._arrays = np.array(live.inputs), np.array(live.ends)
            inputs, ends = self._arrays
            points = self._draws.at(self._drawn, max(n, _MIX_BLOCK)) * ends[-1]
            chosen = inputs[ends[:-1].searchsorted(points, "right")].tolist()
        else:  # Choose only a few, since they are discarded when another input ends.
            count = 1 + (self._drawn - self._spent_at) // 2
            chosen = list(map(live.pick, self._draws.at(self._drawn, min(count, n)).tolist()))
        self.choices.extend(chosen)
        self._drawn += len(chosen)

    def _on_spent(self, slot: int) -> None:
        if self._live is not None:
            self._live.drop(slot)
        self._arrays = None
        self._spent_at = self._drawn = self._drawn - len(self.choices)
        self.choices.clear()

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["drawn"] = self._drawn - len(self.choices)

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._drawn = saved["drawn"]

    def _rewind(self, count: int) -> Saved | None:
        if (chosen := self._followed.last(count)) is None:
            return None
        counts, drawn = Counter(chosen), self._drawn - len(self.choices) - count
        inputs = self._inputs_rewound(counts[slot] for slot in range(len(self.inputs)))
        return inputs and {**inputs, "spent": self.spent, "drawn": drawn}


@plan_node
class ChooseFrom(MultiInputNode):
    kind = "choose_from"
    stop: str

    def cardinality(self) -> Cardinality:
        *counts, choices = (part.cardinality() for part in self.parts)
        return choices if all(count is INFINITE for count in counts) else UNKNOWN


class ChooseFromStage(Choosing):
    """The last input gives the choices."""

    kept = ("spent", "choices")

    def _setup(self, node: ChooseFrom) -> None:
        super()._setup(node)
        self._count = len(node.parts) - 1

    async def _choose(self, n: int) -> None:
        unchecked = self.queues[-1]
        if not unchecked:
            await self._refill(-1, n)
        while unchecked:
            choice = unchecked[0]
            try:
                slot = index(choice)
            except Exception:
                slot = -1
            if 0 <= slot < self._count:
                self.choices.append(slot)
                unchecked.popleft()
            elif self.choices:
                return
            elif isinstance(unchecked.popleft(), Failure):
                raise choice
            else:
                raise ValueError(f"a choice must be from 0 to {self._count - 1}, not {choice!r}")


@runs(Mix)
def _open_mix(node: Mix, ctx: Context, place: Place) -> Stage[Any]:
    return CoalescingStage(MixStage(node, ctx, place))


@runs(ChooseFrom)
def _open_choose_from(node: ChooseFrom, ctx: Context, place: Place) -> Stage[Any]:
    return CoalescingStage(ChooseFromStage(node, ctx, place))
