"""The running form of a node: an async iterator that is read in bulk."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar

from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.crew import Pending
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.host import wait_for_closing

if TYPE_CHECKING:
    from asyncdata._runtime.context import Context
    from asyncdata._runtime.node import Node, UnaryNode
    from asyncdata._runtime.place import Place

T = TypeVar("T")
Saved: TypeAlias = dict[str, Any]

MAX_READ = 4096  # No read is larger, so that cheap stages together stay near a millisecond.


class Stage(Generic[T]):
    """Subclasses implement `_read`, and keep two rules.

    Whenever `_read` awaits, all that the stage has taken in is in its attributes, so that the
    state can be saved at any moment. And a read is cancelled only by closing the stage.
    """

    kept: ClassVar[tuple[str, ...]] = ()  # The attributes that are the stage's state.
    timed_by_reads: ClassVar[bool] = True  # False where the work goes on between reads.

    keeps_positions = False  # Whether a `take`, `skip` or `shard` could be moved ahead of it.

    def __init__(self, ctx: Context, place: Place) -> None:
        self.ctx = ctx
        self.host = ctx.host
        self.place = place
        self.meter = place.meter
        self.position = 0
        self.ended = False  # Set along with the last elements, it saves a read.
        self.closed = False
        self.needed = 1  # Its reader can do nothing with fewer elements than this.
        self.held: deque[T | Failure] | None = None  # Outputs made before they were asked for.
        self._input_seconds = [0.0]
        self._reader_seconds = [0.0]

    async def read(self, n: int) -> list[T]:
        """Returns 1 to `n` elements without waiting for more, or [] at the end, or raises `Failure`.

        The reader must not change the list, which a worker may still be looking at.
        """
        host = self.host
        if perf_counter() > host.deadline:
            await host.breathe()
        start = host.clock()
        self._input_seconds[0] = 0.0
        try:
            if self.held:
                items = self._take_held(n)
            elif self.ended:
                return []
            else:
                items = await self._read(n if n < MAX_READ else MAX_READ)
                if self.held and not items:
                    items = self._take_held(n)
        except Failure as failure:
            failure.counts &= self.keeps_positions
            raise
        except Exception as error:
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

    async def _read(self, n: int) -> list[T]:
        """As `read`; it may also leave its outputs with `hold` and return []."""
        raise NotImplementedError

    def __aiter__(self) -> Stage[T]:
        return self

    async def __anext__(self) -> T:
        for item in await self.read(1):
            return item
        raise StopAsyncIteration

    @property
    def finished(self) -> bool:
        return self.ended and not self.held

    @property
    def busy(self) -> bool:
        """Whether user code is still running for a read that has returned."""
        return False

    def set_patient(self, patient: bool) -> None:
        """While nobody needs its elements yet, a read may wait for more than the first."""

    def for_pump(self) -> Stage[T]:
        """The stage for a pump to read, which joins small reads by itself."""
        return self

    def hold(self, outputs: Iterable[T | Failure]) -> None:
        if self.held is None:
            self.held = deque()
        self.held.extend(outputs)

    def emit(self, make: Callable[..., T], *args: Any) -> None:
        """Holds `make(*args)` as the next output, or its error in that position."""
        try:
            self.hold((make(*args),))
        except Exception as error:
            self.hold((self.fail(error, self.position + len(self.held or ())),))

    def _take_held(self, n: int) -> list[T]:
        held = self.held
        items: list[T] = []
        if held and n > 8 and Failure not in map(type, islice(held, n)):
            return pop_many(held, n)  # type: ignore[arg-type]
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
        place.meter.errors += 1
        position = self.position if position is None else position
        failure = Failure.at(error, place.label, position, truncates)
        failure.counts = self.keeps_positions and not truncates
        self.ctx.run.failures.add(failure)
        return failure

    def build(self, node: Node, slot: int = 0, ctx: Context | None = None) -> Stage[Any]:
        """Makes the stage of one of this stage's inputs."""
        stage = node.open(ctx or self.ctx, self.place.child(slot, node))
        stage._reader_seconds = self._input_seconds
        return stage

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

    def save(self) -> Saved:
        saved: Saved = {"position": self.position, "held": list(self.held or ())}
        saved["ended"] = self.ended
        if not self.ended:
            self._save(saved)
        return saved

    def _save(self, saved: Saved) -> None:
        saved.update((name, getattr(self, name)) for name in self.kept)

    def restore(self, saved: Saved) -> None:
        """Called before the first read."""
        self.position = saved["position"]
        self.ended = saved["ended"]
        self.hold(saved["held"])
        if not self.ended:
            self._restore(saved)

    def _restore(self, saved: Saved) -> None:
        for name in self.kept:
            setattr(self, name, saved[name])


def unread(saved: Saved, outputs: list[Any]) -> Saved:
    """Gives outputs back to the saved stage that made them.

    So buffers leave no trace in a state, and their sizes may differ when it is restored.
    """
    count = sum(not isinstance(output, Failure) for output in outputs)
    return {**saved, "held": outputs + saved["held"], "position": saved["position"] - count}


class UnaryStage(Stage[T]):
    def __init__(
        self, node: UnaryNode, ctx: Context, place: Place, input_ctx: Context | None = None
    ) -> None:
        super().__init__(ctx, place)
        self.input = self.build(node.input, 0, input_ctx)
        self._closing: Pending = []

    @property
    def busy(self) -> bool:
        return self.input.busy

    def end_early(self) -> None:
        """Ends the stage, and stops its input now so that nothing more is read ahead."""
        self.ended = True
        self.input.close(self._closing)

    def _close(self, pending: Pending) -> None:
        pending += self._closing
        self.input.close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["input"] = self.input.save()

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self.input.restore(saved["input"])
