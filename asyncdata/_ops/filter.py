"""`filter`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import Any

from asyncdata._runtime.call_stage import CallNode, CallStage
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import UNKNOWN, Cardinality
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage


@dataclass(frozen=True, slots=True, eq=False)
class Filter(CallNode):
    kind = "filter"

    def cardinality(self) -> Cardinality:
        return UNKNOWN

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return FilterStage(self, ctx, place)


class FilterStage(CallStage[Any]):
    uses_inputs = True
    wants_truth = True

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        return list(compress(inputs, results))
