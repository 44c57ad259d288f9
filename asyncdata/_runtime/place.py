"""A place in the plan: what outlives the stages that run there.

`repeat` and `interleave` make stages again and again. All those of one place share its
statistics and settings. Whatever else an operator keeps there, such as threads, goes in a `slot`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol, TypeVar

from asyncdata._base import limits
from asyncdata._base.checks import AUTOTUNE
from asyncdata._plan.node import Node
from asyncdata._runtime.meter import Meter

T = TypeVar("T")

INNER = -1  # The input number of the datasets that an interleave opens; plain inputs count from 0.


class Setting:
    """A number that a stage reads each time it needs it, so that it can change during a run."""

    __slots__ = ("least", "most", "start", "tunable", "value")

    def __init__(self, value: int, tunable: bool) -> None:
        self.value = self.start = value
        # For a buffer that also follows its reader's demand, the tuner's choice. For a concurrency,
        # what the stage needs in bursts: the tuner goes lower only for a CPU budget or a limit.
        self.least = 0
        self.most: int | None = None  # More would change nothing, or break a user's limit.
        self.tunable = tunable


class Holder(Protocol):
    def buffered_bytes(self) -> int: ...

    def buffered_elements(self) -> int: ...


class Role(enum.Enum):
    """What a stage tells the tuner that it is."""

    PLAIN = enum.auto()
    CALLS = enum.auto()  # It makes up to `concurrency` calls at once.
    INPUTS = enum.auto()  # It reads `concurrency` inputs at once, and opens `look_ahead` early.
    PACE = enum.auto()  # It waits on purpose.


class Place:
    def __init__(self, node: Node, parent: Place | None = None, inner: bool = False) -> None:
        self.label = node.label
        self.names = node.names
        self.parent = parent
        self.nesting: int = inner + (parent.nesting if parent else 0)
        self.depth: int = 1 + (parent.depth if parent else 0)
        # The stages that run here side by side, for `lanes`, and share the place's budget.
        self.copies: int = parent.copies * (parent.lanes if inner else 1) if parent else 1
        self.lanes: int = 1
        self.open_inputs = 1  # The inner datasets that each of its stages reads side by side.
        self._opener: Place | None = parent if inner or parent is None else parent._opener
        self.meter = Meter()
        self.settings: dict[str, Setting] = {}
        self.role = Role.PLAIN
        self.executor = "inline"
        self.holders: set[Holder] = set()
        self.retuned: set[Callable[[], object]] = set()  # Called, on any thread, after a change.
        self.children: dict[tuple[int, Hashable], Place] = {}
        self._slots: dict[type, Any] = {}
        for number, child in enumerate(node.inputs):
            self.child(number, child)

    def slot(self, kind: type[T], make: Callable[[], T] | None = None) -> T:
        """This place's one object of that type. The first call makes it, by `make` or `kind()`."""
        found: T | None = self._slots.get(kind)
        if found is None:
            found = self._slots.setdefault(kind, (make or kind)())
        return found

    def find(self, kind: type[T]) -> T | None:
        """As `slot`, but it never makes one."""
        return self._slots.get(kind)

    @property
    def concurrent(self) -> bool:
        return self.role in (Role.CALLS, Role.INPUTS)

    def child(self, number: int, node: Node) -> Place:
        key = (number, node.place_key)
        place = self.children.get(key)
        if place is None:
            place = self.children[key] = Place(node, self, number == INNER)
        return place

    def check_nesting(self, inner_depth: int) -> None:
        """Refuses an inner dataset of that many stages if it could overflow the stack."""
        if self.nesting >= limits.NESTING or self.depth + inner_depth > limits.DEPTH:
            raise ValueError(
                f"datasets can be nested {limits.NESTING} levels, and {limits.DEPTH} stages, deep"
            )

    def setting(self, name: str, given: int, default: int) -> Setting:
        """The user's number, which nothing changes, or for AUTOTUNE one shared by the place."""
        setting = self.settings.get(name)
        if given != AUTOTUNE:
            if setting is None or setting.tunable or setting.value != given:
                setting = self.settings[name] = Setting(given, tunable=False)
        elif setting is None or not setting.tunable:
            setting = self.settings[name] = Setting(default, tunable=True)
        return setting

    def width(self) -> int:
        """About how many stages run here side by side, in lanes or in the inputs of an interleave."""
        opener = self._opener
        return 1 if opener is None else opener.lanes * opener.open_inputs * opener.width()

    def buffered_bytes(self) -> int:
        return sum(holder.buffered_bytes() for holder in list(self.holders))

    def buffered_elements(self) -> int:
        return sum(holder.buffered_elements() for holder in list(self.holders))

    def starved(self) -> float:
        """The seconds for which its stages have waited for their inputs."""
        return sum(
            c.meter.read_seconds
            for (number, _), c in list(self.children.items())
            if number != INNER
        )

    def capacity(self) -> int:
        """The elements that all its buffers together can hold."""
        inputs = 1
        if self.role is Role.INPUTS:
            inputs = (self.settings["concurrency"].most or 0) + self.number("look_ahead")
        return self.number("buffer_size") * inputs * len(self.holders)

    def number(self, name: str, default: int = 0) -> int:
        setting = self.settings.get(name)
        return default if setting is None else setting.value

    def walk(self) -> Iterator[Place]:
        """This place and all before it, source first."""
        for child in list(self.children.values()):
            yield from child.walk()
        yield self
