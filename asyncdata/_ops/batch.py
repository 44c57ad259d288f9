"""`batch`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from asyncdata._ops.map import MapStage
from asyncdata._runtime.batch_arrays import LARGE, BatchArrays
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import (
    INFINITE,
    UNKNOWN,
    Cardinality,
    Shape,
    UnaryNode,
    moved_on,
    plan_node,
)
from asyncdata._runtime.parallel_copy import collate_in_parallel
from asyncdata._runtime.place import Place
from asyncdata._runtime.pumped import Gathering
from asyncdata._runtime.sizes import size_of
from asyncdata._runtime.stage import MAX_READ, Saved, Stage, UnaryStage
from asyncdata._runtime.threads import call_on_thread

THREAD_BYTES = 1 << 20  # Copying more than this on the loop would hold it up.


@plan_node
class Batch(UnaryNode):
    kind = "batch"
    sizes: tuple[int, ...]  # Used in rotation.
    drop_remainder: bool
    collate: Callable[[list[Any]], Any]  # The library's own; a user's runs in a map after this.
    max_wait: float | None = None
    name: str = "batch"
    came_at: Callable[[Any], float] | None = None  # For elements that know their own arrival.
    fused: bool = False  # With the map before it.
    parallel: bool = False

    @property
    def description(self) -> str:
        return (
            self.signature
            + " filled by the map" * self.fused
            + " on several threads" * self.parallel
        )

    @property
    def label(self) -> str:
        return self.name

    @property
    def signature(self) -> str:
        sizes = ", ".join(map(str, self.sizes))
        return f"{self.name}({sizes}, drop_remainder={self.drop_remainder})"

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.collate is list, getattr(self.collate, "arguments", None))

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

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return (BatchStage if self.max_wait is None else TimedBatchStage)(self, ctx, place)


class BatchStage(UnaryStage[Any]):
    kept = ("waiting", "turn")

    def __init__(self, node: Batch, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.waiting: list[Any] = []
        self.turn = 0
        self._node = node
        self._arrays: BatchArrays | None = None
        if node.fused and isinstance(self.input, MapStage):
            self._arrays = self.input.fill_batches(node.sizes[0])

    async def _read(self, n: int) -> list[Any]:
        sizes = self._node.sizes
        size = sizes[self.turn]
        if len(sizes) > 1:
            n = 1
        while len(self.waiting) < size and not self.input.finished:
            wanted = max(size, min(n, MAX_READ // size) * size) - len(self.waiting)
            if self._node.fused:
                self.input.needed = size - len(self.waiting)
            self.waiting += await self.input.read(wanted)
        if len(self.waiting) < size and self._node.drop_remainder:
            self._drop_remainder()
        return await self._batches(n)

    def _drop_remainder(self) -> None:
        self.meter.dropped += len(self.waiting)
        self.waiting.clear()

    async def _batches(self, n: int) -> list[Any]:
        """Up to `n` full batches or, if there is none, the partial one."""
        waiting, size, collate = self.waiting, self._node.sizes[self.turn], self._node.collate
        if not waiting:
            return []
        nbytes = 0 if collate is list else size_of(waiting[0]) * min(size, len(waiting))
        count = max(1, min(n, len(waiting) // size, THREAD_BYTES // (nbytes or 1)))
        try:
            large = self._arrays is not None and nbytes >= LARGE * size
            if (
                large
                and self._arrays
                and (filled := self._arrays.collate_if_filled(waiting[:size]))
            ):
                count = 1
                return filled
            if nbytes >= THREAD_BYTES:
                self.place.executor = "thread"
                if self._node.parallel:
                    return [await collate_in_parallel(self, waiting[:size])]
                return [
                    await call_on_thread(self.host, self.place, partial(collate, waiting[:size]))
                ]
            for start in range(0, count * size, size):
                self.emit(collate, waiting[start : start + size])
            return []
        finally:
            del waiting[: count * size]
            self.turn = (self.turn + count) % len(self._node.sizes)


class TimedBatchStage(BatchStage):
    """Its input is read by a pump, so that time running out cancels no read."""

    def __init__(self, node: Batch, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.input = self._arrivals = Arrivals(self.input)
        self._due: float | None = None

    async def _read(self, n: int) -> list[Any]:
        size, arrivals, clock = self._node.sizes[0], self._arrivals, self.host.clock
        while len(self.waiting) < size and not arrivals.finished:
            if self.waiting:
                if self._due is None:
                    came_at = self._node.came_at
                    first = arrivals.first_came if came_at is None else came_at(self.waiting[0])
                    self._due = first + (self._node.max_wait or 0.0)
                start = clock()
                came = await arrivals.wait(size - len(self.waiting), self._due - start)
                self._input_seconds[0] += clock() - start
                if not came:
                    break
            self.waiting += await arrivals.read(size - len(self.waiting))
        self._due = None
        if len(self.waiting) < size and arrivals.finished and self._node.drop_remainder:
            self._drop_remainder()
        return await self._batches(n)


class Arrivals(Gathering[Any]):
    """Knows when the first element of its last read came, which may be before that read."""

    def __init__(self, stage: Stage[Any]) -> None:
        super().__init__(stage)
        self._reader_seconds, stage._reader_seconds = stage._reader_seconds, [0.0]
        self.first_came = self.host.clock()
        self._oldest: float | None = None

    def _on_output(self) -> None:
        if self._oldest is None and self.pump.buffer.items:
            self._oldest = self.host.clock()
        super()._on_output()

    def _take(self, n: int) -> list[Any]:
        if self._oldest is not None:
            self.first_came = self._oldest
        if len(self.pump.buffer.items) <= n:
            self._oldest = None
        return super()._take(n)

    async def wait(self, n: int, seconds: float) -> bool:
        """Whether a read would return at once, after waiting at most `seconds` for that."""
        ready = self.pump.buffer.ready
        if not ready():
            self.pump.ask(n)
            timer = self.host.call_later(max(seconds, 0.0), self.output.notify)
            try:
                await self.output.wait()
            finally:
                timer.cancel()
        return ready()
