"""The first half of operators that look at a function of each element."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from asyncdata._calls.call_stage import CallStage
from asyncdata._elements import nest
from asyncdata._plan.bases import CallNode
from asyncdata._plan.node import Cardinality, plan_node
from asyncdata._stages.stage import runs


@plan_node
class Keyed(CallNode):
    """Gives `(fn(element), element)`."""

    kind = "keyed"
    operator: str

    @property
    def label(self) -> str:
        return self.call.label(self.operator)

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()


@runs(Keyed)
class KeyedStage(CallStage[Keyed]):
    uses_inputs = True
    needs_an_input_each = True

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        return list(zip(results, inputs, strict=True))


def length_of(element: Any) -> int:
    """`len` as a size, which for a dict would count its fields and not its tokens."""
    if type(element) is not list and isinstance(element, Mapping):
        name = next(iter(element), "tokens")
        raise TypeError(
            "len would count this element's fields. Give a function for its size, such as "
            f"lambda row: len(row[{name!r:.40}])"
        )
    return len(element)


def hashable(value: Any) -> Hashable:
    """Stands for the value in a set: equal for equal arrays, lists and dicts too."""
    if type(value) in (int, str, bytes):
        return value  # type: ignore[no-any-return]
    if hasattr(value, "tolist") and hasattr(value, "ndim"):  # A tensor's hash is its identity.
        return hashable(value.tolist())
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    if isinstance(value, Mapping):
        return frozenset((key, hashable(part)) for key, part in value.items())
    if isinstance(value, set):
        return frozenset(value)
    if type(value).__hash__ is None and (level := nest.branch(value)) is not None:
        return (type(value).__qualname__, *map(hashable, level.parts(value)))
    hash(value)
    return value  # type: ignore[no-any-return]
