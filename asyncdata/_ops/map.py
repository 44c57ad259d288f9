"""`map`, `random_map`, and `from_source`, which maps over indices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from asyncdata._runtime.batch_arrays import BatchArrays
from asyncdata._runtime.call_stage import CallNode, CallStage
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import Cardinality, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.random_arguments import RandomArgument
from asyncdata._runtime.randomness import Seed
from asyncdata._runtime.stage import Saved, Stage


@plan_node
class Map(CallNode):
    kind = "map"
    draws_select = False
    concurrency: int | None = None
    buffer_size: int | None = None
    deterministic: bool | None = None
    name: str | None = None
    random: RandomArgument | None = None
    vectorized: Callable[..., Any] | None = None
    on_request: bool = False  # It looks elements up, and only those that are wanted.
    takes_pairs: bool = False  # Of an element and its draw, from a `Draw` before it.
    numbering: tuple[int, int] = (0, 1)  # Its first element and the step, in the user's plan.

    @property
    def label(self) -> str:
        return self.name or self.call.label(self.kind)

    @property
    def arguments(self) -> tuple[object, ...]:
        return () if self.random is None else (self.random,)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return () if self.random is None else (self.random._seed,)

    @property
    def has_effects(self) -> bool:
        return not (self.call.pure or self.on_request)

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    def addressed(self, deterministic: bool | None) -> bool:
        ordered = deterministic if self.deterministic is None else self.deterministic
        if self.concurrency is not None and deterministic is not None and not ordered:
            return False
        return self.input.addressed(deterministic)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        return self.input.advanced(cursor, count)

    @property
    def description(self) -> str:
        settings = {"concurrency": self.concurrency, "buffer_size": self.buffer_size}
        shown = [
            f"{k}={'AUTOTUNE' if v == AUTOTUNE else v}"
            for k, v in settings.items()
            if v is not None
        ]
        shown += [f"executor={self.call.executor!r}"] * (self.call.executor != "auto")
        return " ".join([self.signature, *shown])

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return MapStage(self, ctx, place)


class MapStage(CallStage[Any]):
    """With `random`, an input carries its position, from which its worker makes the draw."""

    def __init__(self, node: Map, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place, node.concurrency, node.buffer_size, node.deterministic)
        self.keeps_positions = node.call.pure and self._ordered
        self._map = node
        if not node.call.pure:
            self._calls.reuse = place.reuse
        self._draw: Callable[[int], Any] | None = None
        if (random := node.random) is not None:
            self._draw = partial(random._draw, random._key(node, ctx))

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        if self.place.reuse.found:
            self.place.reuse.warn(self, self._demand)
        return results

    def _prepare(self, position: int, elements: list[Any]) -> list[Any]:
        return elements if self._draw is None else list(enumerate(elements, position))

    def _function(self) -> Any:
        if self._draw is not None:
            return partial(_call_with_draw, self._node.call.fn, self._draw)
        return (
            partial(_call_with_pair, self._node.call.fn)
            if self._map.takes_pairs
            else self._node.call.fn
        )

    def fail(
        self, error: BaseException, position: int | None = None, *, truncates: bool = False
    ) -> Failure:
        first, step = self._map.numbering
        return super().fail(error, first + step * (position or 0), truncates=truncates)

    def fill_batches(self, size: int) -> BatchArrays | None:
        """Has the workers copy large results straight into the arrays of batches of that size."""
        if self._ordered:
            self._calls.arrays = BatchArrays(size)
        return self._calls.arrays

    def _failure_for_reader(self, failure: Failure) -> Failure:
        if self._calls.arrays is not None:
            self._calls.arrays.align(self._next_position(), self.position)
        return failure

    def restore(self, saved: Saved) -> None:
        if saved.get("is_cursor"):
            self.position = self.admitted = saved["position"]
            self.input.restore(saved)
        else:
            super().restore(saved)
        if self._calls.arrays is not None:
            self._calls.arrays.align(self._next_position(), self.position + len(self.held or ()))


def _call_with_draw(fn: Any, draw: Any, entry: tuple[int, Any], *last: Any) -> Any:
    return fn(entry[1], draw(entry[0]), *last)


def _call_with_pair(fn: Any, pair: tuple[Any, Any], *last: Any) -> Any:
    return fn(*pair, *last)
