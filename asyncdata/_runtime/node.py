"""The plan: an immutable tree of nodes, one for each operator."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterator
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Final, TypeAlias, TypeVar, dataclass_transform

if TYPE_CHECKING:
    from asyncdata._runtime.context import Context
    from asyncdata._runtime.options import Options
    from asyncdata._runtime.place import Place
    from asyncdata._runtime.randomness import Seed
    from asyncdata._runtime.stage import Saved, Stage


class Uncounted(enum.Enum):
    INFINITE = "INFINITE"
    UNKNOWN = "UNKNOWN"

    def __repr__(self) -> str:
        return self.name


INFINITE: Final = Uncounted.INFINITE
UNKNOWN: Final = Uncounted.UNKNOWN
Cardinality: TypeAlias = int | Uncounted
Shape: TypeAlias = tuple[int | None, ...]


def total(counts: list[Cardinality]) -> Cardinality:
    if INFINITE in counts:
        return INFINITE
    return UNKNOWN if UNKNOWN in counts else sum(c for c in counts if isinstance(c, int))


N = TypeVar("N", bound="Node")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def plan_node(kind: type[N]) -> type[N]:
    """A dataclass that only the type checker keeps frozen.

    Compiling a `__repr__` and the guards of `frozen=True` for each would add half to our import.
    """
    kind.__doc__ = kind.__doc__ or kind.__name__  # Or `dataclass` would work one out.
    return dataclass(slots=True, eq=False, repr=False)(kind)


def _default(of: Any) -> Any:
    return of.default_factory() if of.default is MISSING else of.default


class Node:
    """One operator and its arguments. Subclasses are marked `@plan_node`."""

    __slots__ = ()

    kind: ClassVar[str]
    draws_select: ClassVar[bool] = True  # Whether its `seeds` pick or order the elements.

    def __getstate__(self: Any) -> list[Any]:
        """Saved states hold this form, where a buffered element is a dataset."""
        return [getattr(self, each.name) for each in fields(self)]

    def __setstate__(self: Any, values: list[Any]) -> None:
        for at, each in enumerate(fields(self)):  # A later release may have added fields.
            setattr(self, each.name, values[at] if at < len(values) else _default(each))

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def with_inputs(self, inputs: tuple[Node, ...]) -> Node:
        if inputs == self.inputs:
            return self
        changes = {"input": inputs[0]} if isinstance(self, UnaryNode) else {"parts": inputs}
        return replace(self, **changes)  # type: ignore[type-var]

    @property
    def label(self) -> str:
        """The stage's name in errors and statistics; empty for a stage that users never see."""
        return self.kind

    @property
    def identity(self) -> Hashable:
        """Equal for nodes of inner datasets that should share statistics and measurements."""
        return self.kind

    @property
    def arguments(self) -> tuple[object, ...]:
        """Plain values for all that decides the output. Saved states and cache keys hold these."""
        return ()

    @property
    def signature(self) -> str:
        """The node in a plan's fingerprint; empty if it only moves elements along."""
        return f"{self.kind}({', '.join(map(repr, self.arguments))})"

    @property
    def description(self) -> str:
        """The node in `explain`."""
        return self.signature or self.label

    @property
    def names(self) -> tuple[str, ...]:
        """The user's stages that it stands for."""
        return (self.label,)

    @property
    def contents(self) -> tuple[object, ...]:
        """The data and functions behind the output, which a disk cache looks into."""
        return ()

    @property
    def seeds(self) -> tuple[Seed, ...]:
        return ()

    @property
    def unseeded(self) -> bool:
        """Whether the choice or order of the elements differs from one process to the next."""
        return self.draws_select and any(not seed.given for seed in self.seeds)

    @property
    def redraws(self) -> bool:
        """Whether the choice or order of the elements differs from one epoch to the next."""
        return self.draws_select and bool(self.seeds)

    @property
    def has_effects(self) -> bool:
        """Whether it calls a function that is not known to be pure."""
        return False

    @property
    def share(self) -> tuple[int, int] | None:
        """The count and index, if it is a `shard` or stands for one."""
        return None

    def shares(self) -> tuple[tuple[int, int], ...]:
        """Those of the whole plan, source first."""
        return tuple(node.share for node in self.walk() if node.share)

    def cardinality(self) -> Cardinality:
        return UNKNOWN

    def shape(self) -> Shape:
        """The first axes that all the arrays of every element have, as far as they are known."""
        return ()

    def addressed(self, deterministic: bool | None) -> bool:
        """Whether `advanced` works. `deterministic` is the stages' default, or None to force it."""
        return False

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        """The state `count` elements on, and how many there were, found without running anything.

        A cursor is a stage's state with nothing read ahead, or {} for its start. It has no layer for
        a map, so that it fits the plan however that was rewritten.
        """
        raise NotImplementedError

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        """Makes the stage. It starts nothing until its first read."""
        raise NotImplementedError

    def walk(self) -> Iterator[Node]:
        """Every node of the plan, source first."""
        for node in self.inputs:
            yield from node.walk()
        yield self


@plan_node
class UnaryNode(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)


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

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    def addressed(self, deterministic: bool | None) -> bool:
        return self.input.addressed(deterministic)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        before, moved = self.input.advanced(cursor.get("input", {}), count)
        return moved_on(cursor, moved, input=before), moved


@plan_node
class Conduit(OneToOne):
    """Changes only when elements come, so it leaves no trace in a saved state."""

    @property
    def signature(self) -> str:
        return ""

    def shape(self) -> Shape:
        return self.input.shape()

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        return self.input.advanced(cursor, count)


def moved_on(cursor: Saved, moved: int, **changes: Any) -> Saved:
    position = cursor.get("position", 0) + moved
    return {
        **cursor,
        "position": position,
        "held": [],
        "ended": False,
        "is_cursor": True,
        **changes,
    }


class Plan:
    """The part of `Dataset` that stages need in order to run an inner dataset."""

    __slots__ = ("_depth", "_node", "_options")

    _depth: int
    _node: Node
    _options: Options
