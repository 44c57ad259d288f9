"""`batch_by_size`."""

from __future__ import annotations

from itertools import chain, takewhile
from operator import itemgetter
from typing import Any

from asyncdata._base import checks
from asyncdata._base.errors import Failure
from asyncdata._ops.keyed import Keyed, KeyedStage, length_of
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import Cardinality, count_of_groups, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._stages.history import History
from asyncdata._stages.rewinding import RewindingStage
from asyncdata._stages.stage import runs

_MOST_ELEMENTS = 1024  # In one read.


@plan_node
class Sizes(Keyed):
    """A `Keyed` whose results are small, so that it can keep them to rewind."""


@runs(Sizes)
class SizesStage(KeyedStage):
    def _setup(self, node: Sizes) -> None:
        self._sizes = History()

    def _callable(self) -> Any:
        return length_of if self.node.call.fn is len else self.node.call.fn

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        if not self.node.call.pure:
            self._sizes.add(results, 40)
        return super()._outputs(inputs, results)

    def _rewind(self, count: int) -> Saved | None:
        known: list[Any] = []
        if self._may_store_answers():
            if (since := self._sizes.last(count)) is None:
                return None
            made = (result for job in self._window for result in job.results[job.taken :])
            results = chain(since, made, self._known)
            known = list(takewhile(lambda each: not isinstance(each, Failure), results))
        back = count + self._in_window
        return self._with_input_rewound(back, admitted=self.admitted - back, calls=[], known=known)


@plan_node
class BatchBySize(UnaryNode):
    """Gives lists of elements. Its input is `Sizes`."""

    kind = "batch_by_size"
    max_size: int
    buffer_size: int

    def cardinality(self) -> Cardinality:
        return count_of_groups(self.input.cardinality())


@runs(BatchBySize)
class BatchBySizeStage(RewindingStage[BatchBySize]):
    """Sorts each run of `buffer_size` elements, and cuts the stream of sorted runs into batches.

    A batch starts in a run, after `skip` of its sorted elements.
    """

    kept = ("waiting", "batch")

    def _setup(self, node: BatchBySize) -> None:
        self.waiting: list[tuple[int, Any]] = []  # Sizes and elements, not sorted yet.
        self.batch: list[tuple[int, Any]] = []
        self._largest = 0  # In `batch`.

    def _wanted(self, n: int) -> int:
        for_batches = min(n * self._fed // (self._made + 1) - len(self.batch), self._fed)
        for_run = self.node.buffer_size - len(self.waiting)
        return max(for_run, min(for_batches, _MOST_ELEMENTS))

    def _feed_many(self, elements: list[Any]) -> None:
        for number, (size, element) in enumerate(elements, self._fed - len(elements)):
            try:
                self.waiting.append((self._checked(size), element))
            except Exception as error:
                self._reject_input(number, error, element)
                continue
            if len(self.waiting) == self.node.buffer_size:
                self._add_run(number + 1)

    def _checked(self, result: Any) -> int:
        size = checks.integer("size's result", result, 0)
        if size > self.node.max_size:
            raise ValueError(
                f"an element of size {size} does not fit in max_size={self.node.max_size}: "
                "shorten it, or filter it out"
            )
        return size

    def _add_run(self, end: int) -> None:
        """Batches the waiting elements, which are the inputs up to number `end`."""
        run, self.waiting = self.waiting, []
        run.sort(key=itemgetter(0))
        # A bad element inside the run makes `first` too high, but no rewind goes past an error.
        first, max_size = end - len(run), self.node.max_size
        skip, self.skip = self.skip, 0
        for at in range(skip, len(run)):
            size = run[at][0] or 1  # Or a batch of empty elements could grow without end.
            if (len(self.batch) + 1) * size > max_size:
                self._give(first, at)
            self.batch.append(run[at])
            self._largest = max(self._largest, size)
            if (len(self.batch) + 1) * self._largest > max_size:  # No element could join it.
                self._give(*((first, at + 1) if at + 1 < len(run) else (end, 0)))

    def _give(self, number: int, skip: int) -> None:
        """Holds the open batch. The next starts in the run from input `number`, after `skip`."""
        sizes, elements = zip(*self.batch, strict=True)
        self.batch, self._largest = [], 0
        self.hold((list(elements),))
        slots = len(sizes) * max(sizes)
        self.meter.slots += slots
        self.meter.padded += slots - sum(sizes)
        self._made += 1
        self._mark(number, skip)

    def _flush(self) -> None:
        self._add_run(self._fed)
        if self.batch:
            self._give(self._fed, 0)

    def _kept_at(self, made: int) -> Saved:
        return {"waiting": [], "batch": []}

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self.waiting, self.batch = list(self.waiting), list(self.batch)
        self._largest = max((size or 1 for size, _ in self.batch), default=0)
