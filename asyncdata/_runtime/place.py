"""A place in the plan: what outlives the stages that run there.

`repeat` and `interleave` make stages again and again. All those of one place share its
statistics, its settings, its threads and what was measured about its function.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Protocol

from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.placement import Placement
from asyncdata._runtime.reuse import ReuseWatch

if TYPE_CHECKING:
    from asyncdata._runtime.loop_thread import LoopThread
    from asyncdata._runtime.node import Node
    from asyncdata._runtime.processes.pool import ProcessPool
    from asyncdata._runtime.threads import WorkerThread

INNER = -1  # The slot of the datasets that an interleave opens; plain inputs count from 0.


class Setting:
    """A number that a stage reads each time it needs it, so that it can change during a run."""

    __slots__ = ("least", "most", "start", "tunable", "value")

    def __init__(self, value: int, tunable: bool) -> None:
        self.value = self.start = value
        self.least = 0  # The tuner's choice, for a buffer that also follows its reader's demand.
        self.most: int | None = None  # More would change nothing, or break a user's limit.
        self.tunable = tunable


class Holder(Protocol):
    def buffered_bytes(self) -> int: ...

    def buffered_elements(self) -> int: ...


class Place:
    def __init__(self, node: Node, parent: Place | None = None, inner: bool = False) -> None:
        self.label = node.label
        self.names = node.names
        self.losses = [0] * len(self.names)  # For each of those: elements rejected or failed.
        self.step_errors = [0] * len(self.names)
        self.parent = parent
        self.nesting: int = inner + (parent.nesting if parent else 0)
        self.depth: int = 1 + (parent.depth if parent else 0)
        self.meter = Meter()
        self.placement = Placement()
        self.reuse = ReuseWatch()
        self.settings: dict[str, Setting] = {}
        self.executor = "inline"
        self.next_turn = float("-inf")  # When a `throttle` lets the next element go.
        self.holders: set[Holder] = set()
        self.idle_threads: list[WorkerThread] = []
        self.loop_thread: LoopThread | None = None
        self.processes: ProcessPool | None = None
        self.at_knee = False  # The tuner has found that more concurrency does not help.
        self.retuned: set[Callable[[], object]] = set()  # Called, on any thread, after a change.
        self.children: dict[tuple[int, Hashable], Place] = {}
        for slot, child in enumerate(node.inputs):
            self.child(slot, child)

    def child(self, slot: int, node: Node) -> Place:
        key = (slot, node.identity)
        place = self.children.get(key)
        if place is None:
            place = self.children[key] = Place(node, self, slot == INNER)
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

    def buffered_bytes(self) -> int:
        return sum(holder.buffered_bytes() for holder in list(self.holders))

    def buffered_elements(self) -> int:
        return sum(holder.buffered_elements() for holder in list(self.holders))

    def starved(self) -> float:
        """The seconds for which its stages have waited for their inputs."""
        return sum(
            c.meter.read_seconds for (slot, _), c in list(self.children.items()) if slot != INNER
        )

    def capacity(self) -> int:
        """Of all its buffers together."""
        reads = self.settings.get("concurrency")
        inputs = (
            (reads.most or 0) + self.number("look_ahead")
            if reads and "look_ahead" in self.settings
            else 1
        )
        return self.number("buffer_size") * inputs * len(self.holders)

    def number(self, name: str, default: int = 0) -> int:
        setting = self.settings.get(name)
        return default if setting is None else setting.value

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
