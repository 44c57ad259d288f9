"""What all the stages of one iterator share: options, budgets, and the error that ended it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

from asyncdata._base import machine
from asyncdata._base.errors import Failure, logger
from asyncdata._base.text import printable
from asyncdata._plan.node import Node
from asyncdata._plan.options import Options
from asyncdata._runtime.journals import Journals
from asyncdata._runtime.ledger import Ledger
from asyncdata._runtime.place import Place
from asyncdata._runtime.sniffing import neutral_context
from asyncdata._runtime.updates import Updates

DEFAULT_READ_AHEAD = 1024
_FEW = 256  # Elements in a share, below which a sudden growth can overrun it.
_MOST_READERS = 64  # More than this are seldom at work together, as in a long `concatenate`.


class Run:
    """What the stages of one iterator share, on whatever loop they run."""

    def __init__(
        self, node: Node, options: Options, epoch: int, optimize: Callable[..., Any]
    ) -> None:
        self.optimize = optimize  # For inner datasets.
        self.options = options
        self.epoch = epoch
        self.place = Place(node)
        self.context = neutral_context()
        self.max_read_ahead = options.max_read_ahead or DEFAULT_READ_AHEAD
        self.commits: dict[str, str] = {}  # For each revision of the Hub that it reads.
        self.from_version1 = False  # Whether this pass began in the release that wrote that format.
        self.omits_columns = False  # Whether a reader gives that release's records for that reason.
        self.plan = node  # As the user wrote it, once the session has started.
        self.delivered: Callable[[], int] = lambda: 0  # The elements that the consumer has taken.
        self.updates: Updates | None = None  # If the consumer reads a `rollout`.
        self.paused = False
        self.ledger: Ledger | None = None  # Only a writer's run has one.
        self.journals = Journals()
        self.failures: weakref.WeakSet[Failure] = weakref.WeakSet()
        self.cleanup_errors: list[BaseException] = []
        self.aborted: BaseException | None = None
        self.on_abort: Callable[[], object] = lambda: None
        self.autotune = options.optimization.autotune is not False
        self._buffering: dict[Place, int] = {}  # Each with its bytes at the latest count.
        self._buffered = 0
        self._uses_left = 0  # Of that count.
        self._reading: set[Place] = set()
        self._warned: set[object] = set()

    @cached_property
    def cpu_budget(self) -> float:
        return self.options.optimization.autotune_cpu_budget or machine.share_of_cores()

    @cached_property
    def ram_budget(self) -> int:
        given = self.options.optimization.autotune_ram_budget
        return given or machine.available_memory() // (2 * machine.ranks())

    def byte_limit(self, place: Place) -> int:
        """The bytes that a stage may buffer: an equal share, less if others have overrun theirs."""
        is_large = place.meter.element_bytes * _FEW * len(self._buffering) >= self.ram_budget
        if is_large or place not in self._buffering:
            self._count_buffers(place)
            self._buffering.setdefault(place, 0)
        share = self.ram_budget // (len(self._buffering) or 1)
        if is_large:
            others = self._buffered - self._buffering.get(place, 0)
            share = max(0, min(share, self.ram_budget - others))
        return share // max(place.copies, len(place.holders))

    def _count_buffers(self, asking: Place) -> None:
        """With many buffers the count may be a little out of date, which keeps its cost constant."""
        self._uses_left -= 1
        if self._uses_left <= 0:
            found = {
                place: before if place is asking else place.buffered_bytes()
                for place, before in self._buffering.copy().items()
                if place.holders
            }
            self._buffering, self._buffered = found, sum(found.values())
            self._uses_left = sum(len(place.holders) for place in found) // 8

    def read_limit(self, place: Place) -> int:
        """The bytes that a stage may make ready for one read, or give in one.

        Those are in no buffer. Together they get a quarter of the budget, on top of it.
        """
        self._reading.add(place)
        return self.ram_budget // (4 * min(len(self._reading), _MOST_READERS) * place.width())

    def dropped(self, failure: Failure) -> None:
        """For a failure that a stage has dealt with, so that no consumer is owed it."""
        failure.delivered = True
        if self.ledger is not None:
            self.ledger.close(failure)

    def abort(self, error: BaseException) -> None:
        """Ends the run after a fault that belongs to no element. Safe from any thread."""
        if self.aborted is None:
            self.aborted = error
            self.on_abort()

    def crash(self, error: BaseException) -> None:
        """For an exception in our own callback, task or thread. Safe from any thread.

        The consumer's next read raises it, or else the close does.
        """
        if self.aborted is None:
            self.cleanup_errors.append(error)
            self.abort(error)
        elif error is not self.aborted:
            logger.error("another error in a pipeline that has already failed", exc_info=error)

    def warn(self, topic: object, message: str) -> None:
        """Logs a warning, unless this run has logged one on that topic."""
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", printable(message))
