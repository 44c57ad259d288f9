"""`concatenate`."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from asyncdata._base.checks import AUTOTUNE
from asyncdata._elements.nest import Shape
from asyncdata._ops.indexed import Indexed, Indices
from asyncdata._ops.lookup import before_lookups
from asyncdata._ops.map import Map
from asyncdata._plan.bases import MultiInputNode
from asyncdata._plan.call_spec import CallSpec
from asyncdata._plan.node import Cardinality, Node, plan_node, total
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._runtime.threads import stop_idle_threads
from asyncdata._stages.sequence import SequenceStage
from asyncdata._stages.stage import Stage, runs

_PARTS_WITH_THREADS = 4  # Only the first few parts keep their idle threads for the next pass.


@plan_node
class Concatenate(MultiInputNode):
    kind = "concatenate"

    @classmethod
    def of(cls, first: Node, second: Node) -> Concatenate:
        """One flat node, so that joining datasets in a loop does not deepen the plan."""
        sides = [side.parts if isinstance(side, cls) else (side,) for side in (first, second)]
        return cls(sides[0] + sides[1])

    def cardinality(self) -> Cardinality:
        return total([part.cardinality() for part in self.parts])

    def shape(self) -> Shape:
        axes = zip(*(part.shape() for part in self.parts), strict=False)
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)

    def addressed(self, deterministic: bool | None) -> bool:
        return all(part.addressed(deterministic) for part in self.parts)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        index = cursor.get("index", 0)
        part, moved = self.parts[index].advanced(cursor.get("part", {}), count)
        while moved < count and index + 1 < len(self.parts):
            index += 1
            part, more = self.parts[index].advanced({}, count - moved)
            moved += more
        return moved_on(cursor, moved, index=index, part=part, produced=True), moved

    def at_indices(self, indices: Node) -> Node:
        # Not a subclass of `Indices`: those of a `partition` do not start at 0.
        lookups = [p for p in self.parts if isinstance(p, Map) and type(p.input) is Indices]
        getters: dict[Node, Any] = {each: each.call.fn for each in lookups}
        sources = tuple(getters.get(p, p) for p in self.parts)
        for source in sources:
            if isinstance(source, Node) and not isinstance(source, Indexed):
                stage = before_lookups(source).label or source.label
                raise ValueError(
                    f"global_shuffle can follow a concatenate of sources, but not of {stage}. "
                    "Concatenate first, and add that stage afterwards"
                )
        lengths = [count for part in self.parts if isinstance(count := part.cardinality(), int)]
        getter = _Joined(tuple(accumulate(lengths[:-1], initial=0)), sources)
        # The settings are the first look-up's, unless another has a `seed`, `retry` or `timeout`.
        template = max(
            lookups or [Map(indices, CallSpec(getter, pure=True))],
            key=lambda each: (each.call.reseeds, each.call.is_guarded),
        )
        call = replace(template.call, fn=getter, pure=all(each.call.pure for each in lookups))
        # One source may not be safe for as many calls at once as another.
        lowest = min(lookups or [template], key=_calls_at_once).concurrency
        return replace(
            template, input=indices, call=call, concurrency=lowest, name=self.label, on_request=True
        )


def _calls_at_once(lookup: Map) -> float:
    return math.inf if lookup.concurrency == AUTOTUNE else lookup.concurrency or 0


@dataclass(frozen=True)
class _Joined:
    starts: tuple[int, ...]
    sources: tuple[Any, ...]

    def __call__(self, index: int) -> Any:
        part = bisect_right(self.starts, index) - 1
        source, index = self.sources[part], index - self.starts[part]
        return source.at([index])[0] if isinstance(source, Indexed) else source(index)


@runs(Concatenate)
class ConcatenateStage(SequenceStage[Concatenate]):
    def _part(self, index: int) -> Stage[Any] | None:
        parts = self.node.parts
        if index >= _PARTS_WITH_THREADS:
            stop_idle_threads(self.place.child(index - 1, parts[index - 1]))
        return self.build(parts[index], index) if index < len(parts) else None
