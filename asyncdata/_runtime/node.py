"""The plan: an immutable tree of nodes, one for each operator."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Final, TypeAlias

if TYPE_CHECKING:
    from asyncdata._runtime.context import Context
    from asyncdata._runtime.options import Options
    from asyncdata._runtime.place import Place
    from asyncdata._runtime.stage import Stage


class Uncounted(enum.Enum):
    INFINITE = "INFINITE"
    UNKNOWN = "UNKNOWN"

    def __repr__(self) -> str:
        return self.name


INFINITE: Final = Uncounted.INFINITE
UNKNOWN: Final = Uncounted.UNKNOWN
Cardinality: TypeAlias = int | Uncounted


class Node:
    """One operator and its arguments. Subclasses are frozen dataclasses."""

    __slots__ = ()

    kind: ClassVar[str]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @property
    def label(self) -> str:
        """The stage's name in errors and statistics; empty for a stage that users never see."""
        return self.kind

    @property
    def identity(self) -> Hashable:
        """Equal for nodes of inner datasets that should share statistics and measurements."""
        return self.kind

    @property
    def unseeded(self) -> bool:
        """Whether the choice or order of the elements differs from one process to the next."""
        return False

    def cardinality(self) -> Cardinality:
        return UNKNOWN

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        """Makes the stage. It starts nothing until its first read."""
        raise NotImplementedError

    def walk(self) -> Iterator[Node]:
        """Every node of the plan, source first."""
        for node in self.inputs:
            yield from node.walk()
        yield self


@dataclass(frozen=True, slots=True, eq=False)
class UnaryNode(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)


class Plan:
    """The part of `Dataset` that stages need in order to run an inner dataset."""

    __slots__ = ("_node", "_options")

    _node: Node
    _options: Options
