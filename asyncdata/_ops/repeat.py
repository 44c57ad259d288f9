"""`repeat`."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from asyncdata._ops.indexed import Indexed
from asyncdata._ops.reindex import Reindex
from asyncdata._ops.shuffle import ShuffleStage
from asyncdata._plan.bases import Positional
from asyncdata._plan.identity import entry_text, setting
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._runtime.context import Context
from asyncdata._runtime.place import Place
from asyncdata._runtime.task_pool import Pending, TaskHandle
from asyncdata._stages.buffered import CoalescingStage
from asyncdata._stages.sequence import SequenceStage
from asyncdata._stages.stage import Stage, runs

_SHORT_PASS = 64  # Elements.
_MOST_EMPTY_PASSES = 100  # In a row, where each pass gives this rank another part of the data.


@plan_node
class Repeat(Positional):
    kind = "repeat"
    count: int | None
    # Whether the shuffle before it fills the next pass's buffer while this pass's drains.
    fills_ahead: bool = setting(default=False)

    @property
    def description(self) -> str:
        return (
            entry_text(self.entry()) + " filling the next shuffle buffer early" * self.fills_ahead
        )

    def cardinality(self) -> Cardinality:
        each = self.input.cardinality()
        if self.count == 0 or each == 0:
            return 0
        if self.count is None:
            return UNKNOWN if each is UNKNOWN else INFINITE
        return each * self.count if isinstance(each, int) else each

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        index, each = cursor.get("index", 0), self.input.cardinality()
        if self.count == 0 or each == 0:
            return moved_on(cursor, 0, ended=True), 0
        part, moved = self.input.advanced(cursor.get("part", {}), count)
        if moved < count and isinstance(each, int):
            passes = -((moved - count) // each)
            if self.count is not None:
                passes = min(passes, self.count - 1 - index)
            if passes:
                moved += (passes - 1) * each
                part, in_last = self.input.advanced({}, count - moved)
                index, moved = index + passes, moved + in_last
        return moved_on(cursor, moved, index=index, part=part, produced=True), moved

    @property
    def is_noop(self) -> bool:
        return self.count == 1

    def at_indices(self, indices: Node) -> Node:
        if not isinstance(each := self.input.cardinality(), int):
            return Node.at_indices(self, indices)
        return self.input.at_indices(Reindex(indices, each.__rmod__, self))


@runs(Repeat)
def _open(node: Repeat, ctx: Context, place: Place) -> Stage[Any]:
    each = node.input.cardinality()
    if isinstance(node.input, Indexed) and each:
        return LoopedStage(node, ctx, place)
    # Before a `take` the next pass may never be wanted, so it must not begin if it has effects.
    fills = node.fills_ahead and not (ctx.limited and any(n.has_effects for n in node.walk()))
    stage = (FillingRepeatStage if fills else RepeatStage)(node, ctx, place)
    # Short passes would make every later stage pay its hand-offs for a few elements.
    return CoalescingStage(stage) if isinstance(each, int) and each < _SHORT_PASS else stage


class LoopedStage(Stage[Repeat]):
    """A source in memory has nothing to open or close, so one read can span many passes."""

    def _setup(self, node: Repeat) -> None:
        self.index = 0
        self._source = source = cast(Indexed, node.input)
        self._source_meter = self.place.child(0, source).meter
        self._length = source.cardinality()
        self._end = None if node.count is None else node.count * self._length

    async def _read(self, n: int) -> list[Any]:
        if self._end is not None:
            n = min(n, self._end - self.index)
        items: list[Any] = []
        start = self.index % self._length
        while len(items) < n:
            items += self._source.between(start, min(start + n - len(items), self._length))
            start = 0
        self.meter.passes += (self.index % self._length + n) // self._length
        self.index += n
        self._source_meter.elements += n
        return items

    def _save(self, saved: Saved) -> None:
        saved.update(self._rewind(0))

    def _rewind(self, count: int) -> Saved:
        index, offset = divmod(self.index - count, self._length)  # In the form of `RepeatStage`.
        part = self._source.advanced({}, offset)[0] if offset else None
        return {"index": index, "produced": True, "part": part}

    def _restore(self, saved: Saved) -> None:
        self.index = saved["index"] * self._length
        if (part := saved["part"]) is not None:
            self.hold(part["held"])
            self.index += self._length if part["ended"] else part["index"]


class RepeatStage(SequenceStage[Repeat]):
    def _setup(self, node: Repeat) -> None:
        self._upcoming: Stage[Any] | None = None  # The next pass, if that was begun early.
        self._empty_passes = 0
        self.ended = node.cardinality() == 0

    def _empty_passes_allowed(self) -> int:
        varies = self._empty_passes and any(node.deals_anew for node in self.node.walk())
        return _MOST_EMPTY_PASSES if varies else 0

    def _part(self, index: int) -> Stage[Any] | None:
        count = self.node.count
        self._empty_passes = 0 if self.produced or not index else self._empty_passes + 1
        if count is None and self._empty_passes > self._empty_passes_allowed():
            if not self.place.nesting or self.ctx.lane is not None:
                self.ctx.run.warn("empty", "an endless repeat has ended, since a pass was empty")
            return None
        if index == count:
            return None
        begun, self._upcoming = self._upcoming, None
        return begun or self._build_pass(index)

    def _build_pass(self, index: int) -> Stage[Any]:
        return self.build(self.node.input, ctx=self.ctx.at_pass(index, self.node.count))

    def _close(self, pending: Pending) -> None:
        if self._upcoming is not None:
            self._upcoming.close(pending)
        super()._close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["upcoming"] = self._upcoming and self._upcoming.save()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        if saved.get("upcoming"):
            self._upcoming = self._build_pass(self.index + (self.current is not None))
            self._upcoming.restore(saved["upcoming"])


class FillingRepeatStage(RepeatStage):
    """While one pass's shuffle buffer drains, a task fills the next by as much as has left it."""

    _filler: TaskHandle | None = None
    _allowance = 0  # The elements that the filler may still read.

    async def _read(self, n: int) -> list[Any]:
        if self._filler is not None and not (self.current and self.current.held):
            self._allowance = 0
            await self._filler.done()
            self._filler, self._allowance = None, 0
        items = await super()._read(n)
        draining = self.current
        if isinstance(draining, ShuffleStage) and draining.ended and draining.held:
            if self._is_exact and self.position + len(items) + len(draining.held) >= self.horizon:
                return items
            self._allowance += len(items)
            if self._filler is None or self._filler.function is None:
                self._filler = self.host.tasks.start(partial(self._fill_next, draining))
        return items

    async def _fill_next(self, draining: ShuffleStage) -> None:
        if self._upcoming is None:
            await draining.input.aclose()
            self._upcoming = self._part(self.index + 1)
        upcoming = self._upcoming
        while isinstance(upcoming, ShuffleStage) and upcoming.room and self._allowance > 0:
            before = len(upcoming.buffer)
            await upcoming.fill(self._allowance)
            self._allowance -= len(upcoming.buffer) - before

    def _close(self, pending: Pending) -> None:
        if self._filler is not None:
            self._filler.cancel(pending)
        super()._close(pending)
