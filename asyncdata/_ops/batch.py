"""`batch`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from asyncdata._elements.batch_arrays import WORTH_COPYING, BatchArrays
from asyncdata._elements.batch_rows import BatchRow, collate_rows
from asyncdata._elements.nest import Shape
from asyncdata._elements.padding import Padding
from asyncdata._elements.sizes import size_of
from asyncdata._ops.map import MapStage
from asyncdata._ops.parallel_copy import collate_in_parallel
from asyncdata._ops.reindex import Reindex
from asyncdata._ops.unbatch import Unbatch
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.identity import setting
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._runtime.context import Context
from asyncdata._runtime.place import Place
from asyncdata._runtime.threads import call_on_thread
from asyncdata._stages.buffered import CoalescingStage
from asyncdata._stages.stage import MAX_READ, Stage, runs, unread
from asyncdata._stages.unary import UnaryStage

THREAD_BYTES = 1 << 20  # Copying more than this on the loop would hold it up.


@plan_node
class Batch(UnaryNode):
    kind = "batch"
    sizes: tuple[int, ...]  # Used in rotation.
    drop_remainder: bool
    collate: Callable[[list[Any]], Any]  # The library's own; a user's runs in a map after this.
    max_wait: float | None = None
    name: str = setting(default="batch")
    # Gives an element's time of arrival, from which `max_wait` counts.
    came_at: Callable[[Any], float] | None = setting(default=None)
    fused: bool = setting(default=False)  # With the map before it.
    parallel: bool = setting(default=False)

    @property
    def description(self) -> str:
        sizes = ", ".join(map(str, self.sizes))
        how = " filled by the map" * self.fused + " on several threads" * self.parallel
        return f"{self.name}({sizes}, drop_remainder={self.drop_remainder}){how}"

    @property
    def label(self) -> str:
        return self.name

    @property
    def inputs_per_output(self) -> int:
        return min(self.sizes)

    def outline(self) -> dict[str, Any]:
        padding = {"padding": self.collate} if isinstance(self.collate, Padding) else {}
        return {"sizes": self.sizes, "drop_remainder": self.drop_remainder, **padding}

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        if not isinstance(count, int):
            return count
        if self.max_wait is not None:
            return UNKNOWN
        rounds, left = divmod(count, sum(self.sizes))
        full = sum(end <= left for end in accumulate(self.sizes))
        partial_one = left > sum(self.sizes[:full]) and not self.drop_remainder
        return rounds * len(self.sizes) + full + partial_one

    def shape(self) -> Shape:
        count, size = self.input.cardinality(), self.sizes[0]
        full = (
            self.drop_remainder or count is INFINITE or (count is not UNKNOWN and not count % size)
        )
        fixed = full and len(self.sizes) == 1 and self.max_wait is None
        rest = (
            getattr(self.collate, "shape", ())
            if self.name == "padded_batch"
            else self.input.shape()
        )
        return (size if fixed else None, *rest)

    def addressed(self, deterministic: bool | None) -> bool:
        plain = len(self.sizes) == 1 and self.max_wait is None
        return plain and self.input.addressed(deterministic)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        size = self.sizes[0]
        before, used = self.input.advanced(cursor.get("input", {}), count * size)
        moved = used // size if self.drop_remainder else -(-used // size)
        return moved_on(cursor, moved, input=before, waiting=[], turn=0), moved

    def at_indices(self, indices: Node) -> Node:
        if (size := self.shape()[0]) is None:
            return Node.at_indices(self, indices)
        runs = Reindex(indices, partial(_indices_of_batch, size), self)
        return replace(self, input=self.input.at_indices(Unbatch(runs)))


def _indices_of_batch(size: int, number: int) -> range:
    return range(number * size, (number + 1) * size)


class BatchStage(UnaryStage[Batch]):
    kept = ("waiting", "turn")

    def _setup(self, node: Batch) -> None:
        self.waiting: list[Any] = []
        self.turn = 0  # Which of the sizes is next.
        self._uneven = 0  # The inputs used, minus those that as many full batches would have used.
        self._arrays: BatchArrays | None = None
        if node.fused and isinstance(self.input, MapStage):
            self._arrays = self.input.fill_batches(node.sizes[0])
        self._collate = node.collate
        stacks = node.name == "batch" and node.collate is not list and node.max_wait is None
        if stacks and len(node.sizes) == 1 and self.input.make_batches(node.sizes[0]):
            self._collate = collate_rows

    async def _read(self, n: int) -> list[Any]:
        sizes = self.node.sizes
        size = sizes[self.turn]
        if len(sizes) > 1:
            n = 1
        while len(self.waiting) < size and not self.input.finished:
            wanted = max(size, min(n, MAX_READ // size) * size) - len(self.waiting)
            if self.node.fused:
                self.input.needed = size - len(self.waiting)
            self.waiting += await self.input.read(wanted)
        if len(self.waiting) < size and self.node.drop_remainder:
            self._drop_remainder()
        return await self._batches(n)

    def _drop_remainder(self) -> None:
        self.meter.dropped += len(self.waiting)
        self._uneven += len(self.waiting)
        self.waiting.clear()

    async def _batches(self, n: int) -> list[Any]:
        """Up to `n` full batches or, if there is none, the partial one."""
        waiting, size, collate = self.waiting, self.node.sizes[self.turn], self._collate
        if not waiting:
            return []
        nbytes = 0 if collate is list else size_of(waiting[0]) * min(size, len(waiting))
        count = max(1, min(n, len(waiting) // size, THREAD_BYTES // (nbytes or 1)))
        try:
            large = self._arrays is not None and nbytes >= WORTH_COPYING * size
            if (
                large
                and self._arrays
                and (filled := self._arrays.collate_if_filled(waiting[:size]))
            ):
                count = 1
                return filled
            if nbytes >= THREAD_BYTES and type(waiting[0]) is not BatchRow:
                self.place.executor = "thread"
                if self.node.parallel:
                    return [await collate_in_parallel(self, waiting[:size])]
                return [
                    await call_on_thread(self.host, self.place, partial(collate, waiting[:size]))
                ]
            for start in range(0, count * size, size):
                self.emit(collate, waiting[start : start + size])
            return []
        except Exception as error:
            raise self.fail_call(error, self.position, waiting[:size]) from None
        finally:
            if not self.closed:  # Or a state saved after the close would lack these elements.
                self._uneven -= max(0, count * size - len(waiting))
                del waiting[: count * size]
                self.turn = (self.turn + count) % len(self.node.sizes)

    def _save(self, saved: Saved) -> None:
        saved.update(waiting=[], turn=self.turn, input=unread(self.input, self.waiting))

    def _rewind(self, count: int) -> Saved | None:
        if len(self.node.sizes) > 1 or self.node.max_wait is not None:
            return None
        inputs = count * self.node.sizes[0] + self._uneven + len(self.waiting)
        return self._with_input_rewound(inputs, waiting=[], turn=0)


class TimedBatchStage(BatchStage):
    """A task of its own reads its input, so that time running out cancels no read."""

    def _setup(self, node: Batch) -> None:
        super()._setup(node)
        self.input = self._arrivals = Arrivals(self.input)
        self._due: float | None = None

    async def _read(self, n: int) -> list[Any]:
        size, arrivals, clock = self.node.sizes[0], self._arrivals, self.host.clock
        while not self._is_full() and not arrivals.finished:
            if self.waiting:
                if self._due is None:
                    came_at = self.node.came_at
                    first = arrivals.first_came if came_at is None else came_at(self.waiting[0])
                    self._due = first + (self.node.max_wait or 0.0)
                start = clock()
                came = await arrivals.wait(size - len(self.waiting), self._due - start)
                self._input_seconds[0] += clock() - start
                if not came:
                    break
            self.waiting += await arrivals.read(size - len(self.waiting))
        self._due = None
        if len(self.waiting) < size and arrivals.finished and self.node.drop_remainder:
            self._drop_remainder()
        return await self._batches(n)

    def _is_full(self) -> bool:
        return len(self.waiting) >= self.node.sizes[0]


class Arrivals(CoalescingStage):
    """Knows when the first element of its last read came, which may be before that read."""

    def __init__(self, stage: Stage[Any]) -> None:
        super().__init__(stage)
        self._reader_seconds, stage._reader_seconds = stage._reader_seconds, [0.0]
        self.first_came = self.host.clock()
        self._oldest: float | None = None

    def _on_output(self) -> None:
        if self._oldest is None and self.read_ahead.buffer.items:
            self._oldest = self.host.clock()
        super()._on_output()

    def _take(self, n: int) -> list[Any]:
        if self._oldest is not None:
            self.first_came = self._oldest
        if len(self.read_ahead.buffer.items) <= n:
            self._oldest = None
        return super()._take(n)

    async def wait(self, n: int, seconds: float) -> bool:
        """Whether a read would return at once, after waiting at most `seconds` for that."""
        ready = self.read_ahead.buffer.ready
        if not ready():
            self.read_ahead.ask(n)
            timer = self.host.call_later(max(seconds, 0.0), self.output.notify)
            try:
                await self.output.wait()
            finally:
                timer.cancel()
        return ready()


@runs(Batch)
def _open(node: Batch, ctx: Context, place: Place) -> Stage[Any]:
    return (BatchStage if node.max_wait is None else TimedBatchStage)(node, ctx, place)
