"""The stage of a `SourceMix`: it reads the sources, and gives their elements in turn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from math import ceil
from time import perf_counter
from typing import Any

from asyncdata._base.errors import Failure, StateError
from asyncdata._calls.awaitables import discard, is_awaitable
from asyncdata._ops.mix.node import SourceMix, checked_weights
from asyncdata._ops.mix.order import Drawn, FurthestBehind, Order
from asyncdata._ops.mix.sized import int_if_whole
from asyncdata._ops.mix.turns import FAILED, Turns
from asyncdata._plan.functions import is_async
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.meter import SourceCounts
from asyncdata._runtime.place import Place
from asyncdata._runtime.task_pool import being_cancelled
from asyncdata._stages.buffered import CoalescingStage
from asyncdata._stages.multi_input import MultiInputStage
from asyncdata._stages.stage import Stage, runs, unread

_FIRST_READ = 4  # With `by`, until the sizes of a source's elements are known.
_LEAST_READ = 16  # From a source that makes no impure calls, so that reading early does no harm.
_LEAST_SIZED_READ = 256  # In lanes. The stage that calls `by` keeps a read within the RAM budget.


class SourceMixStage(MultiInputStage[SourceMix]):
    """With `by`, the queues hold `(size, element)`."""

    def _setup(self, node: SourceMix) -> None:
        count = len(node.parts)
        self._key = None if node.seed is None else node.seed.key(self.ctx, "mix")
        self._order = self._new_order()
        self._schedule = node.weights if callable(node.weights) else None
        self._schedule_awaits = is_async(node.weights)
        self._weighed_at: float | None = None  # The amount for which the weights were last asked.
        self._counts = self.place.slot(SourceCounts, lambda: SourceCounts(node.keys, count))
        self._least_reads: dict[int, int] = {}
        self._begin()

    def _new_order(self) -> Order:
        count = len(self.inputs)
        return FurthestBehind(count) if self._key is None else Drawn(count, self._key)

    def _begin(self) -> None:
        order, weights = self._order, self.node.weights
        if not callable(weights) and weights != order.weights:
            order.set_weights(weights)
        self._turns = Turns(order)
        self._sum_weights()

    def _sum_weights(self) -> None:
        pairs = zip(self._order.weights, self._order.spent, strict=True)
        self._live_weight = sum(weight for weight, spent in pairs if not spent)

    async def _read(self, n: int) -> list[Any]:
        order = self._order
        while True:
            if self._schedule is not None and self._weighed_at != order.amount:
                await self._ask_for_weights(self._schedule)
            self._turns.cut_if_long()
            if items := self._take_queued(n):
                return items
            if (source := order.next_source()) is None:
                break
            if queue := self.queues[source]:
                order.advance(0)
                self._turns.note_failure(source)
                raise queue.popleft()
            if not self.inputs[source].finished:
                await self._refill(source, self._read_size(source, n))
            elif self.node.stop == "first":
                break
            else:
                order.drop(source)
                self._turns.note_drop(source, weights_vary=self._schedule is not None)
                self._live_weight -= order.weights[source]
        self.end_early()
        return []

    def _take_queued(self, n: int) -> list[Any]:
        """Takes elements for as long as that needs no wait, and meets no error."""
        order, queues, span = self._order, self.queues, self._turns.span
        next_source, advance = order.next_source, order.advance
        note_source, note_size = span.sources.append, span.sizes.append
        amounts, elements = self._counts.amounts, self._counts.elements
        sized, schedule, size = self._key is None, self._schedule, 1
        items: list[Any] = []
        for _ in range(n):
            if (source := next_source()) is None or not (queue := queues[source]):
                break
            if type(queue[0]) is Failure:
                break
            if sized:
                size, element = queue.popleft()
            else:
                element = queue.popleft()
            items.append(element)
            advance(size)
            note_source(source)
            note_size(size)
            amounts[source] += size
            elements[source] += 1
            if schedule is not None and size and not self._got_weights_at_once(schedule):
                break
        return items

    def _read_size(self, source: int, n: int) -> int:
        """The source's likely part of the next `n` elements."""
        counts, weight = self._counts, self._order.weights[source]
        wanted, seen = n * weight / max(weight, self._live_weight), counts.elements[source]
        if self._key is None:
            if amount := counts.amounts[source]:
                wanted *= counts.mean_size() * seen / amount
            wanted = min(wanted, max(_FIRST_READ, seen))
        if (least := self._least_reads.get(source)) is None:
            least = self._least_reads[source] = self._least_read(source)
        return max(1, ceil(min(wanted, n)), min(least, seen))

    def _least_read(self, source: int) -> int:
        if self.ctx.reads_in_bulk:  # Its calls are made early anyway.
            least = _LEAST_SIZED_READ if self._key is None else _LEAST_READ
        else:
            calls = any(node.has_effects for node in self.node.parts[source].walk())
            least = 1 if calls else _LEAST_READ
        return min(least, self.ctx.run.max_read_ahead)

    # Weights from a function.

    def _got_weights_at_once(self, schedule: Callable[[Any], Any]) -> bool:
        """Tries to update the weights with no wait. If that fails, the next read asks again."""
        if self._schedule_awaits or perf_counter() > self.host.deadline:
            return False
        try:
            if is_awaitable(weights := schedule(self._order.amount)):
                self._schedule_awaits = True
                discard(weights)
                return False
            self._use_weights(weights)
        except Exception:
            return False
        return True

    async def _ask_for_weights(self, schedule: Callable[[Any], Any]) -> None:
        try:
            weights = schedule(self._order.amount)
            self._use_weights(await weights if is_awaitable(weights) else weights)
        except BaseException as error:
            if being_cancelled(error):
                raise
            self.end_early()  # The amount cannot change now, so it would fail for ever.
            self._turns = Turns(self._order)  # This error is no source's, so none can take it back.
            raise self.fail(error, truncates=True) from None

    def _use_weights(self, given: Any) -> None:
        order = self._order
        weights = checked_weights(given, self.node.keys, len(self.inputs))
        self._weighed_at = order.amount
        if weights != order.weights:
            order.set_weights(weights)
            self._turns.note_weights()
            self._sum_weights()

    # Saved states.

    def _own_state(self, order: Order) -> Saved:
        return {"names": list(self.node.keys), "order": order.save()}

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved.update(self._own_state(self._order))

    def _restore(self, saved: Saved) -> None:
        numbers: list[int | None] = list(range(len(self.inputs)))
        if self.node.keys:
            saved_at = {name: at for at, name in enumerate(saved["names"])}
            numbers = [saved_at.get(name) for name in self.node.keys]
        for each, at in zip(self.inputs, numbers, strict=True):
            if at is not None:
                each.restore(saved["inputs"][at])
        self._order.restore(saved["order"], numbers)
        self._begin()

    def _ignoring_closed_sources(self) -> AbstractContextManager[None]:
        """The end of the mix closes its sources, after which some cannot be saved."""
        return suppress(StateError) if self.ended else nullcontext()

    def _rewind(self, count: int) -> Saved | None:
        if (latest := self._turns.go_back(count, order := self._new_order())) is None:
            return None
        counts = Counter(latest.sources)
        inputs = None
        with self._ignoring_closed_sources():
            inputs = self._inputs_rewound(counts[source] for source in range(len(self.inputs)))
        return inputs and {**inputs, **self._own_state(order)}

    def take_back(self, outputs: list[Any]) -> Saved | None:
        """Returns each output to its source, so that a restore can use other weights or sources."""
        order = self._new_order()
        if self.held or (latest := self._turns.go_back(len(outputs), order)) is None:
            return None
        returned: list[list[Any]] = [[] for _ in self.inputs]
        for output, source, size in zip(outputs, latest.sources, latest.sizes, strict=True):
            if isinstance(output, Failure) != (size == FAILED):
                return None
            is_pair = self._key is None and size != FAILED
            returned[source].append((int_if_whole(size), output) if is_pair else output)
        triples = zip(self.inputs, returned, self.queues, strict=True)
        inputs = None
        with self._ignoring_closed_sources():
            inputs = [unread(each, [*own, *queue]) for each, own, queue in triples]
        if inputs is None:
            return None
        position = self.position - sum(size != FAILED for size in latest.sizes)
        common = {"position": position, "held": [], "ended": False}
        return {**common, "inputs": inputs, **self._own_state(order)}


@runs(SourceMix)
def _open(node: SourceMix, ctx: Context, place: Place) -> Stage[Any]:
    return CoalescingStage(SourceMixStage(node, ctx, place))
