"""The plan: an immutable tree of nodes, one for each operator."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Final, TypeAlias, TypeVar, dataclass_transform

from asyncdata._elements.nest import Shape
from asyncdata._plan.identity import Identity, setting
from asyncdata._plan.options import Options
from asyncdata._plan.randomness import Seed
from asyncdata._plan.seeking import Seeking


class Uncounted(enum.Enum):
    INFINITE = "INFINITE"
    UNKNOWN = "UNKNOWN"

    def __repr__(self) -> str:
        return self.name


INFINITE: Final = Uncounted.INFINITE
UNKNOWN: Final = Uncounted.UNKNOWN
Cardinality: TypeAlias = int | Uncounted


def total(counts: list[Cardinality]) -> Cardinality:
    if INFINITE in counts:
        return INFINITE
    return UNKNOWN if UNKNOWN in counts else sum(c for c in counts if isinstance(c, int))


def count_of_groups(elements: Cardinality) -> Cardinality:
    """For a stage that joins its input's elements into groups of sizes that are not known."""
    return elements if elements in (0, INFINITE) else UNKNOWN


N = TypeVar("N", bound="Node")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field, setting))
def plan_node(kind: type[N]) -> type[N]:
    """A dataclass that only the type checker keeps frozen.

    Compiling a `__repr__` and the guards of `frozen=True` for each would add half to our import.
    """
    kind.__doc__ = kind.__doc__ or kind.__name__  # Or `dataclass` would work one out.
    return dataclass(slots=True, eq=False, repr=False)(kind)


class Node(Identity, Seeking):
    """One operator and its arguments. Mark a subclass `@plan_node`, and its stage `@runs(...)`.

    An ordinary operator sets `kind`, declares its arguments as fields, and overrides `cardinality`.
    """

    __slots__ = ()

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @property
    def input_names(self) -> tuple[str, ...]:
        """A name for each input, if inputs may be added or left out before a restore."""
        return ()

    def with_inputs(self, inputs: tuple[Node, ...]) -> Node:
        return self

    def walk(self) -> Iterator[Node]:
        """Every node of the plan, source first."""
        for node in self.inputs:
            yield from node.walk()
        yield self

    @property
    def remote_plan(self) -> Node | None:
        """The plan that it runs in other processes, which is not among its inputs."""
        return None

    def walk_with_remote(self) -> Iterator[Node]:
        for node in self.walk():
            if node.remote_plan is not None:
                yield from node.remote_plan.walk_with_remote()
            yield node

    # What is known about the elements.

    def cardinality(self) -> Cardinality:
        return UNKNOWN

    def shape(self) -> Shape:
        """The first axes that all the arrays of every element have, as far as they are known."""
        return ()

    @property
    def has_effects(self) -> bool:
        """Whether it calls a function that is not known to be pure."""
        return False

    @property
    def is_noop(self) -> bool:
        """Whether its arguments make it do nothing, as in `take(-1)`."""
        return False

    can_rewind: ClassVar[bool] = True  # False if a state has to store what was read ahead of it.

    @property
    def inputs_per_output(self) -> int | None:
        """The inputs for each output, if that is fixed and its stage holds nothing between two."""
        return None

    def at_indices(self, indices: Node) -> Node:
        """A plan that gives only the elements whose indices come from the plan `indices`."""
        raise ValueError(
            f"global_shuffle needs random access, which {self.label} does not give. "
            "Move it before that stage, or use shuffle"
        )

    def partitioned(self, count: int, index: int) -> Node | None:
        """For a file reader: the plan that reads that part alone."""
        return None

    def with_shuffled_blocks(self, seed: Seed, window: int, block_bytes: int) -> Node:
        raise ValueError(
            f"shuffle_blocks has to follow a reader of records, such as read_parquet or read_jsonl, "
            f"and not {self.label}. Move it up, or use shuffle or global_shuffle"
        )

    # Random draws and ranks.

    deals_anew = False  # Whether it may give nothing in one pass, and elements in the next.

    draws_decide_order: ClassVar[bool] = True  # Whether its `seeds` pick or order the elements.

    @property
    def seeds(self) -> tuple[Seed, ...]:
        """By default, that of a field named `seed`."""
        return (seed,) if isinstance(seed := getattr(self, "seed", None), Seed) else ()

    def drawn_seeds(self) -> list[int]:
        """The seeds that the user did not give, in the whole plan."""
        return [seed.value for node in self.walk() for seed in node.seeds if not seed.given]

    @property
    def unseeded(self) -> bool:
        """Whether the choice or order of the elements differs from one process to the next."""
        return self.draws_decide_order and any(not seed.given for seed in self.seeds)

    @property
    def redraws(self) -> bool:
        """Whether the choice or order of the elements differs from one epoch to the next."""
        return self.draws_decide_order and bool(self.seeds)

    @property
    def share(self) -> tuple[int, int] | None:
        """`(num_shards, index)`, if the user wrote a `shard`, `partition` or `lanes` here."""
        return None

    def shares(self) -> tuple[tuple[int, int], ...]:
        """The `share` of each shard in the whole plan, source first."""
        return tuple(node.share for node in self.walk() if node.share)


class Plan:
    """The part of `Dataset` that stages need in order to run an inner dataset."""

    __slots__ = ("_depth", "_node", "_options")

    _depth: int
    _node: Node
    _options: Options
