"""The base classes of nodes that have inputs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from asyncdata._elements.nest import Shape
from asyncdata._plan.call_spec import CallSpec
from asyncdata._plan.identity import Identity, arguments_of
from asyncdata._plan.node import Cardinality, Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on


@plan_node
class MultiInputNode(Node):
    parts: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    def with_inputs(self, inputs: tuple[Node, ...]) -> Node:
        return self if inputs == self.parts else replace(self, parts=inputs)

    def arguments(self) -> dict[str, Any]:
        return {"inputs": len(self.parts), **arguments_of(self)}


@plan_node
class UnaryNode(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, inputs: tuple[Node, ...]) -> Node:
        return self if inputs[0] is self.input else replace(self, input=inputs[0])


@plan_node
class Selection(UnaryNode):
    """Gives elements of its input, unchanged."""

    def shape(self) -> Shape:
        return self.input.shape()


@plan_node
class Positional(Selection):
    """A selection that can be worked out from positions alone."""

    def addressed(self, deterministic: bool | None) -> bool:
        return self.input.addressed(deterministic)


@plan_node
class OneToOne(UnaryNode):
    """Gives one element for each of its input's, in the same position."""

    @property
    def inputs_per_output(self) -> int:
        return 1

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    def addressed(self, deterministic: bool | None) -> bool:
        return self.input.addressed(deterministic)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        before, moved = self.input.advanced(cursor.get("input", {}), count)
        return moved_on(cursor, moved, input=before), moved


@plan_node
class PassThrough(OneToOne):
    """Changes only when elements come, so it leaves no trace in a saved state."""

    @property
    def written(self) -> Identity | None:
        return None

    def at_indices(self, indices: Node) -> Node:
        return replace(self, input=self.input.at_indices(indices))

    def shape(self) -> Shape:
        return self.input.shape()

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        return self.input.advanced(cursor, count)


@plan_node
class CallNode(UnaryNode):
    """Calls a user's function on each element."""

    call: CallSpec

    @property
    def label(self) -> str:
        return self.call.label(self.kind)

    @property
    def place_key(self) -> Hashable:
        return (self.kind, self.call.identity)

    @property
    def has_effects(self) -> bool:
        return not self.call.pure
