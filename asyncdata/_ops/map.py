"""`map`, `random_map`, and `from_source`, which maps over indices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from asyncdata._runtime.call_stage import CallNode, CallStage
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Cardinality, moved_on
from asyncdata._runtime.place import Place
from asyncdata._runtime.random_arguments import RandomArgument
from asyncdata._runtime.randomness import Seed
from asyncdata._runtime.stage import Saved, Stage


@dataclass(frozen=True, slots=True, eq=False)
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
        before, moved = self.input.advanced(cursor.get("input", {}), count)
        admitted = cursor.get("admitted", 0) + moved
        return moved_on(cursor, moved, input=before, admitted=admitted, calls=[]), moved

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        if self.random is not None:
            return RandomMapStage(self, self.random, ctx, place)
        return CallStage(self, ctx, place, self.concurrency, self.buffer_size, self.deterministic)


class RandomMapStage(CallStage[Any]):
    """An input carries its position, from which whichever worker gets it makes the draw."""

    def __init__(self, node: Map, random: RandomArgument, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place, node.concurrency, node.buffer_size, node.deterministic)
        self._draw = partial(random._draw, random._seed.key(ctx, random._purpose, selects=False))

    def _prepare(self, position: int, elements: list[Any]) -> list[Any]:
        return list(enumerate(elements, position))

    def _function(self) -> Any:
        return partial(_call_with_draw, self._node.call.fn, self._draw)


def _call_with_draw(fn: Any, draw: Any, entry: tuple[int, Any], *last: Any) -> Any:
    return fn(entry[1], draw(entry[0]), *last)
