"""The node of `pack`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from asyncdata._base import checks
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import Cardinality, count_of_groups, plan_node

ADDED_FIELDS = ("segment_ids", "positions")


@plan_node
class Pack(UnaryNode):
    kind = "pack"
    length: int
    padding_value: float | dict[Any, float]
    split: bool
    bins: int = 1
    truncate: bool = False

    def cardinality(self) -> Cardinality:
        return count_of_groups(self.input.cardinality())


def checked_padding(value: float | Mapping[Any, float]) -> float | dict[Any, float]:
    """The numbers stay as they were given, since a float could not hold every integer."""
    if not isinstance(value, Mapping):
        checks.real("padding_value", value)
        return value
    for name, each in value.items():
        if name in ADDED_FIELDS:
            raise ValueError(f"padding_value cannot set {name!r}, which is always padded with 0")
        if not isinstance(each, bool):  # That suits a mask.
            checks.real(f"padding_value[{name!r}]", each)
    return dict(value)
