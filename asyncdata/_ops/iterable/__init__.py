"""`from_iterable`, and the iterables that an `interleave` function returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from types import GeneratorType
from typing import Any

from asyncdata._base.errors import Failure, StateError
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._calls.opener import Opener, Raised
from asyncdata._ops.iterable import hugging_face
from asyncdata._ops.iterable.reader import IterableReader, is_stateful
from asyncdata._ops.iterable.replay import RunningDigest
from asyncdata._ops.iterable.task_reader import TaskReader
from asyncdata._ops.iterable.thread_reader import ThreadReader
from asyncdata._plan.functions import name_of
from asyncdata._plan.identity import setting
from asyncdata._plan.node import Node, plan_node
from asyncdata._plan.owners import Owner, matched, with_owners
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.host import Host
from asyncdata._runtime.ledger import NoStateBeforeFailureError
from asyncdata._runtime.task_pool import Pending, being_cancelled
from asyncdata._runtime.threads import WorkerThread
from asyncdata._stages.reuse import ReuseWatch
from asyncdata._stages.stage import Stage, runs


def is_iterable(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "__iter__") or hasattr(kind, "__aiter__") or hasattr(kind, "__getitem__")


def is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__") or hasattr(type(value), "__anext__")


def check_has_set_epoch(source: object) -> None:
    if not callable(getattr(source, "set_epoch", None)):
        raise TypeError(f"set_epoch=True needs that method, which {type(source).__name__} lacks")


@plan_node
class FromIterable(Node):
    kind = "from_iterable"
    can_rewind = False
    source: Any
    factory: Callable[[], Any] | None = None  # In place of `source`.
    set_epoch: bool = field(default=False, kw_only=True)
    # An interleave's function made `source`, and can do so again.
    reopens: bool = setting(default=False)
    thread: WorkerThread | None = setting(default=None)  # The thread that made `source`.
    latest: list[object] = setting(default_factory=list)  # The iterator of the latest pass.
    # Not empty if a restore has just given `source` a state that was saved between two passes.
    just_loaded: set[bool] = setting(default_factory=set)
    # The length of the latest pass, if the source's own state made that start midway.
    resumed: list[int] = setting(default_factory=list)

    def outline(self) -> dict[str, Any]:
        return {"source": name_of(self.factory or self.source)} | (
            {"set_epoch": True} if self.set_epoch else {}
        )

    @property
    def has_effects(self) -> bool:
        return True


def stateful_sources(plan: Node) -> list[tuple[Owner, FromIterable]]:
    return [
        (owner, node)
        for owner, node in with_owners(plan)
        if isinstance(node, FromIterable) and is_stateful(node.source)
    ]


def save_idle_sources(plan: Node, hosts: list[Host]) -> list[list[Any]]:
    """The states of sources that no stage is reading, which may matter to their next pass."""
    readers = [
        each for host in hosts for each in host.pausables if isinstance(each, IterableReader)
    ]
    busy = {id(reader.source) for reader in readers if not reader.done}
    return [
        [] if id(n.source) in busy else [n.source.state_dict()] for _, n in stateful_sources(plan)
    ]


def load_idle_sources(plan: Node, states: list[list[Any]], owners: Sequence[Owner]) -> None:
    sources = stateful_sources(plan)
    ours = matched(states, owners, (owner for owner, _ in sources))
    for (_, node), state in zip(sources, ours, strict=True):
        if state and not hugging_face.is_stream(node.source):  # Each of its passes starts afresh.
            node.source.load_state_dict(state[0])
            node.just_loaded.add(True)


@runs(FromIterable)
class IterableStage(Stage[FromIterable]):
    def _setup(self, node: FromIterable) -> None:
        self._reader: IterableReader | None = None
        self._thread = node.thread
        self._reuse = self.place.slot(ReuseWatch)
        self._passed = self._resumed_at = 0
        # None where the source is never read again to find its position.
        self._given = RunningDigest() if node.reopens or not is_iterator(node.source) else None
        self._may_delay = False
        self._may_start_at_end = False
        self._source_state: list[Any] = []  # The source's own saved state, if it has one.

    @property
    def busy(self) -> bool:
        return self._reader is not None and self._reader.busy

    def allow_delay(self, allowed: bool) -> None:
        self._may_delay = allowed
        if self._reader is not None:
            self._reader.allow_delay(allowed)

    async def _read(self, n: int) -> list[Any]:
        reader = self._reader
        if reader is None:
            try:
                reader = self._reader = await self._open()
            except BaseException as error:
                if being_cancelled(error):
                    raise
                self.ended = True
                raise self.fail(Raised(error).error, truncates=True) from None
            reader.allow_delay(self._may_delay)
        await reader.advance_to(self._passed + self.fitting(n))
        if reader.items:
            items = reader.take(n)
            self._passed += len(items)
            if self._reuse.found:
                self._reuse.warn(self, n)
            if reader.done and not reader.items and reader.error is None:
                self._end_pass()
            elif self._given is not None and reader.stateful is None:
                self._given.add(items)
            return items
        if self._may_start_at_end and not self._passed and reader.error is None:
            # Some sources resume at the end of their last pass, and start afresh only after that.
            reader.close([])
            self._reader, self._source_state = None, []
            return await self._read(n)
        if reader.error is not None:
            self.ended, self.has_state_before_cut = True, reader.stateful is None
            failure, reader.error = self.fail(reader.error, truncates=True), None
            raise failure
        self._end_pass()
        return []

    def _end_pass(self) -> None:
        node, self.ended = self.node, True
        if not (node.resumed or self._source_state):
            return
        if self._passed in node.resumed:
            self.ctx.run.warn(
                (self.place, "resumed again"),
                f"stage {self.place.label} gave {self._passed:,} elements, which is just what was "
                "left of the restored pass before. Its load_state_dict seems to hold for every "
                "pass, and should hold for one",
            )
        by_own_state = self._source_state and self._resumed_at
        node.resumed[:] = [self._passed - self._resumed_at] if by_own_state else []

    async def _open(self) -> IterableReader:
        node, source = self.node, self.node.source
        loaded = bool(node.just_loaded or self._source_state)
        self._may_start_at_end = loaded and not is_iterator(source)
        node.just_loaded.clear()
        if node.factory is not None:
            source, self._thread = await Opener(self, node.factory, movable=False).open()
            if not is_iterable(source):
                raise TypeError(
                    f"the function must return an iterable, not {type(source).__name__}"
                )
        if node.set_epoch:
            check_has_set_epoch(source)
            if is_awaitable(result := source.set_epoch(self.ctx.pass_number())):
                await result
        if not (node.reopens or self._source_state) and is_iterator(source):
            if any(source is used for used in node.latest):
                raise RuntimeError(
                    "this iterator can be read only once, and an earlier pass has used it. "
                    "Give from_iterable a function that returns a fresh one"
                )
            node.latest[:] = [source]
        ours = node.factory is not None or node.reopens
        on_loop = type(source) is not GeneratorType and hasattr(type(source), "__aiter__")
        reader = TaskReader(self, source, ours) if on_loop else ThreadReader(self, source, ours)
        reader.thread, self._thread = self._thread, None
        checked = self.ctx.run.options.check_replay is not False
        reader.resume_from(self._passed, self._source_state, self._given if checked else None)
        return reader

    def _close(self, pending: Pending) -> None:
        if self._reader is not None:
            self._reader.close(pending)
        if self._thread is not None:
            self._thread.give_back(pending)

    def _save(self, saved: Saved) -> None:
        node, reader = self.node, self._reader
        source = node.source if reader is None else reader.source
        stateful = is_stateful(source) or (reader is not None and reader.stateful is not None)
        if is_iterator(node.source) and not (node.reopens or stateful):
            raise StateError(
                f"cannot save stage {self.place.label}: a one-shot iterator cannot be read again. "
                "Give it a function that returns a fresh one, or state_dict and load_state_dict"
            )
        saved["passed"], saved["source"] = self._passed, self._source_state
        if reader is None or reader.stateful is None:
            saved["given"] = self._given and self._given.saved()
            return  # What the reader has buffered will be made again.
        if reader.error is not None and self.open_failures is not None:
            raise NoStateBeforeFailureError(f"stage {self.place.label} has failed")
        if not reader.state_is_exact:
            raise StateError(f"cannot save stage {self.place.label}: it was closed during a step")
        saved["held"] += reader.items
        saved["passed"], saved["source"] = self._passed + len(reader.items), reader.state
        saved["ended"] = reader.done
        if reader.error is not None:
            saved["held"].append(Failure.at(reader.error, self.place.label, saved["passed"], True))

    def _restore(self, saved: Saved) -> None:
        self._passed, self._source_state = saved["passed"], saved["source"]
        self._resumed_at = self._passed
        given = saved.get("given")  # The first release saved none.
        self._given = RunningDigest(*given) if given else None
