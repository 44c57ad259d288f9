"""A step has `global_batch_size` slots. Each lane fills a run of them, and each rank takes a run."""

from __future__ import annotations

from collections.abc import Callable
from math import gcd
from typing import Any

from asyncdata._plan.node import Node, plan_node


@plan_node
class Lanes(Node):
    kind = "lanes"
    make: Callable[[int, int], Any]
    count: int
    global_batch_size: int
    num_shards: int
    index: int

    @property
    def rows_a_step(self) -> int:
        """The rows that one lane gives in each step."""
        return self.global_batch_size // self.count

    @property
    def slots(self) -> range:
        """The slots of a step that this rank takes."""
        width = self.global_batch_size // self.num_shards
        return range(self.index * width, (self.index + 1) * width)

    @property
    def lanes(self) -> range:
        """The lanes that this rank has to run."""
        return range(self.slots[0] // self.rows_a_step, self.slots[-1] // self.rows_a_step + 1)

    @property
    def share(self) -> tuple[int, int]:
        return self.num_shards, self.index

    @property
    def has_effects(self) -> bool:
        return True

    def outline(self) -> dict[str, Any]:
        """A state has each lane's own fingerprint, in place of the function."""
        return {name: value for name, value in self.arguments().items() if name != "make"}

    @property
    def description(self) -> str:
        work = (self.count + self.num_shards - gcd(self.count, self.num_shards)) / self.count
        return (
            f"lanes({self.count}, global_batch_size={self.global_batch_size}): rank {self.index} of "
            f"{self.num_shards} runs lanes {self.lanes[0]} to {self.lanes[-1]}; all ranks together "
            f"do {work:.2f} times the least work"
        )
