"""`map(f).batch(n)`, run as `batch(n).map(f)`.

Where a batch's call fails, its elements are mapped one by one, and a last stage puts the errors in their
places and makes the batches whole again. So even then the output is the same.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from asyncdata._base.errors import Failure
from asyncdata._calls.awaitables import discard, is_awaitable
from asyncdata._elements import nest, tables
from asyncdata._elements.arrays import of_one_type
from asyncdata._elements.collate import collate, is_numeric
from asyncdata._elements.nest import Shape
from asyncdata._ops.batch import Batch, BatchStage
from asyncdata._plan.bases import PassThrough
from asyncdata._plan.call_spec import is_ufunc
from asyncdata._plan.node import Cardinality, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._stages.reshaping import ReshapingStage
from asyncdata._stages.stage import runs

_TRIALS = 3  # Of each form.


@plan_node
class Runs(Batch):
    """Lists of elements. An error ends a run, since the results before it have to come first."""


@runs(Runs)
class RunsStage(BatchStage):
    def _drop_remainder(self) -> None:
        pass  # Its calls are still made, and may fail.

    async def _read(self, n: int) -> list[Any]:
        try:
            return await super()._read(n)
        except Failure as failure:
            self.hold([self.waiting, failure] if self.waiting else [failure])
            self.waiting = []
            return []


class Mapped(NamedTuple):
    size: int
    batch: Any = None
    singly: list[Any] | None = None  # In place of `batch`: results and `Failure`s.


class MapRun:
    def __init__(
        self, each: Callable[..., Any], whole: Callable[..., Any], choose_fastest: bool
    ) -> None:
        self._forms = (partial(_whole, whole), partial(_singly, each))
        self._times: list[list[float]] | None = [[], []] if choose_fastest else None
        self._form = 0

    def __call__(self, run: list[Any]) -> Any:
        times, start = self._times, time.perf_counter()
        form = self._form if times is None else int(len(times[1]) < len(times[0]))
        try:
            mapped = self._forms[form](run)
        except Exception:
            mapped = self._forms[1](run)
        if times is not None:
            times[form].append((time.perf_counter() - start) / len(run))
            if min(map(len, times)) >= _TRIALS:
                self._form, self._times = int(min(times[1]) < min(times[0])), None
        return mapped


def _alike_numbers(run: list[Any]) -> bool:
    """Otherwise stacking first would change their type, or put a tuple's fields on another axis."""
    if not of_one_type(run):
        return False
    if hasattr(run[0], "dtype"):
        return len({each.dtype for each in run}) == 1
    return isinstance(run[0], int | float | complex)


def _whole(fn: Callable[..., Any], run: list[Any]) -> Mapped:
    if is_ufunc(fn) and not _alike_numbers(run):
        raise TypeError
    inputs = collate(run)
    if any(type(leaf) is list and is_numeric(leaf) for _, leaf in nest.leaves(inputs)):
        raise TypeError  # No array holds these numbers, so the function's NumPy would round them.
    batch = fn(inputs)
    if is_ufunc(fn) and any(leaf.dtype.hasobject for _, leaf in nest.leaves(batch)):
        raise TypeError
    if is_awaitable(batch):
        discard(batch)
    if nest.common_length(batch, "the batch") != len(run):
        raise ValueError
    return Mapped(len(run), batch)


def _singly(fn: Callable[..., Any], run: list[Any]) -> Any:
    results = []
    for element in run:
        try:
            results.append(fn(element))
        except Exception as error:
            results.append(_failed(error, element))
    return _awaited(run, results) if any(map(is_awaitable, results)) else _collated(results)


def _failed(error: Exception, element: Any) -> Failure:
    failure = Failure(error)
    failure.input = element
    return failure


async def _awaited(run: list[Any], results: list[Any]) -> Mapped:
    for at, result in enumerate(results):
        try:
            results[at] = await result if is_awaitable(result) else result
        except Exception as error:
            results[at] = _failed(error, run[at])
    return _collated(results)


def _collated(results: list[Any]) -> Mapped:
    if Failure not in map(type, results):
        with suppress(Exception):
            return Mapped(len(results), collate(results), results)
    return Mapped(len(results), singly=results)


@plan_node
class Rebatch(PassThrough):
    kind = "mend"
    batch: Batch
    map_name: str
    numbering: tuple[int, int]

    @property
    def label(self) -> str:
        return ""

    def cardinality(self) -> Cardinality:
        return self.batch.cardinality()

    def shape(self) -> Shape:
        return self.batch.shape()


@runs(Rebatch)
class RebatchStage(ReshapingStage[Rebatch]):
    kept = ("rows", "mapped")

    def _setup(self, node: Rebatch) -> None:
        self.rows: list[Any] = []
        self.mapped = 0
        self._size = node.batch.sizes[0]

    def _feed_many(self, elements: list[Any]) -> None:
        first, step = self.node.numbering
        for size, batch, singly in elements:
            if size == self._size and batch is not None and not self.rows:
                self.hold((batch,))
            else:
                rows = singly or nest.rows(batch, tables.rows_of, size)
                for at, row in enumerate(rows, self.mapped):
                    if isinstance(row, Failure):
                        self.place.child(0, self.node.input).meter.errors += 1
                        self._hold_error(
                            row.error, self.node.map_name, first + step * at, row.input
                        )
                    else:
                        self.rows.append(row)
                    if len(self.rows) == self._size:
                        self._release()
            self.mapped += size

    def _release(self) -> None:
        try:
            self.hold((collate(self.rows),))
        except Exception as error:
            position = self.position + len(self.held or ())
            self._hold_error(error, self.node.batch.label, position, self.rows)
        self.rows = []

    def _hold_error(self, error: BaseException, stage: str, position: int, element: Any) -> None:
        failure = Failure.at(error, stage, position, False)
        failure.input = element
        self.hold((failure,))

    def _flush(self) -> None:
        if self.rows and not self.node.batch.drop_remainder:
            self._release()

    def restore(self, saved: Saved) -> None:
        if saved.get("is_cursor"):
            self.position, self.mapped = saved["position"], saved["position"] * self._size
            self.input.restore(saved)
        else:
            super().restore(saved)
