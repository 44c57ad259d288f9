"""What the groups of `Dataset` methods share: adding a node to the plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, cast

from asyncdata._dataset.consuming import Consumable
from asyncdata._runtime import limits
from asyncdata._runtime.node import Node
from asyncdata._runtime.options import DEFAULT_OPTIONS, Options

if TYPE_CHECKING:
    from asyncdata._dataset.dataset import Dataset

T = TypeVar("T", covariant=True)


class Chainable(Consumable[T]):
    __slots__ = ("_cuts", "_stages")

    def __init__(
        self, node: Node, options: Options = DEFAULT_OPTIONS, depth: int = 1, stages: int = 1
    ) -> None:
        if not isinstance(node, Node):
            raise TypeError("make a Dataset with a source function, such as asyncdata.from_items")
        if depth > limits.DEPTH:
            raise ValueError(f"a pipeline can be at most {limits.DEPTH} stages deep")
        if stages > limits.STAGES:
            raise ValueError(f"a pipeline can have at most {limits.STAGES:,} stages")
        self._node = node
        self._options = options
        self._depth = depth
        self._stages = stages
        self._next_epoch = 0
        self._cuts: frozenset[str] = frozenset()  # Which of take and skip were called on it.

    def _then(self, node: Node, stages: int = 1) -> Dataset[Any]:
        longer = type(self)(node, self._options, self._depth + stages, self._stages + stages)
        return cast("Dataset[Any]", longer)
