"""What the readers of sync and async iterables have in common."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asyncdata._base.errors import StateError, add_note
from asyncdata._calls.opener import GENERATORS
from asyncdata._elements.sizes import SMALL, quick_sizer, size_of
from asyncdata._ops.iterable import hugging_face
from asyncdata._ops.iterable.replay import RunningDigest
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.signal import ThreadSignal
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import WorkerThread
from asyncdata._stages.stage import MAX_READ, Stage

UNMEASURED_SECONDS = 0.001  # Filling a few megabytes takes that long.


def is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


class IterableReader:
    """Advances an iterator up to a target count, and publishes each item as it comes."""

    _skipped: RunningDigest  # Of the items that a restore has passed over.

    def __init__(self, stage: Stage[Any], source: Any, ours: bool) -> None:
        self.source = source
        self.items: deque[Any] = deque()
        self.error: BaseException | None = None
        self.done = False
        self.busy = False
        self.thread: WorkerThread | None = None
        self.stateful: Any = None  # The source or its iterator, if it can save its own position.
        self.state: list[Any] = []  # Holds that object's latest state.
        self.state_is_exact = True
        self._limited = stage.ctx.limited
        self._ours = ours  # The user's function made it for us, so we close it.
        self._host = stage.host
        self._place = stage.place
        self._signal = ThreadSignal(stage.host)
        self._closed = False
        self._produced = 0
        self._target = 0
        self._to_skip = 0
        self._given: RunningDigest | None = None  # Before the save, if that is to be checked.
        # An item is measured if it has another type than `_kind`, or seems to be over `_largest`.
        self._kind: type | None = None
        self._quick_size: Callable[[Any], int] | None = None
        self._largest = 0
        stage.host.pausables.add(self)

    def resume_from(self, passed: int, state: list[Any], given: RunningDigest | None) -> None:
        self._produced, self._given = passed, given
        self._to_skip = 0 if state else passed
        self.state = state
        if self._to_skip:
            self._skipped = RunningDigest()

    async def advance_to(self, target: int) -> None:
        """Returns once there is an item, or the iterator is done."""
        raise NotImplementedError

    def take(self, n: int) -> list[Any]:
        if self.busy or len(self.items) > n:  # A thread may be appending.
            return pop_many(self.items, n)
        items = list(self.items)
        self.items.clear()
        return items

    def allow_delay(self, allowed: bool) -> None:
        """As `Stage.allow_delay`."""

    def interrupt(self) -> None:
        if self.stateful is not None:
            self._signal.interrupt()

    async def settle(self, drain: bool) -> None:
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def close(self, pending: Pending) -> None:
        self._closed, self.state_is_exact = True, self.done
        self._signal.interrupt()
        self._host.pausables.discard(self)

    def _ready(self) -> bool:
        return bool(self.items) or self.done

    def _measure(self, item: Any) -> int:
        """Gives how many more items of its size would fit into one read."""
        if type(item) is not self._kind:
            self._kind, self._quick_size = type(item), quick_sizer(item)
        self._place.meter.element_bytes = size = size_of(item)
        self._largest = 2 * max(size, SMALL)
        if size <= SMALL:
            return MAX_READ
        return self._host.run.read_limit(self._place) // size - len(self.items)

    def _iterator_of(self, make: Any) -> Any:
        """Makes the iterator, and loads the saved state into whichever of the two has one."""
        if isinstance(self.source, GENERATORS):
            return self.source
        if hugging_face.is_stream(self.source):
            one_pass = hugging_face.StreamPass(self.source)
            if self.state or not hugging_face.has_shuffle_buffer(self.source):
                self._adopt(one_pass)
            return make(one_pass)
        if is_stateful(self.source):
            self._adopt(self.source)
            return make(self.source)
        iterator = make(self.source)
        if is_stateful(iterator):
            self._adopt(iterator)
        return iterator

    def _adopt(self, stateful: Any) -> None:
        if self.state:
            try:
                stateful.load_state_dict(self.state[0])
            except Exception as error:
                add_note(error, "while the source was loading its saved state")
                self._host.run.abort(error)  # `ignore_errors` would drop the rest of the pass.
                raise
        self.stateful = stateful

    def _skip(self, item: Any) -> None:
        self._to_skip -= 1
        if self._given is None:
            return
        self._skipped.add([item], ends_here=not self._to_skip)
        if not self._to_skip and self._skipped.saved() != self._given.saved():
            raise StateError(
                f"cannot restore stage {self._place.label}: opened again, it starts with other "
                f"elements than the {self._produced:,} that it gave before the save, so going on "
                "could repeat some and lose others. Make it give the same each time, as with a "
                "seed; or go on unchecked with .with_options(Options(check_replay=False))"
            )

    def _capture(self) -> None:
        self.state = [self.stateful.state_dict()]

    def _capture_last_state(self) -> None:
        """When a `take` closes the source: a restore may raise that take, and go on from here."""
        if self.stateful is not None and self._limited and not self.done:
            with suppress(Exception):
                self._capture()
                self.state_is_exact = True

    def _finish(self, error: BaseException | None) -> None:
        if error is None and self._to_skip:
            error = StateError(
                f"cannot restore stage {self._place.label}: it ended {self._to_skip} elements "
                "before the saved position"
            )
        if error is not None and self._closed:
            self._host.run.cleanup_errors.append(error)
        else:
            self.error = self.error or error
