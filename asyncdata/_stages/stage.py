"""The running form of a node: an async iterator that is read in bulk."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from itertools import islice
from time import perf_counter
from typing import Any, ClassVar, Generic, TypeVar, cast

from asyncdata._base.errors import Failure
from asyncdata._elements.sizes import SMALL
from asyncdata._plan.node import Node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.context import Context
from asyncdata._runtime.host import wait_for_closing
from asyncdata._runtime.ledger import NoStateBeforeFailureError
from asyncdata._runtime.place import Place
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.open_failures import OpenFailures, Reissue

N = TypeVar("N", bound=Node, covariant=True)
F = TypeVar("F", bound=Callable[..., Any])

MAX_READ = 4096  # No read is larger, so that cheap stages together stay near a millisecond.
NO_END = sys.maxsize

_STAGE_OF: dict[type, Callable[..., Stage[Any]]] = {}


def runs(kind: type[Node]) -> Callable[[F], F]:
    """Marks the stage class for nodes of that type, or a function that picks and makes the stage."""

    def register(make: F) -> F:
        _STAGE_OF[kind] = make
        return make

    return register


def open_stage(node: Node, ctx: Context, place: Place) -> Stage[Any]:
    """Makes the node's stage, which starts nothing until its first read."""
    for kind in type(node).__mro__:
        if make := _STAGE_OF.get(kind):
            return make(node, ctx, place)
    raise TypeError(f"no stage is marked @runs({type(node).__name__})")


