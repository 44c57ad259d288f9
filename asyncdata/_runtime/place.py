"""A place in the plan: what outlives the stages that run there.

`repeat` and `interleave` make stages again and again. All those of one place share its
statistics, its settings, its threads and what was measured about its function.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Protocol

from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.placement import Placement

if TYPE_CHECKING:
    from asyncdata._runtime.loop_thread import LoopThread
    from asyncdata._runtime.node import Node
    from asyncdata._runtime.threads import WorkerThread

INNER = -1  # The slot of the datasets that an interleave opens; plain inputs count from 0.


class Setting:
    """A number that a stage reads each time it needs it, so that it can change during a run."""

    __slots__ = ("tunable", "value")

    def __init__(self, value: int, tunable: bool) -> None:
        self.value = value
        self.tunable = tunable


class HoldsBytes(Protocol):
    def buffered_bytes(self) -> int: ...


class Place:
    def __init__(self, node: Node, parent: Place | None = None) -> None:
        self.label = node.label
        self.parent = parent
        self.meter = Meter()
        self.placement = Placement()
        self.settings: dict[str, Setting] = {}
        self.executor = "inline"
        self.next_turn = float("-inf")  # When a `throttle` lets the next element go.
        self.holders: set[HoldsBytes] = set()
        self.idle_threads: list[WorkerThread] = []
        self.loop_thread: LoopThread | None = None
        self.children: dict[tuple[int, Hashable], Place] = {}
        for slot, child in enumerate(node.inputs):
            self.child(slot, child)

    def child(self, slot: int, node: Node) -> Place:
        key = (slot, node.identity)
        place = self.children.get(key)
        if place is None:
            place = self.children[key] = Place(node, self)
        return place

    def setting(self, name: str, given: int, default: int) -> Setting:
        """The user's number, which nothing changes, or for AUTOTUNE one shared by the place."""
        setting = self.settings.get(name)
        if given != AUTOTUNE:
            if setting is None or setting.tunable or setting.value != given:
                setting = self.settings[name] = Setting(given, tunable=False)
        elif setting is None or not setting.tunable:
            setting = self.settings[name] = Setting(default, tunable=True)
        return setting

    def dismiss_threads(self) -> None:
        """Stops the idle threads here and before, for a part of the plan that has had its turn."""
        for place in self.walk():
            while place.idle_threads:
                place.idle_threads.pop().stop()

    def walk(self) -> Iterator[Place]:
        """This place and all before it, source first."""
        for child in list(self.children.values()):
            yield from child.walk()
        yield self
