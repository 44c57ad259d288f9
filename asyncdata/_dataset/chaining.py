"""What the groups of `Dataset` methods share: adding a node to the plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, cast

from asyncdata._dataset.consuming import Consumable
from asyncdata._runtime.node import Node
from asyncdata._runtime.options import DEFAULT_OPTIONS, Options

if TYPE_CHECKING:
    from asyncdata._dataset.dataset import Dataset

T = TypeVar("T")

MAX_DEPTH = 150  # Each stage is a few Python frames deep, of 1,000.


class Chainable(Consumable[T]):
    __slots__ = ("_cuts", "_depth")

    def __init__(self, node: Node, options: Options = DEFAULT_OPTIONS, depth: int = 1) -> None:
        if not isinstance(node, Node):
            raise TypeError("make a Dataset with a source function, such as asyncdata.from_items")
        if depth > MAX_DEPTH:
            raise ValueError(f"a pipeline can be at most {MAX_DEPTH} stages deep")
        self._node = node
        self._options = options
        self._depth = depth
        self._next_epoch = 0
        self._cuts: frozenset[str] = frozenset()  # Which of take and skip were called on it.

    def _then(self, node: Node, stages: int = 1) -> Dataset[Any]:
        return cast("Dataset[Any]", type(self)(node, self._options, self._depth + stages))