class Stage(Generic[N]):
    """An ordinary stage makes its attributes in `_setup`, lists them in `kept`, and has `_read`.

    Whenever `_read` awaits, all that the stage has taken in must be in its attributes, so that the
    state can be saved at any moment, also after a close. Only closing the stage cancels a read.
    """

    kept: ClassVar[tuple[str, ...]] = ()  # The attributes that are the stage's saved state.
    timed_by_reads: ClassVar[bool] = True  # False where the work goes on between reads.
    repeats_errors: ClassVar[bool] = False  # Whether `_rewind` can go back past an error.
    # In a writer's run: whether a state can make a failed call again. Without this or `is_cut`,
    # a state stores the failure. See `open_failures.py`.
    reissues_calls: ClassVar[bool] = False
    has_state_before_cut = False  # Whether its state stays as it was when a failure cuts it short.

    keeps_positions = False  # Whether a `take`, `skip` or `shard` could be moved ahead of it.
    horizon = NO_END  # The position at which a later `take` is expected to stop reading.

    def __init__(self, node: N, ctx: Context, place: Place) -> None:
        self.node = node
        self.ctx = ctx
        self.host = ctx.host
        self.place = place
        self.meter = place.meter
        self.position = 0  # The number of elements that it has given.
        self.failed_at = -1  # The position at which it last raised an error.
        self.earliest = 0  # It cannot rewind to a position before this.
        self.ended = False  # Setting it along with the last elements saves a read.
        self.closed = False
        self.needed = 1  # Its reader can do nothing with fewer elements than this.
        self.held: deque[Any] | None = None  # Outputs made before they were asked for.
        ledger = ctx.run.ledger
        self.open_failures = None if ledger is None else OpenFailures(ctx, ledger)
        self._input_seconds = [0.0]
        self._reader_seconds = [0.0]
        self._connect(node)
        self._setup(node)

    def _connect(self, node: Any) -> None:
        """For the base classes in this package: builds the input stages."""

    def _setup(self, node: Any) -> None:
        """Makes the stage's own attributes. It must not block or start anything."""

    async def read(self, n: int) -> list[Any]:
        """Returns 1 to `n` elements without waiting for more, or [] at the end, or raises `Failure`.

        The reader must not change the list, which a worker may still be looking at.
        """
        host = self.host
        if perf_counter() > host.deadline:
            await (host.yield_in_line if self.place.copies > 1 else host.yield_if_due)()
        start = host.clock()
        self._input_seconds[0] = 0.0
        try:
            if self.open_failures is not None:
                items = await self._read_for_writer(n, self.open_failures)
            elif self.held:
                items = self._take_held(n)
            elif self.ended:
                return []
            else:
                items = await self._read(n if n < MAX_READ else MAX_READ)
                if self.held and not items:
                    items = self._take_held(n)
        except Failure as failure:
            failure.occupies_position &= self.keeps_positions
            self.failed_at = self.position
            raise
        except Exception as error:
            self.failed_at = self.position
            raise self.fail(error) from None
        finally:
            seconds = host.clock() - start
            self._reader_seconds[0] += seconds
            self.meter.read_seconds += seconds
        if count := len(items):
            self.position += count
            self.meter.elements += count
            if self.timed_by_reads:
                self.meter.time(count, seconds - self._input_seconds[0])
        else:
            self.ended = True
        return items

    async def _read_for_writer(self, n: int, failures: OpenFailures) -> list[Any]:
        await failures.wait_to_go_on()
        while True:
            try:
                items = [] if self.held or self.ended else await self._read(min(n, MAX_READ))
                items = items or self._take_held(n)
            except Exception as error:
                own = not isinstance(error, Failure)
                failure = self.fail(error, truncates=self.ended) if own else cast(Failure, error)
                if failure.is_reissued:
                    continue
                failures.note_raised(failure)
                raise failure from None
            if items:
                failures.note_output()
            else:
                self.ended = True
                await failures.wait_to_end()
            return items

    async def _read(self, n: int) -> list[Any]:
        """As `read`; it may also leave its outputs with `hold` and return []."""
        raise NotImplementedError

    def fitting(self, n: int, size: int = 0) -> int:
        """How many of `n` elements one read may give: of that size, or else of the latest one's."""
        if (size := size or self.meter.element_bytes) <= SMALL or n == 1:
            return n
        return max(1, min(n, self.ctx.run.read_limit(self.place) // size))

    def __aiter__(self) -> Stage[Any]:
        return self

    async def __anext__(self) -> Any:
        for item in await self.read(1):
            return item
        raise StopAsyncIteration

    @property
    def finished(self) -> bool:
        return self.ended and not self.held and not self.open_failures

    @property
    def is_cut(self) -> bool:
        """Whether a failure has cut it short in a writer's run, whose next run has to read on."""
        return self.open_failures is not None and self.open_failures.cut is not None

    @property
    def busy(self) -> bool:
        """Whether user code is still running for a read that has returned."""
        return False

    def allow_delay(self, allowed: bool) -> None:
        """Lets a read wait for more than its first element, while nobody needs any yet."""

    def expect(self, count: int, is_exact: bool = True) -> None:
        """A later `take` needs `count` more elements; or at least so many, if not `is_exact`.

        It is a hint on how far to read ahead. A read that goes further is answered as ever.
        """

    @cached_property
    def follows_repeat(self) -> bool:
        """Reading ahead may then begin a pass that is never used, and open all its files."""
        return any(node.kind == "repeat" for node in self.node.walk())

    @cached_property
    def follows_named_mix(self) -> bool:
        """A restore may change that mix, so the inputs after a saved position may be others."""
        return any(node.input_names or node.kind == "lanes" for node in self.node.walk())

    def make_batches(self, size: int) -> bool:
        """Its reader only stacks so many outputs. True if it may then give `BatchRow`s."""
        return False

    def for_read_ahead(self) -> Stage[Any]:
        """The stage that a `ReadAhead` should read in place of this one."""
        return self

    def hold(self, outputs: Iterable[Any]) -> None:
        """Keeps elements, or `Failure`s in their places, for the next reads."""
        if self.held is None:
            self.held = deque()
        self.held.extend(outputs)

    def emit(self, make: Callable[..., Any], *args: Any) -> None:
        """Holds `make(*args)` as the next output, or its error in that position."""
        try:
            self.hold((make(*args),))
        except Exception as error:
            self.reject(error, *args[:1])

    def reject(self, error: BaseException, element: Any = None) -> None:
        """Holds an error in place of the next output. `element` is the input that caused it."""
        self.hold((self.fail_call(error, self.position + len(self.held or ()), element),))

    def _take_held(self, n: int) -> list[Any]:
        held = self.held
        items: list[Any] = []
        if held and n > 8 and Failure not in map(type, islice(held, min(n, len(held)))):
            return pop_many(held, n)
        while held and len(items) < n:
            item = held.popleft()
            if isinstance(item, Failure):
                if not items:
                    raise item
                held.appendleft(item)
                break
            items.append(item)
        return items

    def fail(
        self, error: BaseException, position: int | None = None, *, truncates: bool = False
    ) -> Failure:
        place = self.place
        while not place.label and place.parent is not None:
            place = place.parent
        with place.meter.lock:
            place.meter.errors += 1
        position = self.position if position is None else position
        failure = Failure.at(error, place.label, position, truncates)
        failure.occupies_position = self.keeps_positions and not truncates
        self.ctx.run.failures.add(failure)
        if self.open_failures is not None:
            failure.stored_error = self.open_failures.ledger.stored_error
            if truncates:
                self._end_job_at(failure)
        return failure

    def fail_call(self, error: BaseException, position: int, given: Any) -> Failure:
        """As `fail`, where the stage's work on one input has failed. Safe from any thread."""
        failure = self.fail(error, position)
        failure.input = self.element_in(given)
        if self.open_failures is not None and self.reissues_calls:
            failure.call = (position, given)
        return failure

    def element_in(self, given: Any) -> Any:
        """The element as the user knows it, if the stage has wrapped it."""
        return given

    def _end_job_at(self, failure: Failure) -> None:
        failures = self.open_failures
        if failures is not None and not (
            self.is_cut or isinstance(failure.error, self.ctx.ignored)
        ):
            failure.call = (self.position, None)
            failures.cut = failure

    def build(self, node: Node, number: int = 0, ctx: Context | None = None) -> Stage[Any]:
        """Makes the stage of one of this stage's inputs."""
        stage = open_stage(node, ctx or self.ctx, self.place.child(number, node))
        stage._reader_seconds = self._input_seconds
        return stage

    async def enter_resource(self, factory: Callable[[], Any]) -> Any:
        """The value of the stage's `resource=`. If that cannot be entered, the stage ends."""
        outcome = await self.ctx.scope.resource(self.host.tasks, self.node, factory).entered()
        if outcome.error is not None:
            self.ended = True
            raise self.fail(outcome.error, truncates=True)
        return outcome.value

    def close(self, pending: Pending) -> None:
        """Stops this stage and its inputs. It never awaits, so it cannot be cut short."""
        if not self.closed:
            self.closed = True
            self._close(pending)

    def _close(self, pending: Pending) -> None:
        pass

    async def aclose(self) -> None:
        pending: Pending = []
        self.close(pending)
        await wait_for_closing(pending)

    def _rewind_held(self, held: Collection[Any]) -> Saved | None:
        """Its own state from before it made these outputs early, if it can make them again."""
        return None

    def save(self) -> Saved:
        if self.held and (own := self._rewind_held(self.held)):
            return {"position": self.position, "held": [], "ended": False, **own}
        saved = {"position": self.position, "held": list(self.held or ()), "ended": self.ended}
        if self.open_failures:
            self._save_open_failures(saved, self.open_failures)
        elif not self.ended or self.ctx.extendable:
            self._save(saved)
        return saved

    def _save_open_failures(self, saved: Saved, failures: OpenFailures) -> None:
        if failures.cut is not None and not self.has_state_before_cut:
            raise NoStateBeforeFailureError(f"stage {self.place.label} has failed")
        saved.update(ended=False, again=failures.saved())
        if failures.cut is not None:
            saved["cut"] = Reissue(failures.cut)
        self._save(saved)

    def _save(self, saved: Saved) -> None:
        saved.update((name, getattr(self, name)) for name in self.kept)

    def restore(self, saved: Saved) -> None:
        """Called before the first read."""
        self.position = saved["position"]
        self.ended = saved["ended"]
        self.hold(saved["held"])
        self.earliest = self.position + len(saved["held"])
        if self.open_failures is not None and "again" in saved:
            saved = {**saved, "again": self.open_failures.restore(saved["again"])}
        if not self.ended or self.ctx.extendable:
            self._restore(saved)

    def _restore(self, saved: Saved) -> None:
        for name in self.kept:
            setattr(self, name, saved[name])

    def rewound(self, count: int) -> Saved | None:
        """A state from which the last `count` elements are made again, or None if there is none."""
        if not count:
            return self.save()
        position, held = self.position - count, self.held or ()
        if self.open_failures:
            return None
        if position < self.earliest or (position <= self.failed_at and not self.repeats_errors):
            return None
        if Failure in map(type, held) or (own := self._rewind(count + len(held))) is None:
            return None
        return {"position": position, "held": [], "ended": False, **own}

    def _rewind(self, count: int) -> Saved | None:
        """What `_save` would have written `count` outputs ago. Without this, buffers store them."""
        return None

    def take_back(self, outputs: list[Any]) -> Saved | None:
        """For `unread`: its state before these outputs, if it has its own way to store them."""
        return None


def unread(stage: Stage[Any], outputs: list[Any]) -> Saved:
    """The stage's state before it gave `outputs`, its latest, which a buffer still holds.

    The stage rewinds as far as it can, and the state stores the rest. So a buffer leaves no trace
    in a state, and may have another size when that is restored.
    """
    if outputs and (own := stage.take_back(outputs)) is not None:
        return own
    low, high = 0, min(len(outputs), stage.position - max(stage.failed_at, stage.earliest))
    saved, count = None, high
    while low < high:  # Usually all of them can be made again, or none. Otherwise this bisects.
        if (found := stage.rewound(count)) is None:
            high = count - 1
        else:
            low, saved = count, found
        count = (low + high + 1) // 2 if low else 1
    return with_held(saved or stage.save(), outputs[: len(outputs) - low])


def with_held(saved: Saved, outputs: list[Any]) -> Saved:
    """A stage's state with its latest outputs stored in it, to be given again."""
    count = sum(not isinstance(output, Failure) for output in outputs)
    return {**saved, "held": outputs + saved["held"], "position": saved["position"] - count}
